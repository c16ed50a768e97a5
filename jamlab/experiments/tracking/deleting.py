"""Taking a sweep out of MLflow."""

import shutil

from jamlab.errors import RunError
from jamlab.experiments.store.sweep_folder import SweepFolder
from jamlab.experiments.tracking.models import versions_of
from jamlab.experiments.tracking.sweep_runs import OWNER_TAG
from jamlab.runtime import tracking
from jamlab.runtime.lineage import models_of
from jamlab.runtime.mlflow_db import DATABASE


def delete_runs(sweep: SweepFolder) -> int:
    """Move the runs of a sweep, or of a single run's folder, to MLflow's bin, and return how many there were.

    Their files in the output folder are removed, and so are their models, unless the registry has them. Call it
    before the folder is deleted, so that it can be repeated.

    Raises:
        RunError: If MLflow cannot be reached.
    """
    out = sweep.path.resolve().parent
    if not tracking.named_store() and not (out / DATABASE).exists():
        return 0
    try:
        tracker = tracking.connect(out)
        runs = list(tracker.search({OWNER_TAG: sweep.manifest["id"]}))
        for run in runs:
            models = [model.model_id for model in models_of(tracker, run) if not versions_of(tracker, model)]
            for name in [run.id, *(f"models/{model_id}" for model_id in models)] if tracker.artifact_root else []:
                shutil.rmtree(f"{tracker.artifact_root}/{name}", ignore_errors=True)
            for model_id in models:
                tracker.client.delete_logged_model(model_id)
            tracker.client.delete_run(run.id)
    except Exception as error:  # MLflow, HTTP and SQL each have their own
        raise RunError(f"{sweep.path}: its MLflow runs could not be deleted: {tracking.cause(error)}") from None
    return len(runs)
