"""jamlab against what users would pick instead. Run `make bench` while nothing else runs."""
