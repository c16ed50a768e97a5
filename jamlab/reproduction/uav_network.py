"""The UAV paper: "Reinforcement Learning-Based Anti-Jamming in Networked UAV Radar Systems".

DGQL is trained on both tasks and on six sizes of action set, by shipped experiments. Every policy is then scored
exactly, so an interval shows the spread over training seeds and nothing else.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jamlab.algorithms.policies import load_policy
from jamlab.algorithms.tabular.policy import TablePolicy
from jamlab.envs.uav_network import baselines
from jamlab.envs.uav_network.evaluator import UavNetworkEvaluator
from jamlab.envs.uav_network.player import Player
from jamlab.envs.uav_network.rendering import draw_information, overview
from jamlab.experiments.spec.sections import split_id
from jamlab.pages import new_figure
from jamlab.reproduction.claims import Claim, Estimate, Findings, bootstrap
from jamlab.reproduction.job import Job
from jamlab.reproduction.uav_network_beams import beam_study

TASKS = ("ranging", "localisation")
QUICK_SEEDS = 3
NEGLIGIBLE_GAIN = 0.03  # our reading of the paper's "does not significantly improve"
Trial = dict[str, Any]


def run(job: Job) -> Findings:
    """All studies of this paper."""
    findings = Findings("UAV radar network")
    beam_study(findings)
    seeds = {"seeds": QUICK_SEEDS} if job.quick else {}
    trials = job.sweep("paper-uav-network", seeds)
    for task in TASKS:
        _task_study(findings, task, _having(trials, {"env.task": task}))
    _size_study(findings, job.sweep("paper-uav-actions", seeds))
    return findings


def _having(trials: Sequence[Trial], params: dict[str, Any]) -> list[Trial]:
    """The trials whose settings include `params`."""
    return [trial for trial in trials if params.items() <= trial["params"].items()]


def _load(trial: Trial) -> tuple[TablePolicy, UavNetworkEvaluator]:
    """A trial's policy, and an evaluator of its environment that scores information whatever the reward was."""
    policy = load_policy(trial["checkpoint"])
    assert isinstance(policy, TablePolicy)
    env = policy.about["env"] | {"reward": "information"}
    return policy, UavNetworkEvaluator(*split_id(env, "env"))


def _mean(players: Sequence[Player], measure: Callable[[Player], float]) -> Estimate:
    """Over seeds. A lone player is a baseline or an optimum, whose value is exact."""
    values = [measure(player) for player in players]
    return bootstrap(np.mean, values) if len(values) > 1 else Estimate.exact(values[0])


def _task_study(findings: Findings, task: str, trials: Sequence[Trial]) -> None:
    def policies(variant: str, reward: str) -> list[TablePolicy]:
        chosen = _having(trials, {"algorithm.variant": variant, "env.reward": reward})
        return [policy for policy, _ in map(_load, chosen)]

    _, evaluator = _load(trials[0])
    printed = policies("paper", "information")
    players = {
        "optimum": [evaluator.optimal],
        "DGQL as printed": [evaluator.player(policy) for policy in printed],
        "DGQL corrected": [evaluator.player(policy) for policy in policies("corrected", "information")],
        "SIR-only": [evaluator.player(policy) for policy in policies("paper", "sir")],
        "random": [baselines.uniformly_random(evaluator.network)],
        "default scan": [baselines.default_scan(evaluator.network)],
        "printed table, unconstrained": [evaluator.player(policy.unconstrained()) for policy in printed],
    }
    section = findings.section(
        task.capitalize(),
        f"{evaluator.network.actions.size:,} actions, {trials[0]['env_steps']:,} steps, {len(printed)} seeds, gain "
        f"exponent {evaluator.network.scenario.gain_exponent:g}. Each policy is scored exactly; "
        "intervals are over seeds.",
    )
    for claim in [*_behaviour_claims(players), *_beam_claims(evaluator, players)]:
        section.claim(replace(claim, statement=f"{task.capitalize()}: {claim.statement}"))
    section.paragraph("The shares of moves come from the draw of the move class, not from learning.")
    section.table(
        ["Policy", "Score", "% of optimum", "Raw information", "% of optimum, raw", "Usual width (°)"],
        [_policy_row(name, group, evaluator.optimal) for name, group in players.items()],
        "Random, the default scan and the unconstrained table ignore the move class: the optimum does not bound them.",
    )
    shown = ("DGQL as printed", "optimum", "random", "default scan", "SIR-only")
    curves = {name: np.mean([player.score_curve for player in players[name]], axis=0) for name in shown}
    figure = overview(evaluator.network, players["DGQL as printed"][0].fly(seed=0), curves)
    section.figure(f"uav-{task}", figure, "One mission of the first seed's DGQL, and each policy's mean score by step.")


