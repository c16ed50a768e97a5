"""The functions behind the commands that train, sweep and look after an output folder."""
