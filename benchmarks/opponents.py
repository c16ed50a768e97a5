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
from jamlab.experiments.evaluation.missions import Course
from jamlab.experiments.evaluation.plots import mission_figures
from jamlab.pages.column_figures import contact_sheet

STEPS, SEEDS, PERTURBATIONS, MISSIONS, RUNS, EPISODES = 5000, 5, 10, 30, 20, 1024


def train(seed: int, **options: Any) -> AdaptingPolicy:
    env, rng, settings = (
        make_env(DEFAULT_ENV, options | {"threshold": 1}),
        np.random.default_rng(seed),
        BeliefSettings(),
    )
    briefing = env.observation_space.briefing  # type: ignore[attr-defined]
    estimator, explorer = Estimator(briefing, settings), Explorer(briefing, seed)
    posterior = Posterior.blank(briefing, settings.prior_weight)
    for _ in range(STEPS // settings.update_interval):
        explorer.redraw(posterior, settings.posterior_weight, rng)
        estimator.add(0, explorer.fly(env, settings.update_interval)[0])
        posterior = estimator.improve(posterior)
    return AdaptingPolicy(briefing, posterior)


def radar(seed: int, noise: float = 1.5, **scenario: Any) -> Evaluator:
    evaluator = make_evaluator(DEFAULT_ENV, {"noise": noise, "scenario": scenario})
    evaluator.final_episodes = EPISODES
    evaluator.use_seed(seed)
    return evaluator


def known_model(evaluator: Evaluator) -> float:
    yardstick = evaluator.yardstick()
    assert yardstick
    return yardstick[1]


def show(name: str, values: Any) -> None:
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    print(f"{name}: {np.mean(values):.2f} ± {error:.2f} (standard error), from {np.round(values, 2)}", flush=True)


def perturbed(policies: list[AdaptingPolicy], figure: str | None) -> None:
    others = [{"scenario": {"perturbation": 0.5, "perturbation_seed": 100 + seed}} for seed in range(16)]
    mixed = [train(seed, noise=1.5, mixture=others).frozen() for seed in range(SEEDS)]
    flown: dict[str, list[Any]] = {"adapt": [], "frozen": [], "trained on the mixture": [], "thompson": []}
    known = []
    for number in range(PERTURBATIONS):
        evaluator, policy = radar(number, perturbation=0.5, perturbation_seed=number), policies[number % SEEDS]
        known.append(known_model(evaluator))
        flown["adapt"].append(evaluator.missions(policy, MISSIONS, RUNS).mean(axis=0))
        flown["thompson"].append(evaluator.missions(evaluator.learning_baselines()["thompson"], MISSIONS, RUNS).mean(0))
        for name, fixed in (("frozen", policy.frozen()), ("trained on the mixture", mixed[number % SEEDS])):
            flown[name].append(np.full(MISSIONS, evaluator.score(fixed)["return"]))
    course = Course("known-model", np.full(MISSIONS, np.mean(known)), None)
    summaries = {name: course.summary(np.mean(runs, axis=0, keepdims=True)) for name, runs in flown.items()}
    last = {name: np.array(runs)[:, -10:].mean(axis=1) for name, runs in flown.items()}
    show("known-model", known)
    for name, summary in summaries.items():
        show(f"{name}, regret {summary['regret']:.0f}, recovers in {summary['time_to_recover']}, last 10", last[name])
    gains, gaps = last["adapt"] - last["frozen"], known - last["frozen"]
    show(f"share of the mean gap {gains.sum() / gaps.sum():.3f}; of each gap", gains / gaps)
    if figure:
        drawn = mission_figures("Mean over 10 radars perturbed by 0.5", summaries)
        Path(figure).write_bytes(contact_sheet([each for _, each in drawn]))


def main(figure: str | None = None) -> None:
    policies = [train(seed, noise=1.5) for seed in range(SEEDS)]
    perturbed(policies, figure)
    unchanged = [(radar(seed), policy) for seed, policy in enumerate(policies)]
    show("no change, adapt", [each.missions(policy, MISSIONS, RUNS)[:, -10:].mean() for each, policy in unchanged])
    show("no change, frozen", [each.score(policy.frozen())["return"] for each, policy in unchanged])
    for noise in (1, 1.5):
        radars = [radar(seed, noise, noise_scale="common") for seed in range(SEEDS)]
        trained = [train(seed, **each.options).frozen() for seed, each in enumerate(radars)]
        show(
            f"common noise {noise}, belief", [each.score(p)["return"] for each, p in zip(radars, trained, strict=True)]
        )
        show(f"common noise {noise}, known-model", [known_model(each) for each in radars])


if __name__ == "__main__":
    main(*sys.argv[1:2])
