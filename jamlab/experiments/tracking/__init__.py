"""Copying stored results to MLflow."""
