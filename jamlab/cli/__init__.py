"""The command line: parse, call one library function, print. Heavy imports wait until a command needs them."""
