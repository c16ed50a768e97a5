"""All that speaks to MLflow: the connection, an output folder's own store, the runs of single results, and the UI."""
