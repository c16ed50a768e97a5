"""`train`: one run, in this process."""

from pathlib import Path
from typing import Any

from jamlab.errors import RunError
from jamlab.experiments.run.building import remote_actors
from jamlab.experiments.spec.experiment import ExperimentSource, load_experiment
from jamlab.experiments.spec.overrides import Overrides, parse_overrides
from jamlab.experiments.spec.resolver import Resolver
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.files import slug


def train(
    experiment: ExperimentSource,
    overrides: Overrides = None,
    *,
    seed: int | None = None,
    out: Path | str = "runs",
    progress: bool = True,
) -> dict[str, Any]:
    """Run or resume one trial, and return what `jamlab train --json` prints.

    The seed is by default the experiment's first. A varied key that has no plain value takes its first.
    """
    seeds = {} if seed is None else {"seeds": [seed]}
    resolver = Resolver(load_experiment(experiment, parse_overrides(overrides) | seeds))
    [spec] = resolver.trials(resolver.base_params(), resolver.experiment.seeds[:1])
    return _run(resolver, spec, Path(out), progress)


def _run(resolver: Resolver, spec: TrialSpec, out: Path, progress: bool) -> dict[str, Any]:
    # Imported only now, so that bad input fails at once.
    from jamlab.experiments.run.monitor import Monitor
    from jamlab.experiments.store.sweep_folder import SweepFolder
    from jamlab.experiments.store.trial_folder import FAILED, FINISHED
    from jamlab.experiments.tracking.publisher import Publisher
    from jamlab.runtime import start_ray
    from jamlab.runtime.tracking import make_output_folder

    experiment, out = resolver.experiment, make_output_folder(out)
    home = SweepFolder(out / f"{slug(experiment.name)}-run-{spec.key}")
    with home.claim():
        [folder] = home.prepare([spec])
        home.update(experiment=experiment.model_dump(exclude={"sweep", "search"}), trials=[folder.path.name])
        with Monitor(Publisher(out, experiment.name, home.manifest["id"], None), 1, progress) as monitor:
            monitor.watch(folder)
            if folder.record()["status"] != FINISHED:
                from jamlab.experiments.run.trial import run_trial
                from jamlab.experiments.run.tuning import require_resources

                start_ray()
                require_resources(remote_actors(spec), experiment.gpus_per_trial)
                run_trial(folder, **experiment.run_options())
        warning = monitor.deliver()
        result = folder.summary() | {"warnings": [warning] if warning else []}
    if result["status"] == FAILED:
        raise RunError(f"{result['error']} (details in {folder.path / 'error.txt'})")
    return result
