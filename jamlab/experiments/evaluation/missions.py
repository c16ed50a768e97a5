"""`evaluate --missions`: the return of each mission in a run, the regret, and the time to recover from a change.

A run is a series of missions, flown one after another by a policy that may learn as it goes, in an environment that
may change. Returns are averaged over independent runs. A mission's regret is how far its mean return falls short of
the yardstick of the phase that it lies in.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from jamlab.envs import Evaluator, Policy
from jamlab.errors import InputError
from jamlab.experiments.run.scores import Env, baselines_of, yardstick_of
from jamlab.notices import notify

DEFAULT_RUNS = 32
MAX_MISSIONS = 10_000
MAX_RUNS = 1000
LAST_MISSIONS = 10  # their mean is a run's score
RECOVERY_WINDOW = 5  # missions
RECOVERED_SHARE = 0.75  # of the rise in regret
_ROUNDING = 1e-9  # of a return

Flown = Mapping[str, Mapping[str, Mapping[str, Any]]]  # each `Course.summary`, by condition and policy


class MissionPlan(NamedTuple):
    """How many `missions` are flown in a row, and how many such `runs` are averaged."""

    missions: int
    runs: int


def plan_missions(missions: int | None, runs: int | None) -> MissionPlan | None:
    """Check what the user asked for. None if that is no missions."""
    if missions is None:
        if runs is not None:
            raise InputError("runs: has a meaning only with --missions")
        return None
    if runs is None:
        runs = DEFAULT_RUNS
    for name, value, most in (("missions", missions, MAX_MISSIONS), ("runs", runs, MAX_RUNS)):
        if not 1 <= value <= most:
            raise InputError(f"{name}: should be from 1 to {most:,}, not {value}")
    return MissionPlan(missions, runs)


@dataclass(frozen=True)
class MissionReturns:
    """What one player earned in its missions, and how much of that may be luck.

    Attributes:
        means: By mission.
        errors: The standard error of each mean; None if they are exact, or come from one run.
        score_error: That of the `score`. It does not follow from `errors`, since the missions of a run may go together.
    """

    means: NDArray[np.float64]
    errors: NDArray[np.float64] | None = None
    score_error: float | None = None

    @classmethod
    def of_runs(cls, returns: NDArray[np.float64]) -> Self:
        """From returns by run and mission, as `Evaluator.missions` gives them."""
        runs = len(returns)
        means = returns.mean(axis=0)
        if runs == 1:
            return cls(means)
        errors = returns.std(axis=0, ddof=1) / np.sqrt(runs)
        scores = returns[:, -LAST_MISSIONS:].mean(axis=1)
        return cls(means, errors, float(scores.std(ddof=1) / np.sqrt(runs)))

    @classmethod
    def over_environments(cls, by_env: Sequence[Self]) -> Self:
        """The mean. Each environment has its own luck, so their variances add."""
        means = np.mean([each.means for each in by_env], axis=0)
        errors = [each.errors for each in by_env if each.errors is not None]
        if not errors:
            return cls(means)
        score_error = math.hypot(*(each.score_error or 0.0 for each in by_env))
        return cls(means, np.linalg.norm(errors, axis=0) / len(by_env), score_error / len(by_env))

    @classmethod
    def over_seeds(cls, by_seed: Sequence[Self]) -> Self:
        """The mean. Each seed has its own luck, so the spread between several holds that too."""
        if len(by_seed) == 1:
            return by_seed[0]
        return cls.of_runs(np.array([each.means for each in by_seed]))

    @property
    def score(self) -> float:
        """The mean return of the last missions."""
        return float(self.means[-LAST_MISSIONS:].mean())

    def scores(self) -> dict[str, float]:
        """The `score` and any error, under the names that `Evaluator.score` gives them."""
        if self.score_error is None:
            return {"return": self.score}
        return {"return": self.score, "return_standard_error": self.score_error}


@dataclass(frozen=True)
class Course:
    """What a run of missions is held against.

    Attributes:
        yardstick: Its name; None unless every phase has one.
        returns: The yardstick's, by mission.
        change_at: The first mission after the last change, counted from 1; None if nothing changes.
        error: The mean standard error of `returns`, which is 0 unless the yardstick is a baseline that is played.
    """

    yardstick: str | None
    returns: NDArray[np.float64] | None
    change_at: int | None
    error: float = 0.0

    @classmethod
    def of(cls, env: Env, evaluator: Evaluator, count: int) -> Self:
        """The course of the first `count` missions in `env`."""
        all_phases = evaluator.phases()
        unreached = [first for first in all_phases if first > count]
        if unreached:
            notify(f"--missions {count} ends before the environment changes, at mission {min(unreached)}")
        phases = {first: options for first, options in sorted(all_phases.items()) if first <= count}
        change_at = max(phases) if len(phases) > 1 else None

        names = []
        returns = np.empty(count)
        errors = np.empty(count)
        for first, options in phases.items():
            phase = {**env, **options}
            yardstick = yardstick_of(phase)
            if yardstick is None:
                return cls(None, None, change_at)
            name, value = yardstick
            names.append(name)
            returns[first - 1 :] = value  # until the next phase overwrites it
            scores = baselines_of(phase).get(name, {}) if name in evaluator.baseline_policies() else {}
            errors[first - 1 :] = scores.get("return_standard_error", 0.0)
        return cls(", then ".join(dict.fromkeys(names)), returns, change_at, float(errors.mean()))

    def summary(self, returns: MissionReturns) -> dict[str, Any]:
        """A result's entries for one player's `returns`."""
        means = returns.means
        errors = returns.errors
        regret = None
        rose = None
        recovery = None
        if self.returns is not None:
            regrets = self.returns - means
            regret = float(regrets.sum())
            own_error = 0.0 if errors is None else float(errors.mean())
            mean_error = math.hypot(own_error, self.error)
            rose = _rise(regrets, self.change_at or 1, mean_error) is not None
            recovery = time_to_recover(regrets, self.change_at or 1, mean_error)
        return {
            "missions": means.tolist(),
            "missions_standard_error": None if errors is None else errors.tolist(),
            "last_missions": returns.score,
            "yardstick": self.yardstick,
            "yardstick_missions": None if self.returns is None else self.returns.tolist(),
            "change_at": self.change_at,
            "regret": regret,
            "regret_rose": rose,
            "time_to_recover": recovery,
        }


def time_to_recover(regrets: NDArray[np.float64], change_at: int, standard_error: float = 0.0) -> int | None:
    """Missions from a change until three quarters of the rise in regret is gone; None if it never is.

    The rise runs from the mean regret before the change, or from 0 if there is no before, to that of the first
    mission after it. Later regrets are averaged over `RECOVERY_WINDOW` missions. Where regret does not rise, the time
    is 0 for a policy that is at its yardstick. One that falls short of that has recovered nothing, and gets None.
    """
    after = regrets[change_at - 1 :]
    rise = _rise(regrets, change_at, standard_error)
    if rise is None:
        return 0 if after[:RECOVERY_WINDOW].mean() <= 2 * standard_error + _ROUNDING else None
    usual = after[0] - rise
    window = min(RECOVERY_WINDOW, len(after))
    moving_means = np.lib.stride_tricks.sliding_window_view(after, window).mean(axis=1)
    recovered = np.flatnonzero(moving_means <= usual + (1 - RECOVERED_SHARE) * rise)
    return int(recovered[0]) if len(recovered) else None


def _rise(regrets: NDArray[np.float64], change_at: int, standard_error: float) -> float | None:
    """In regret, at a change. None if it is within two standard errors of a mission's regret, or negative."""
    before = regrets[: change_at - 1]
    usual = before[-RECOVERY_WINDOW:].mean() if len(before) else 0.0
    rise = float(regrets[change_at - 1] - usual)
    return rise if rise > 2 * standard_error + _ROUNDING else None


