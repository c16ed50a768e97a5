"""`compare`: how many dB one policy gains over another at the same success rate.

A policy's curve is assumed to rise with level, and nothing more. A logistic curve would misplace the crossing:
a filtering policy keeps a high floor of success, and one that ignores a jammer rises in stages.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from jamlab.errors import InputError
from jamlab.experiments.evaluation.mlflow_runs import log_comparison
from jamlab.experiments.evaluation.policy_under_test import is_checkpoint, load_policy_under_test
from jamlab.experiments.evaluation.success_records import Campaign, Levels
from jamlab.experiments.spec.conditions import changed_env
from jamlab.experiments.spec.overrides import Overrides, parse_overrides
from jamlab.experiments.types import Comparison
from jamlab.files import content_hash, slug, user_path
from jamlab.tracking.connection import make_output_folder

DRAWS, INTERVAL = 2000, 0.9
DEFAULT_COUNT = 500


def compare(
    candidate: str | Path,
    reference: str | Path,
    overrides: Overrides = None,
    *,
    rate: float = 0.9,
    levels: Levels = None,
    count: int = DEFAULT_COUNT,
    seed: int = 0,
    threshold: float | None = None,
    env_of: str | Path | None = None,
    trusted: bool = False,
    out: str | Path = "runs",
    report: bool = True,
    track: bool = True,
) -> Comparison:
    """The gain in dB of one policy over another. Both play in the environment of the first that is a checkpoint.

    Args:
        candidate: A trial's folder, its `policy.npz`, or the name of a baseline.
        reference: The policy to compare it with, given in the same ways.
        overrides: Changes to the environment: dotted keys that start with `env.`, or `KEY=VALUE` texts.
        rate: The success rate at which their levels are compared.
        levels: Input levels in dB: a list, `"A,B,C"` or `"FIRST:LAST:STEP"`. By default the evaluator's.
        count: Trials per level.
        seed: The same seed gives the same counts.
        threshold: For a task whose success needs one; by default its own.
        env_of: For a baseline: the checkpoint or experiment whose environment it plays.
        trusted: Open a policy that is a pickle, which can run code.
        out: The output folder.
        report: Whether to write the report, under `out/evaluation`.
        track: Whether to log to MLflow.

    Returns:
        What `jamlab compare --json` prints.
    """
    if not 0 < rate < 1:
        raise InputError(f"rate: should be between 0 and 1, not {rate:g}")
    host = reference if is_checkpoint(reference) and not is_checkpoint(candidate) else candidate
    world = changed_env(load_policy_under_test(host, env_of, trusted).env, changes := parse_overrides(overrides))
    campaign = Campaign.plan(world["id"], levels, count, seed, threshold)
    both = [
        load_policy_under_test(source, None if is_checkpoint(source) else world, trusted)
        for source in (candidate, reference)
    ]
    bound = [tested.bind(tested.env_beside(world)) for tested in both]
    if report:
        make_output_folder(out)
    successes = [
        # Separate seeds keep the two campaigns independent, as the interval assumes.
        evaluator.trials(policy, campaign.levels, campaign.count, 2 * campaign.seed + index, campaign.threshold)
        for index, (evaluator, policy) in enumerate(bound)
    ]
    result = gain(campaign.levels, successes[0], successes[1], campaign.count, rate, campaign.seed)
    for role, tested, won in zip(("candidate", "reference"), both, successes, strict=True):
        result[role] |= {"policy": tested.name, "training_run": tested.training_run, "successes": won}
    result |= campaign.model_dump()
    if report:
        from jamlab.experiments.evaluation.pages import write_comparison

        name = f"{slug(both[0].name, 40)}-vs-{slug(both[1].name, 40)}-{content_hash([result, world], 10)}"
        folder = user_path(out) / "evaluation" / name
        result |= {"folder": str(folder), "report": str(write_comparison(result, changes, folder))}
    return cast(Comparison, result | {"mlflow_run_id": log_comparison(out, result, both, world) if track else None})


def gain(
    levels: Sequence[float], candidate: Sequence[int], reference: Sequence[int], count: int, rate: float, seed: int = 0
) -> dict[str, Any]:
    """The reference's level for `rate` minus the candidate's, from successes out of `count` at rising `levels`.

    `gain_db`, and each policy's `level_db`, have a `median` and the 90% interval `low`, `high`. A figure that the
    levels tried leave open is None.
    """
    rng = np.random.default_rng(seed)
    ours, theirs = (
        _crossings(np.array(levels, float), np.array(won), count, rate, rng) for won in (candidate, reference)
    )
    return {
        "rate": rate,
        "gain_db": _summary(theirs - ours[::-1]),
        "candidate": {"level_db": _summary(ours)},
        "reference": {"level_db": _summary(theirs)},
    }


def _crossings(
    levels: NDArray[np.float64], successes: NDArray[np.int64], count: int, rate: float, rng: np.random.Generator
) -> NDArray[np.float64]:
    """The least and the most that each posterior draw's crossing can be. They differ when it is outside `levels`."""
    from scipy import optimize, special

    bounds = np.empty((2, DRAWS))
    for draw, rates in enumerate(rng.beta(successes + 0.5, count - successes + 0.5, (DRAWS, len(levels)))):
        curve = special.logit(optimize.isotonic_regression(rates).x.clip(1e-12, 1 - 1e-12))
        above = curve.searchsorted(special.logit(rate))
        if above == 0:
            bounds[:, draw] = -math.inf, levels[0]
        elif above == len(levels):
            bounds[:, draw] = levels[-1], math.inf
        else:
            bounds[:, draw] = np.interp(
                special.logit(rate), curve[above - 1 : above + 1], levels[above - 1 : above + 1]
            )
    return bounds


def _summary(bounds: NDArray[np.float64]) -> dict[str, float | None]:
    least, most = np.sort(bounds, axis=1)
    tail, middle = round(DRAWS * (1 - INTERVAL) / 2), DRAWS // 2
    figures = {"median": (least[middle] + most[middle]) / 2 if np.isfinite(least[middle]) else math.inf}
    figures |= {"low": least[tail], "high": most[-1 - tail]}
    return {name: float(value) if math.isfinite(value) else None for name, value in figures.items()}