def _policy_row(name: str, players: Sequence[Player], optimal: Player) -> list[object]:
    median_width = float(np.median([player.usual_width_deg for player in players]))
    return [
        name,
        _mean(players, lambda player: player.expected_return).value,
        _mean(players, lambda player: 100 * player.expected_return / optimal.expected_return),
        _mean(players, lambda player: player.raw_information).value,
        _mean(players, lambda player: 100 * player.raw_information / optimal.raw_information),
        "–" if name == "random" else round(median_width, 1),
    ]


def _lead(players: Sequence[Player], rivals: Sequence[Player]) -> Estimate:
    """The difference in mean return. A lone rival's return is exact."""
    ours = [player.expected_return for player in players]
    theirs = [rival.expected_return for rival in rivals]
    if len(theirs) > 1:
        return bootstrap(lambda first, second: first.mean() - second.mean(), ours, theirs)
    return _mean(players, lambda player: player.expected_return - theirs[0])


def _width(players: Sequence[Player]) -> Estimate:
    return _mean(players, lambda player: player.usual_width_deg)


def _behaviour_claims(players: dict[str, list[Player]]) -> Iterator[Claim]:
    dgql = players["DGQL as printed"]
    for rival in ("random", "default scan"):
        yield Claim.above(f"DGQL's lead over {rival}", "higher", _lead(dgql, players[rival]))
    for number, shares in enumerate(np.transpose([player.clear_shares for player in dgql]), 1):
        statement = f"share of steps wholly outside jammer {number}'s band"
        yield Claim.above(statement, "avoids it", bootstrap(np.mean, shares), 0.8)
    near, two, _ = np.transpose([player.move_shares for player in dgql])
    yield Claim.near("share of moves of at most one cell", 0.6, bootstrap(np.mean, near), 0.02)
    yield Claim.near("share of moves of two cells", 0.35, bootstrap(np.mean, two), 0.02)


def _beam_claims(evaluator: UavNetworkEvaluator, players: dict[str, list[Player]]) -> Iterator[Claim]:
    """The gain exponent was calibrated on these very claims, so each is also tried on the physical law's optima."""
    physical_scenario = evaluator.network.scenario.changed(gain_exponent=1)
    physical = evaluator.settings.model_copy(update={"scenario": physical_scenario}).network()
    cases = [
        ("calibrated law, learned", players["DGQL as printed"], players["SIR-only"]),
        ("physical law, optimal", [baselines.optimal(physical)], [baselines.sir_only(physical)]),
    ]
    for law, informed, sir_only in cases:
        if physical.task == "ranging":
            yield Claim.above(f"usual beam (°); {law}", "wide", _width(informed), 10)
        else:
            yield Claim.near(f"usual beam (°); {law}", 5, _width(informed), 1)
            yield Claim.near(f"SIR-only's usual beam (°); {law}", 20, _width(sir_only), 2)
            yield Claim.above(f"lead over SIR-only; {law}", "higher", _lead(informed, sir_only), 0.01)


def _size_study(findings: Findings, trials: Sequence[Trial]) -> None:
    sizes = sorted({trial["params"]["env.actions"] for trial in trials})
    seeds = len({trial["seed"] for trial in trials})
    section = findings.section("Action-set size", f"DGQL as printed, on the paper's budgets, {seeds} seeds each.")
    figure, panels = new_figure(1, len(TASKS), width=10)
    rows: dict[int, list[object]] = {}  # by size; each task adds two cells
    for task, axes in zip(TASKS, panels, strict=True):
        returns_by_size = []
        curves = {}
        for size in sizes:
            group = _having(trials, {"env.task": task, "env.actions": size})
            returns = [trial["return"] for trial in group]
            returns_by_size.append(returns)
            seed_curves = [evaluator.player(policy).score_curve for policy, evaluator in map(_load, group)]
            curves[f"{size:,}"] = np.mean(seed_curves, axis=0)
            row = rows.setdefault(size, [f"{size:,}", f"{group[0]['env_steps']:,}"])
            row += [bootstrap(np.mean, returns), group[0]["optimal_return"]]
        statement = f"{task.capitalize()}: best relative gain of a larger set over {sizes[0]:,} actions"
        section.claim(Claim.below(statement, "none", bootstrap(_best_gain, *returns_by_size), NEGLIGIBLE_GAIN))
        _, largest = _load(group[0])
        draw_information(axes, largest.network, curves, mission=[])
        axes.set(ylabel=f"{task} score", ylim=(0.8, 1.05))
    section.table(["Actions", "Steps", "Ranging", "Its optimum", "Localisation", "Its optimum"], rows.values())
    section.figure("uav-action-sets", figure, "The mean score at each step, by the number of actions.")


def _best_gain(smallest: NDArray[np.float64], *larger: NDArray[np.float64]) -> float:
    """By what share the best mean return of the larger action sets exceeds that of the smallest."""
    return max(returns.mean() for returns in larger) / smallest.mean() - 1
