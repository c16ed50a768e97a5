"""`sweep`: every setting and seed of an experiment, on Ray Tune.

It resolves the trials, finds their folder, runs those that have not ended, and writes the report. So a resumed sweep
takes the same steps as a new one. Bad input is refused in the first step, before Ray starts.
"""

from pathlib import Path
from typing import Any, cast

from jamlab.experiments.commands.refill_mlflow import mend_tracking
from jamlab.experiments.reporting.closing import Shown
from jamlab.experiments.reporting.results import write_report
from jamlab.experiments.reporting.sweeps import Sweeps, by_score
from jamlab.experiments.run.grid import run_stage, start_for_trials
from jamlab.experiments.run.monitor import Monitor
from jamlab.experiments.run.scores import check_metric
from jamlab.experiments.run.seeded_episode import observe_inputs
from jamlab.experiments.spec.code.inputs import Inputs
from jamlab.experiments.spec.loading import ExperimentSource, load_experiment
from jamlab.experiments.spec.overrides import Overrides
from jamlab.experiments.spec.resolver import Resolver
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.experiments.store.lookup import find_folder
from jamlab.experiments.store.sweep_folder import STAGES, SweepFolder
from jamlab.experiments.tracking.publisher import Publisher
from jamlab.experiments.types import SweepResult
from jamlab.files import output_path
from jamlab.notices import collecting, notify
from jamlab.runtime.ray_session import end_ahead
from jamlab.tracking.connection import make_output_folder


def sweep(
    experiment: ExperimentSource,
    overrides: Overrides = None,
    *,
    out: Path | str = "runs",
    address: str | None = None,
    progress: bool = True,
    same_code: bool = False,
) -> SweepResult:
    """Run, resume or extend a sweep. Failed trials are in the result, not raised.

    Args:
        experiment: A YAML path, a shipped name or a mapping.
        overrides: Dotted keys and their values, or `KEY=VALUE` texts.
        out: The output folder.
        address: A Ray cluster to join. Without it, a private Ray is started.
        progress: Whether to show progress on standard error.
        same_code: Say that the latest change to your code leaves the results as they were, so the sweep carries on.

    Returns:
        What `jamlab sweep --json` prints.
    """
    with collecting() as notes, Inputs().watching(output_path(out)) as inputs:
        resolver = Resolver(load_experiment(experiment, overrides), inputs)
        specs = _specs(resolver)
        observe_inputs(resolver, specs)
        check_metric(resolver, specs)
        out = make_output_folder(out)
        folder = find_folder(resolver, specs, out, single=False, same_code=same_code)
        if resolver.precedents:  # the folder was begun under other defaults, which its trials keep
            specs = _specs(resolver)
        cases = len(resolver.experiment.grid())
        settings = len(specs) // len(resolver.experiment.seeds)
        if not resolver.experiment.search and settings < cases:
            notify(f"The {cases} cases of the grid resolve to {settings} different settings; each is run once.")
        with folder.claim():
            inputs.begin(folder.manifest, folder.update, same_code)  # the id too is on disk before MLflow hears of it
            result = _drive(resolver, specs, folder, address, progress)
        mend_tracking(out)
        result["notes"] = notes
        return cast(SweepResult, result)


def _specs(resolver: Resolver) -> list[TrialSpec]:
    """The grid's trials, or for a search the corners of its ranges."""
    return resolver.check_ranges() if resolver.experiment.search else resolver.grid_trials()


def _drive(
    resolver: Resolver, specs: list[TrialSpec], folder: SweepFolder, address: str | None, progress: bool
) -> dict[str, Any]:
    """Run what is missing, report, and hand everything to MLflow."""
    experiment = resolver.experiment
    publisher = Publisher(folder, experiment, single=False)
    total = experiment.search.most_trials(len(experiment.seeds)) if experiment.search else len(specs)
    with Monitor(publisher, total, progress) as monitor:
        if experiment.search:
            start_for_trials(address)
            from jamlab.experiments.run.search import run_search

            run_search(resolver, specs, folder, monitor)
        else:
            run_stage(resolver, specs, folder, monitor, "trials", address)
        end_ahead()
        sweeps = Sweeps([folder])
        closing, files = write_report(sweeps)
        groups = [setting.summary for setting in by_score(sweeps.settings)]
        candidates = [setting.summary for setting in by_score(sweeps.candidates)]
        warnings = monitor.deliver(lambda: publisher.finish(closing.digest(experiment.description)))

    trials = []
    for stage in STAGES:
        trials += [trial.summary() for trial in folder.folders(stage)]
    result = {
        "name": experiment.name,
        "trials": trials,
        "groups": groups,
        **closing.entries(),
        "labels": experiment.labels,
        "report": str(files[0]),
        "folder": str(folder.path),
        "mlflow_run_id": publisher.parent_id,
        "mlflow_model": publisher.model_uris.get(""),
        "mlflow_models": publisher.model_uris,
        "warnings": warnings,
    }
    if experiment.search:
        result["candidates"] = candidates or groups
        result["winner"] = next((str(path) for path in files if path.name == "winner.yaml"), None)
    return Shown(result, closing, experiment.name)
