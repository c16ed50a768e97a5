"""Choosing a working mode against a multi-function radar."""
