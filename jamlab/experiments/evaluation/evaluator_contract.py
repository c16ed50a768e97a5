"""`check_evaluator`: whether an evaluator says what its environment does.

Each `check_` method of `_Contract` tests one promise, and its docstring is that promise as the user reads it. They run
in the order in which they are written. To add a promise, add a method.
"""

import math
import tempfile
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from jamlab.contracts import require, run_checks
from jamlab.envs import Evaluator, Policy
from jamlab.envs.factory import make_env
from jamlab.envs.rollout import Source, play
from jamlab.envs.shared_simulator import Sharing, observe_sharing
from jamlab.experiments.evaluation.success_records import Campaign
from jamlab.experiments.run.scores import evaluator_of
from jamlab.experiments.spec.algorithm import recommended_settings_problems
from jamlab.experiments.spec.conditions import changed_env
from jamlab.experiments.spec.environment import resolve_env
from jamlab.experiments.spec.user_modules import look_in
from jamlab.files import to_json

EPISODES = 400  # of random play, to hold its score against
TRIALS = 20  # at a level
STANDARD_ERRORS = 4.5  # a right evaluator fails one comparison in 100,000


def check_evaluator(env: str | Mapping[str, Any]) -> list[str]:
    """Hold an environment's evaluator to its contract, against episodes that are really played.

    Args:
        env: A Gymnasium id, or an experiment's `env` section: the `id` with the options.

    Returns:
        The promises that were checked.

    Raises:
        RunError: With every promise that is broken, and how.
    """
    look_in([Path.cwd()])
    contract = _Contract(resolve_env(env))
    checks = [getattr(contract, name) for name in vars(_Contract) if name.startswith("check_")]
    return run_checks(f"{type(contract.evaluator).__name__} of {contract.env['id']}", checks)


class _Contract:
    def __init__(self, env: dict[str, Any]) -> None:
        self.env = env
        self.evaluator = evaluator_of(env)
        self.make_env = partial(make_env, self.evaluator.env_id, self.evaluator.options)

    # These two are found inside a check, so that a fault in the user's code is reported as a broken promise.
    @cached_property
    def policies(self) -> dict[str, Policy]:
        return self.evaluator.baseline_policies()

    @cached_property
    def scores(self) -> dict[str, dict[str, float]]:
        return self.evaluator.baselines()

    def check_baselines(self) -> None:
        """Every baseline has a name that commands can take, and finite scores."""
        require("random" in self.policies, "none is called `random`")
        for name, scores in self.scores.items():
            is_plain = name == name.lower() and not any(mark in name for mark in "_ ./")
            require(is_plain, f"'{name}' is not lower case with hyphens")
            require({"return", "episode_length"} <= scores.keys(), f"{name} has no `return` or no `episode_length`")
            require(all(map(math.isfinite, scores.values())), f"{name} scores {scores}")
            require(0 <= scores.get("success", 0) <= 1, f"the `success` of {name} is no rate")

    def check_repeatable(self) -> None:
        """A policy gets the same score each time."""
        first = self.evaluator.score(self.policies["random"], final=False)["return"]
        second = self.evaluator.score(self.policies["random"], final=False)["return"]
        require(first == second, f"random scored {first:g}, then {second:g}; draw from the environment's np_random")

    def check_against_episodes(self) -> None:
        """The score of random play is the mean return of its episodes, one after the other."""
        # A score is that of first missions, so an environment that changes needs a new copy for each episode.
        source = Source(self.make_env, independent=len(self.evaluator.phases()) > 1)
        episodes, _ = play(source, self.policies["random"], 1, EPISODES, least_if_cut=10)
        played = episodes.summary()
        scored = self.scores["random"]
        gap = abs(played["return"] - scored["return"])
        require(gap <= _margin(played, scored), f"it scores {scored['return']:g} and gets {played['return']:g}")

    def check_copies(self) -> None:
        """Copies that are said to be independent do not disturb one another."""
        if self.evaluator.independent_copies:
            sharing = observe_sharing(self.make_env, self.make_env)
            require(sharing is not Sharing.SEEN, "an episode changes when another copy plays")

    def check_optimum(self) -> None:
        """No baseline beats the optimum."""
        optimum = self.evaluator.optimal_return()
        if optimum is None:
            return
        require(math.isfinite(optimum), f"the optimum is {optimum}")
        for name, scores in self.scores.items():
            is_below = scores["return"] <= optimum + _margin(scores)
            require(is_below, f"{name} gets {scores['return']:g}, and the optimum is {optimum:g}")

    def check_tables(self) -> None:
        """The facts are numbers, and a policy's description is a table."""
        require(all(map(math.isfinite, self.evaluator.facts().values())), "a fact is not finite")
        rows = self.evaluator.describe(self.policies["random"])
        require(len({tuple(row) for row in rows}) <= 1, "its rows have different keys")
        to_json(rows)  # raises if they cannot be stored

    def check_robustness(self) -> None:
        """Every condition of `robustness` is an environment that the same policy can play."""
        for key, values in self.evaluator.robustness.items():
            require(len(values), f"{key} has no values")
            for value in values:
                other = evaluator_of(changed_env(self.env, {f"env.{key}": value}))
                other.adapt(self.policies["random"], self.evaluator.options)

    def check_trials(self) -> None:
        """Where there are levels, `trials` gives one count for each, and the same for the same seed."""
        if self.evaluator.levels is None:
            return
        levels = Campaign.plan(self.env["id"], levels=None, count=TRIALS, seed=0, threshold=None).levels
        ends = [levels[0], levels[-1]]
        first = self.evaluator.trials(self.policies["random"], ends, TRIALS, 0)
        second = self.evaluator.trials(self.policies["random"], ends, TRIALS, 0)
        are_counts = len(first) == len(ends) and all(count in range(TRIALS + 1) for count in first)
        require(are_counts, f"{first} of {TRIALS} each")
        require(list(first) == list(second), f"it gave {first}, then {second}")

    def check_picture(self) -> None:
        """Where there is a picture, `render` writes it."""
        if type(self.evaluator).render is Evaluator.render:
            return
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "episode.png"
            self.evaluator.render(self.policies["random"], path)
            require(path.exists(), "it wrote no file")

    def check_algorithm_settings(self) -> None:
        """The settings that it recommends are ones that the algorithms take."""
        problems = recommended_settings_problems(self.env)
        require(not problems, "; ".join(problems))


def _margin(*scores: Mapping[str, float]) -> float:
    """How far returns may differ by rounding and by the chance in their episodes."""
    rounding = 1e-6 * max(1, *(abs(score["return"]) for score in scores))
    standard_error = math.hypot(*(score.get("return_standard_error", 0) for score in scores))
    return rounding + STANDARD_ERRORS * standard_error
