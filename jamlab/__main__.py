"""`python -m jamlab`, which is the same as the `jamlab` command."""

from jamlab.cli.app import main

main()
