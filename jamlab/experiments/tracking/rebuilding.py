"""Filling a new `mlflow.db` from the folders, after a damaged one was set aside."""

from pathlib import Path

from jamlab.experiments.spec.experiment import Experiment
from jamlab.experiments.store.groups import group_trials, ranked
from jamlab.experiments.store.sweep_folder import MANIFEST, STAGES, SweepFolder
from jamlab.experiments.tracking.publisher import Publisher
from jamlab.notices import notify
from jamlab.runtime.tracking import LOST_MARK


def republish_if_lost(out: Path) -> None:
    """Copy every sweep and single run in `out` to MLflow again. One that is running does that by itself."""
    if not (out / LOST_MARK).exists():
        return
    for path in sorted(out.glob(f"*/{MANIFEST}")):
        try:
            with (sweep := SweepFolder(path.parent)).claim():
                if "experiment" in sweep.manifest:
                    _republish(sweep)
        except Exception as error:  # a damaged or busy folder, or one of MLflow's own
            notify(f"{path.parent} is not back in MLflow ({str(error)[:200]}); its own command copies it.")
    (out / LOST_MARK).unlink(missing_ok=True)


def _republish(sweep: SweepFolder) -> None:
    single = "sweep" not in sweep.manifest["experiment"]
    publisher = Publisher(sweep, Experiment.parse(sweep.manifest["experiment"]), single)
    for folder in (folder for stage in STAGES for folder in sweep.folders(stage)):
        publisher.publish(folder, folder.record())
    if not single and sweep.manifest["trials"]:
        groups = ranked(group_trials(sweep.folders("finals") or sweep.folders("trials")))
        files = [path for path in sweep.path.iterdir() if path.suffix in (".html", ".csv", ".yaml")]
        publisher.finish([group.summary() for group in groups], files)
