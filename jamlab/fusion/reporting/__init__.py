"""A fusion's result, in words, figures and files."""
