"""`evaluate --missions`: the return of each mission in a run, the regret, and the time to recover from a change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from jamlab.envs import Evaluator, Policy
from jamlab.errors import InputError
from jamlab.experiments.run.scores import yardstick_of
from jamlab.notices import notify

DEFAULT_RUNS = 32
MAX_MISSIONS, MAX_RUNS = 10_000, 1000
LAST_MISSIONS = 10
RECOVERY_WINDOW, RECOVERED_SHARE = 5, 0.75


def check_sizes(missions: int | None, runs: int | None) -> None:
    if missions is None and runs is not None:
        raise InputError("runs: has a meaning only with --missions")
    for name, value, most in (("missions", missions, MAX_MISSIONS), ("runs", runs, MAX_RUNS)):
        if value is not None and not 1 <= value <= most:
            raise InputError(f"{name}: should be from 1 to {most:,}, not {value}")


@dataclass(frozen=True)
class Course:
    """What a run of missions is held against."""

    yardstick: str | None
    returns: NDArray[np.float64] | None  # the yardstick's, by mission
    change_at: int | None  # the first mission after the last change

    @classmethod
    def of(cls, env: Mapping[str, Any], evaluator: Evaluator, count: int) -> Self:
        if unreached := [first for first in evaluator.phases() if first > count]:
            notify(f"--missions {count} ends before the environment changes, at mission {min(unreached)}")
        phases = {first: options for first, options in sorted(evaluator.phases().items()) if first <= count}
        found = {first: each for first, options in phases.items() if (each := yardstick_of({**env, **options}))}
        change_at = max(phases) if len(phases) > 1 else None
        if len(found) < len(phases):
            return cls(None, None, change_at)
        returns = np.empty(count)
        for first, (_, value) in found.items():
            returns[first - 1 :] = value
        return cls(", then ".join(dict.fromkeys(name for name, _ in found.values())), returns, change_at)

    def summary(self, returns: NDArray[np.float64]) -> dict[str, Any]:
        """Of returns by run and mission."""
        means, runs = returns.mean(axis=0), len(returns)
        errors = returns.std(axis=0, ddof=1) / np.sqrt(runs) if runs > 1 else None
        regrets = None if self.returns is None else self.returns - means
        noise = 0.0 if errors is None else float(errors.mean())
        return {
            "missions": means.tolist(),
            "missions_standard_error": None if errors is None else errors.tolist(),
            "last_missions": float(means[-LAST_MISSIONS:].mean()),
            "yardstick": self.yardstick,
            "yardstick_missions": None if self.returns is None else self.returns.tolist(),
            "change_at": self.change_at,
            "regret": None if regrets is None else float(regrets.sum()),
            "time_to_recover": None if regrets is None else time_to_recover(regrets, self.change_at or 1, noise),
        }


def time_to_recover(regrets: NDArray[np.float64], change_at: int, standard_error: float = 0.0) -> int | None:
    """Missions from a change until three quarters of the rise in regret is gone; None if it never is.

    The rise runs from the mean regret before the change, or from 0 if there is no before, to that of the first
    mission after it. Later regrets are averaged over `RECOVERY_WINDOW` missions. A rise that is within two standard
    errors of a mission's mean, or negative, takes no time.
    """
    before, after = regrets[: change_at - 1], regrets[change_at - 1 :]
    usual = before[-RECOVERY_WINDOW:].mean() if len(before) else 0.0
    if (rise := after[0] - usual) <= 2 * standard_error + 1e-9:
        return 0
    windows = np.lib.stride_tricks.sliding_window_view(after, min(RECOVERY_WINDOW, len(after))).mean(axis=1)
    recovered = np.flatnonzero(windows <= usual + (1 - RECOVERED_SHARE) * rise)
    return int(recovered[0]) if len(recovered) else None


def fly_missions(env: Mapping[str, Any], evaluator: Evaluator, policy: Policy, count: int, runs: int) -> dict[str, Any]:
    """A policy's run of missions, beside the same policy frozen and the baselines that learn."""
    course, frozen = Course.of(env, evaluator, count), policy.frozen()
    others = ({} if frozen is policy else {"frozen": frozen}) | evaluator.learning_baselines()
    baselines = {name: course.summary(evaluator.missions(other, count, runs)) for name, other in others.items()}
    return course.summary(evaluator.missions(policy, count, runs)) | {"mission_baselines": baselines}


def mission_rows(conditions: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> tuple[list[str], list[Sequence[Any]]]:
    """Each named `Course.summary` under each condition, as a row for each mission."""
    rows: list[Sequence[Any]] = []
    for title, curves in conditions.items():
        for name, each in curves.items():
            blank = [None] * len(each["missions"])
            columns = each["missions"], each["missions_standard_error"] or blank, each["yardstick_missions"] or blank
            rows += [[title, name, number, *values] for number, values in enumerate(zip(*columns, strict=True), 1)]
    return ["condition", "policy", "mission", "return", "standard_error", "yardstick"], rows
