"""From an experiment file, through overrides, to resolved trials and their identity."""
