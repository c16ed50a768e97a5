"""Steps of the mode-decision environment, at noise 0.75 with a threshold."""

import warnings

import gymnasium
import numpy as np

import jamlab.envs  # noqa: F401
from benchmarks.harness import Round, Row, Side

ENV = "jamlab/ModeDecision-v0"
OPTIONS = {"noise": 0.75, "threshold": 0.75}


def single() -> Round:
    """Random actions in one environment."""
    env = gymnasium.make(ENV, **OPTIONS)
    actions = np.random.default_rng(0).integers(5, size=100_000).tolist()
    env.reset(seed=0)

    def one_round() -> float:
        for action in actions:
            _, _, terminated, _, _ = env.step(action)
            if terminated:
                env.reset()
        return len(actions)

    return one_round


def vectorised(count: int) -> Round:
    """Random actions in `count` environments at once."""
    envs = gymnasium.make_vec(ENV, count, **OPTIONS)
    actions = np.random.default_rng(0).integers(5, size=(1000, count))
    envs.reset(seed=0)

    def one_round() -> float:
        steps = 0
        for row in actions:
            _, _, terminated, _, _ = envs.step(row)
            steps += count - int(terminated.sum())  # the call after an episode's end restarts it and is not a step
        return steps

    return one_round


def scikit_learn_loop() -> Round:
    """The environment as a user would write it, with one call to the SVM at each step."""
    from sklearn.svm import SVC

    from jamlab.envs.mode_decision.pulses import Pulses
    from jamlab.envs.mode_decision.scenario import ModeDecisionOptions

    scenario = ModeDecisionOptions().scenario
    rng = np.random.default_rng(0)
    pulses = Pulses(scenario, 0)
    tables = scenario.transition_table().cumsum(2)
    rewards = scenario.process_rewards()
    labels = np.repeat(np.arange(5), 700)
    warnings.simplefilter("ignore", FutureWarning)
    clean = pulses.centres[labels] + pulses.half_widths[labels] * pulses.draw_offsets(len(labels), rng)
    svm = SVC(kernel="linear", probability=True).fit(clean, labels)

    def one_round() -> float:
        state = 0
        seen = 0
        total = 0.0
        for action in rng.integers(5, size=3000):
            before = state
            state = min(4, tables[action, state].searchsorted(rng.random()))
            offsets = rng.uniform(-1, 1, 5) + 0.75 * rng.standard_normal(5)
            [chances] = svm.predict_proba([pulses.centres[state] + pulses.half_widths[state] * offsets])
            seen_before = seen
            seen = chances.argmax() if chances.max() >= 0.75 else None
            if seen_before is not None and seen is not None:
                total += rewards[seen_before, seen]
            if before == state == 4:  # the mission has failed
                state = 0
        return 3000

    return one_round


ROWS = [
    Row(
        f"Mode-decision steps, {title}",
        "steps",
        ours,
        [Side("scikit-learn each step", scikit_learn_loop, target=target)],
    )
    for title, ours, target in (
        ("single", Side("jamlab", single), 10),
        ("vectorised over 256", Side("jamlab", vectorised, (256,)), 50),
    )
]