def fly_missions(env: Env, evaluator: Evaluator, policy: Policy, plan: MissionPlan) -> dict[str, Any]:
    """A policy's runs of missions, beside those of the same policy frozen and of the baselines that learn."""
    course = Course.of(env, evaluator, plan.missions)

    def fly(player: Policy) -> dict[str, Any]:
        by_run = evaluator.missions(player, plan.missions, plan.runs)
        return course.summary(MissionReturns.of_runs(by_run))

    baselines = {}
    frozen = policy.frozen()
    if frozen is not policy:  # it learns as it plays
        baselines["frozen"] = frozen
    baselines |= evaluator.learning_baselines()
    baseline_summaries = {name: fly(baseline) for name, baseline in baselines.items()}
    return fly(policy) | {"mission_baselines": baseline_summaries}


def mission_table(flown: Flown) -> tuple[list[str], list[list[Any]]]:
    """Headings, and a row for each condition, policy and mission."""
    rows = []
    for condition, summaries in flown.items():
        for policy, summary in summaries.items():
            returns = summary["missions"]
            blank = [None] * len(returns)
            errors = summary["missions_standard_error"] or blank
            yardsticks = summary["yardstick_missions"] or blank
            for mission, values in enumerate(zip(returns, errors, yardsticks, strict=True), start=1):
                rows.append([condition, policy, mission, *values])
    return ["condition", "policy", "mission", "return", "standard_error", "yardstick"], rows
