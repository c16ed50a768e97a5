"""Taking a sweep out of MLflow."""

import os
import shutil

from jamlab.errors import RunError
from jamlab.experiments.store.sweep_folder import SweepFolder
from jamlab.runtime import tracking


def delete_runs(sweep: SweepFolder) -> int:
    """Move the runs of a sweep, or of a single run's folder, to MLflow's bin, and return how many there were.

    Their files in the output folder are removed. Call it before the folder is deleted, so that it can be repeated.

    Raises:
        RunError: If MLflow cannot be reached.
    """
    out = sweep.path.resolve().parent
    if not os.environ.get("MLFLOW_TRACKING_URI") and not (out / "mlflow.db").exists():
        return 0
    try:
        tracker = tracking.connect(out)
        runs = list(tracker.search({"jamlab.owner": sweep.manifest["id"]}))
        for run in runs:
            shutil.rmtree(out / tracking.ARTIFACTS / "runs" / run.info.run_id, ignore_errors=True)
            tracker.client.delete_run(run.info.run_id)
    except Exception as error:  # MLflow, HTTP and SQL each have their own
        raise RunError(f"{sweep.path}: its MLflow runs could not be deleted: {str(error)[:200]}") from None
    return len(runs)
