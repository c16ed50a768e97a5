"""`train`: one run, in this process.

It takes the steps of `sweep`, and has a folder of the same layout, with one trial in it and without Tune.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from jamlab.errors import RunError
from jamlab.experiments.commands.refill_mlflow import mend_tracking
from jamlab.experiments.run.algorithm_factory import remote_actors
from jamlab.experiments.run.monitor import Monitor
from jamlab.experiments.run.scores import check_metric
from jamlab.experiments.run.seeded_episode import observe_inputs
from jamlab.experiments.spec.code.inputs import Inputs
from jamlab.experiments.spec.loading import ExperimentSource, load_experiment
from jamlab.experiments.spec.overrides import Overrides, parse_overrides
from jamlab.experiments.spec.resolver import Resolver
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.experiments.store.lookup import find_folder
from jamlab.experiments.store.sweep_folder import SweepFolder
from jamlab.experiments.store.trial_folder import ERROR, FAILED, FINISHED
from jamlab.experiments.tracking.publisher import Publisher
from jamlab.experiments.types import TrainResult
from jamlab.files import output_path
from jamlab.notices import collecting
from jamlab.runtime import start_ray
from jamlab.tracking.connection import make_output_folder


def train(
    experiment: ExperimentSource,
    overrides: Overrides = None,
    *,
    seed: int | None = None,
    out: Path | str = "runs",
    progress: bool = True,
    same_code: bool = False,
) -> TrainResult:
    """Run or resume one trial. A varied key that has no plain value takes its first.

    Args:
        experiment: A YAML path, a shipped name or a mapping.
        overrides: Dotted keys and their values, or `KEY=VALUE` texts.
        seed: By default the experiment's first.
        out: The output folder.
        progress: Whether to show progress on standard error.
        same_code: Say that the latest change to your code leaves the results as they were, so the run carries on.

    Returns:
        What `jamlab train --json` prints.

    Raises:
        RunError: If the trial fails.
    """
    seeds = {} if seed is None else {"seeds": [seed]}
    with collecting() as notes, Inputs().watching(output_path(out)) as inputs:
        resolver = Resolver(load_experiment(experiment, parse_overrides(overrides) | seeds), inputs)
        specs = _specs(resolver)
        observe_inputs(resolver, specs)
        check_metric(resolver, specs)
        out = make_output_folder(out)
        sweep = find_folder(resolver, specs, out, single=True, same_code=same_code)
        if resolver.precedents:  # the folder was begun under other defaults, which its trial keeps
            specs = _specs(resolver)
        with sweep.claim():
            inputs.begin(sweep.manifest, sweep.update, same_code)
            result = _run(resolver, specs, sweep, progress)
        mend_tracking(out)
    if result["status"] == FAILED:
        raise RunError(f"{result['error']} (details in {Path(result['checkpoint']) / ERROR})")
    return cast(TrainResult, result | {"notes": notes})


def _specs(resolver: Resolver) -> list[TrialSpec]:
    """The one trial, in a list. It has no table for baselines to stand in."""
    [spec] = resolver.trials(resolver.base_params(), resolver.experiment.seeds[:1])
    return [replace(spec, scores_baselines=False)]


def _run(resolver: Resolver, specs: list[TrialSpec], sweep: SweepFolder, progress: bool) -> dict[str, Any]:
    """Train the trial unless it has finished, and hand it to MLflow."""
    experiment = resolver.experiment
    [folder] = sweep.prepare(specs, resolver.code)
    sweep.update(experiment=experiment.model_dump(exclude={"sweep", "search"}), trials=[folder.path.name])
    with Monitor(Publisher(sweep, experiment, single=True), 1, progress) as monitor:
        monitor.watch(folder)
        if folder.record()["status"] != FINISHED:
            start_ray(importing=["torch"])
            from jamlab.experiments.run.local import run_here
            from jamlab.experiments.run.tuner import require_resources

            cpus = experiment.cpus_per_trial
            reserved = cpus if cpus > 1 else 0  # this process may share a single core with its actors
            require_resources(reserved, remote_actors(specs[0]), experiment.gpus_per_trial)
            run_here(folder, resolver)
        warnings = monitor.deliver()
    return folder.summary() | {"warnings": warnings}
