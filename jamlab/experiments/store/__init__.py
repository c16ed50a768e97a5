"""Sweep and trial folders, and their formats."""
