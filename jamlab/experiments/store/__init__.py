"""Sweep and trial folders, and their formats.

An output folder holds one folder for each sweep or single run, with the manifest `sweep.json` and, under `trials`, a
folder for each trial. `lookup` chooses a command's folder; `sweep_folder` and `trial_folder` read and write them.
"""
