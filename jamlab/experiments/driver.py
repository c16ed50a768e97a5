"""The course of a sweep: claim its folder, run what is missing, report, and hand everything to MLflow."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jamlab.experiments.reporting.page import write_report
from jamlab.experiments.run.monitor import Monitor
from jamlab.experiments.spec.resolver import Resolver
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.experiments.store.groups import group_trials, ranked
from jamlab.experiments.store.sweep_folder import SweepFolder
from jamlab.experiments.store.trial_folder import ENDED, FAILED
from jamlab.experiments.tracking.publisher import Publisher
from jamlab.files import slug
from jamlab.runtime import start_ray
from jamlab.runtime.tracking import make_output_folder


def drive(resolver: Resolver, specs: list[TrialSpec], out: Path, address: str | None, progress: bool) -> dict[str, Any]:
    """`specs` are the grid's trials, or for a search the corners of its ranges."""
    experiment, out = resolver.experiment, make_output_folder(out)
    sweep = SweepFolder(out / f"{slug(experiment.name)}-{resolver.fingerprint()}")
    with sweep.claim():
        sweep.update()  # the id must be on disk before MLflow hears of it
        fixed = {"folder": sweep.path.name, "varied": ", ".join(sorted(experiment.sweep)) or "search"}
        publisher = Publisher(out, experiment.name, sweep.manifest["id"], fixed)
        with Monitor(publisher, len(specs), progress) as monitor:
            if experiment.search:
                from jamlab.experiments.run.searching import run_search

                start_ray(address)
                run_search(resolver, specs, sweep, monitor)
            else:
                run_stage(resolver, specs, sweep, monitor, "trials", address)
            files = write_report(sweep)
        stages = {stage: ranked(group_trials(sweep.folders(stage))) for stage in ("finals", "trials")}
        groups = [group.summary() for group in stages["finals"] or stages["trials"]]
        statuses = [trial["status"] for stage in stages.values() for group in stage for trial in group.trials]
        metrics = {"trials": len(statuses), "failed_trials": statuses.count(FAILED)}
        metrics |= {"best_iqm": groups[0]["iqm"]} if groups[0]["iqm"] is not None else {}
        warning = monitor.deliver(lambda: publisher.finish(metrics, files, failed=FAILED in statuses))
        result = {
            "name": experiment.name,
            "trials": [folder.summary() for stage in ("trials", "finals") for folder in sweep.folders(stage)],
            "groups": groups,
            "report": str(files[0]),
            "folder": str(sweep.path),
            "mlflow_run_id": publisher.parent_id,
            "warnings": [warning] if warning else [],
        }
        if experiment.search:
            result["candidates"] = [group.summary() for group in stages["trials"]]
            result["winner"] = next((str(path) for path in files if path.name == "winner.yaml"), None)
        return result


def run_stage(
    resolver: Resolver,
    specs: Sequence[TrialSpec],
    sweep: SweepFolder,
    monitor: Monitor,
    stage: str,
    address: str | None = None,
) -> None:
    """Run each of these trials that has not ended. With none left, Ray is not even started."""
    folders = sweep.prepare(specs)
    sweep.update(experiment=resolver.experiment.model_dump(), **{stage: [folder.path.name for folder in folders]})
    missing = []
    for folder in folders:
        if folder.record()["status"] in ENDED:
            monitor.watch(folder)
        else:
            missing.append(folder)
    if missing:
        start_ray(address)
        from jamlab.experiments.run.tuning import TuneRunner

        TuneRunner(resolver, sweep.root, monitor, specs).run_each(missing)
