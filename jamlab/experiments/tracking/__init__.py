"""Copying stored results to MLflow.

`publisher` queues the work in two `outbox` threads. `sweep_runs` writes the runs, with the contents that `entries`
gives, and `models` logs a policy as a model. `cleanup` deals with runs that no driver has any more.
"""
