"""Exact scores for the UAV network."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from jamlab.envs.evaluator import Evaluator
from jamlab.envs.policy import Policy
from jamlab.envs.uav_network import baselines, exact, game
from jamlab.envs.uav_network.network import State
from jamlab.envs.uav_network.options import UavNetworkOptions
from jamlab.envs.uav_network.player import Player, familiar_situations
from jamlab.errors import InputError
from jamlab.notices import notify

_JAMMER_BEHAVIOURS = ["script", "hop", "sweep", "follow"]


class UavNetworkEvaluator(Evaluator):
    """A policy's value follows from the tables without episodes, and so does its value against the worst jammer."""

    independent_copies = True
    options_model = UavNetworkOptions
    policy_options = ("observe_mask", "actions")
    file_options = ("scenario",)
    table_options: ClassVar = {"observe_mask": False}  # a table has the few masks that exist, from `move_rules`
    levels = "-30:50:2"
    robustness: ClassVar = {
        "scenario.jammer1.behaviour": _JAMMER_BEHAVIOURS,
        "scenario.jammer2.behaviour": _JAMMER_BEHAVIOURS,
        "scenario.jammer1.power_db": [15, 20, 25, 30, 35],
        "scenario.jammer2.power_db": [40, 45, 50, 55, 60],
    }

    def __init__(self, env_id: str, options: Mapping[str, Any]) -> None:
        super().__init__(env_id, options)
        self.settings = UavNetworkOptions.parse(options)
        self.network = self.settings.network()
        self.optimum_is_upper_bound = exact.needs_recall(self.network)

    @cached_property
    def game_value(self) -> float | None:
        """The most that a policy can be sure of against jammers that fight back; None if the game is too large."""
        if reason := game.why_too_large(self.network):
            notify(f"No worst jammer and no minimax baseline are computed: {reason}.")
            return None
        return game.solve_game(game.arena_of(self.network)).value

    @cached_property
    def optimal(self) -> Player:
        return baselines.optimal(self.network)

    def optimal_return(self) -> float:
        return self.optimal.expected_return

    def player(self, policy: Policy, greedy: bool = True) -> Player:
        """The policy in this network. A baseline brings its own."""
        if isinstance(policy, Player):
            return policy
        if not policy.memoryless:
            raise InputError(f"{self.env_id} has pictures and trials only of policies without memory")
        return Player(self.network, lambda state: policy.probabilities(self._observe(state), greedy))

    def adapt(self, policy: Policy, trained_options: Mapping[str, Any]) -> Policy:
        """A policy that was trained with other options, made to play here: it sees the nearest situation it knows."""
        trained = UavNetworkOptions.parse(trained_options)
        if trained == self.settings:
            return policy
        if not policy.memoryless:
            familiar = familiar_situations(trained.network(), self.network)
            if not np.array_equal(familiar, np.arange(len(familiar))):
                raise InputError(
                    "env: a policy with memory cannot play jammers whose situations are numbered otherwise"
                )
            return super().adapt(policy, trained_options)
        home = Player(
            trained.network(), lambda seen: policy.probabilities(self.network.observe(seen, trained.observe_mask))
        )
        return home.moved_to(self.network)

    def score(self, policy: Policy, greedy: bool = True, final: bool = True) -> dict[str, float]:
        """`information_score` is the return under the information reward, without any cost of motion."""
        if not policy.memoryless:
            return super().score(policy, greedy, final)
        player = self.player(policy, greedy)
        scores = {
            "return": player.expected_return,
            "episode_length": float(self.network.steps),
            "information_score": float(player.score_curve.mean()),
            "raw_information": player.raw_information,
        }
        if final and self.game_value is not None:
            worst = player.worst_jammer.value
            scores |= {"worst_case_return": worst, "exploitability": round(self.game_value - worst, 12) + 0.0}
        return scores

    def baseline_policies(self) -> dict[str, Policy]:
        return {
            "random": baselines.uniformly_random(self.network),
            "default-scan": baselines.default_scan(self.network),
            "sir-only": baselines.sir_only(self.network),
        } | ({} if self.game_value is None else {"minimax": baselines.minimax(self.network)})

    def facts(self) -> dict[str, float]:
        clear_of_first, clear_of_second = self.optimal.clear_shares
        facts = {
            "situations": self.network.steps * self.network.sightings,
            "actions": self.network.actions.size,
            "optimal_raw_information": self.optimal.raw_information,
            "optimal_usual_width_deg": self.optimal.usual_width_deg,
            "optimal_clear_of_jammer1": clear_of_first,
            "optimal_clear_of_jammer2": clear_of_second,
        }
        if self.game_value is not None:
            facts["game_value"] = self.game_value
            if not self.optimum_is_upper_bound:
                facts["optimal_worst_case_return"] = self.optimal.worst_jammer.value
        return facts

    def describe(self, policy: Policy) -> list[dict[str, Any]]:
        """At each step: the likeliest action, the mean score beside the optimum's, and the worst jammer's reply."""
        if not policy.memoryless:
            return []
        player = self.player(policy)
        occupancy, scores, best = player.occupancy, player.score_curve, self.optimal.score_curve
        rows = []
        for step in range(self.network.steps):
            entries = slice(*occupancy.step.searchsorted([step, step + 1]))
            shares = np.bincount(occupancy.action[entries], occupancy.probability[entries])
            settings = {name: float(value) for name, value in player.network.actions.decode(shares.argmax()).items()}
            rows.append(
                {"step": step, **settings, "share": shares.max(), "score": scores[step], "optimal score": best[step]}
            )
        if self.game_value is not None:
            for row, first, second in zip(rows, *player.worst_jammer.usual_ghz, strict=True):
                row["worst jammer, GHz"] = f"{first:g} and {second:g}"
        return rows

    def render(self, policy: Policy, path: Path, seed: int = 0) -> None:
        """One mission, as a `.png` overview or a `.gif` animation."""
        from jamlab.envs.uav_network.rendering import render_mission

        player = self.player(policy)
        compared = {
            "this policy, mean": player,
            "optimum": self.optimal,
            "random": baselines.uniformly_random(self.network),
            "default scan": baselines.default_scan(self.network),
        }
        curves = {name: other.score_curve for name, other in compared.items()}
        render_mission(player.network, player.fly(seed), curves, path)

    def trials(
        self, policy: Policy, levels: Sequence[float], count: int, seed: int, threshold: float | None = None
    ) -> list[int]:
        """A trial is one look, at a random step of its own mission; it succeeds with information above `threshold`.

        Trials are independent and their chance is known exactly, so the counts are drawn from the binomial law.
        """
        if threshold is None:
            threshold = getattr(self.network.scenario, self.network.task).success_information
        if not 1e-30 <= threshold <= 1e30:
            raise InputError(f"threshold: the information needed for a success must be above 0, not {threshold:g}")
        if not all(abs(level) <= 300 for level in levels):
            raise InputError("levels: an echo-to-jammer ratio must be between -300 and 300 dB")
        chances = self.player(policy).success_probabilities(levels, threshold)
        return np.random.default_rng(seed).binomial(count, chances).tolist()

    def _observe(self, state: State) -> dict[str, Any]:
        return self.network.observe(state, self.settings.observe_mask)
