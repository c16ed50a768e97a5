"""`sweep`: every setting and seed of an experiment, on Ray Tune."""

from pathlib import Path
from typing import Any

from jamlab.experiments.spec.experiment import ExperimentSource, load_experiment
from jamlab.experiments.spec.overrides import Overrides
from jamlab.experiments.spec.resolver import Resolver


def sweep(
    experiment: ExperimentSource,
    overrides: Overrides = None,
    *,
    out: Path | str = "runs",
    address: str | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Run, resume or extend a sweep, and return what `jamlab sweep --json` prints.

    `experiment` is a YAML path, a shipped name or a mapping. `overrides` maps dotted keys to values.
    Failed trials are in the result, not raised.
    """
    resolver = Resolver(load_experiment(experiment, overrides))
    specs = resolver.check_ranges() if resolver.experiment.search else resolver.grid_trials()
    from jamlab.experiments.driver import drive  # only now, so that bad input fails at once

    return drive(resolver, specs, Path(out), address, progress)
