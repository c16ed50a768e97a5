"""`belief` on perturbed radars and under common noise: `python -m benchmarks.opponents [FIGURE.png]`.

No setting was chosen on these seeds or perturbations. It trains by the steps of `belief`, without starting Ray.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from jamlab.algorithms.belief.adapting import AdaptingPolicy
from jamlab.algorithms.belief.estimator import Estimator
from jamlab.algorithms.belief.explorer import Explorer
from jamlab.algorithms.belief.posterior import Posterior
from jamlab.algorithms.belief.settings import BeliefSettings
from jamlab.envs import DEFAULT_ENV, Evaluator, make_evaluator
from jamlab.envs.factory import make_env
from jamlab.experiments.evaluation.missions import Course, MissionReturns
from jamlab.experiments.evaluation.plots import mission_figures
from jamlab.pages.column_figures import contact_sheet

STEPS = 5000
SEEDS = 5
PERTURBATIONS = 10
MISSIONS = 30  # in a run
RUNS = 20
EPISODES = 1024  # for the score of a policy that does not learn


def train(seed: int, **options: Any) -> AdaptingPolicy:
    """`belief` with its default settings, on an environment with these options."""
    env = make_env(DEFAULT_ENV, options | {"threshold": 1})  # it reads no rewards, so the recogniser need not run
    rng = np.random.default_rng(seed)
    settings = BeliefSettings()
    briefing = env.observation_space.briefing  # type: ignore[attr-defined]
    estimator = Estimator(briefing, settings)
    explorer = Explorer(briefing, seed)
    posterior = Posterior.blank(briefing, settings.prior_weight)
    for _ in range(STEPS // settings.update_interval):
        explorer.redraw(posterior, settings.posterior_weight, rng)
        estimator.add(0, explorer.fly(env, settings.update_interval)[0])
        posterior = estimator.improve(posterior)
    return AdaptingPolicy(briefing, posterior)


def radar(seed: int, noise: float = 1.5, **scenario: Any) -> Evaluator:
    """The evaluator of the paper's radar with these changes."""
    evaluator = make_evaluator(DEFAULT_ENV, {"noise": noise, "scenario": scenario})
    evaluator.final_episodes = EPISODES
    evaluator.use_seed(seed)
    return evaluator


def known_model(evaluator: Evaluator) -> float:
    """The return of the baseline that is told the true radar."""
    yardstick = evaluator.yardstick()
    assert yardstick
    _, value = yardstick
    return value


def show(name: str, values: Any) -> None:
    """Print a mean with its standard error."""
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    print(f"{name}: {np.mean(values):.2f} ± {error:.2f} (standard error), from {np.round(values, 2)}", flush=True)


def perturbed(policies: list[AdaptingPolicy], figure: str | None) -> None:
    """How much of what a frozen policy loses on a perturbed radar is won back by adapting, and by the alternatives."""
    others = [{"scenario": {"perturbation": 0.5, "perturbation_seed": 100 + seed}} for seed in range(16)]
    mixed = [train(seed, noise=1.5, mixture=others).frozen() for seed in range(SEEDS)]
    flown: dict[str, list[Any]] = {"adapt": [], "frozen": [], "trained on the mixture": [], "thompson": []}
    known = []
    for number in range(PERTURBATIONS):
        evaluator = radar(number, perturbation=0.5, perturbation_seed=number)
        policy = policies[number % SEEDS]
        known.append(known_model(evaluator))
        for name, learning in (("adapt", policy), ("thompson", evaluator.learning_baselines()["thompson"])):
            flown[name].append(evaluator.missions(learning, MISSIONS, RUNS).mean(axis=0))
        for name, fixed in (("frozen", policy.frozen()), ("trained on the mixture", mixed[number % SEEDS])):
            flown[name].append(np.full(MISSIONS, evaluator.score(fixed)["return"]))

    course = Course("known-model", np.full(MISSIONS, np.mean(known)), None)
    summaries = {name: course.summary(MissionReturns(np.mean(runs, axis=0))) for name, runs in flown.items()}
    last = {name: np.array(runs)[:, -10:].mean(axis=1) for name, runs in flown.items()}
    show("known-model", known)
    for name, summary in summaries.items():
        show(f"{name}, regret {summary['regret']:.0f}, recovers in {summary['time_to_recover']}, last 10", last[name])
    gains = last["adapt"] - last["frozen"]
    gaps = known - last["frozen"]
    show(f"share of the mean gap {gains.sum() / gaps.sum():.3f}; of each gap", gains / gaps)
    if figure:
        drawn = mission_figures("Mean over 10 radars perturbed by 0.5", summaries)
        Path(figure).write_bytes(contact_sheet([panel for _, panel in drawn]))


def unchanged(policies: list[AdaptingPolicy]) -> None:
    """What adapting costs on the radar that a policy was trained on."""
    adapting = []
    frozen = []
    for seed, policy in enumerate(policies):
        evaluator = radar(seed)
        adapting.append(evaluator.missions(policy, MISSIONS, RUNS)[:, -10:].mean())
        frozen.append(evaluator.score(policy.frozen())["return"])
    show("no change, adapt", adapting)
    show("no change, frozen", frozen)


def common_noise(noise: float) -> None:
    """`belief` beside `known-model`, under noise that has one size in all states."""
    learned = []
    known = []
    for seed in range(SEEDS):
        evaluator = radar(seed, noise, noise_scale="common")
        policy = train(seed, **evaluator.options).frozen()
        learned.append(evaluator.score(policy)["return"])
        known.append(known_model(evaluator))
    show(f"common noise {noise}, belief", learned)
    show(f"common noise {noise}, known-model", known)


def main(figure: str | None = None) -> None:
    """Print every comparison, and draw that of the perturbed radars into `figure`."""
    policies = [train(seed, noise=1.5) for seed in range(SEEDS)]
    perturbed(policies, figure)
    unchanged(policies)
    for noise in (1, 1.5):
        common_noise(noise)


if __name__ == "__main__":
    main(*sys.argv[1:2])
