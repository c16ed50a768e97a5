"""Steps of the mode-decision environment, at noise 0.75 with a threshold."""

import warnings

import gymnasium
import numpy as np

import jamlab.envs  # noqa: F401
from benchmarks.harness import Round, Row, Side

ENV, OPTIONS = "jamlab/ModeDecision-v0", {"noise": 0.75, "threshold": 0.75}


def single() -> Round:
    env, actions = gymnasium.make(ENV, **OPTIONS), np.random.default_rng(0).integers(5, size=100_000).tolist()
    env.reset(seed=0)

    def one_round() -> float:
        for action in actions:
            if env.step(action)[2]:
                env.reset()
        return len(actions)

    return one_round


def vectorised(count: int) -> Round:
    envs, actions = gymnasium.make_vec(ENV, count, **OPTIONS), np.random.default_rng(0).integers(5, size=(1000, count))
    envs.reset(seed=0)
    # The call after an episode's end restarts it and is not a step.
    return lambda: sum(count - int(envs.step(row)[2].sum()) for row in actions)


def scikit_learn_loop() -> Round:
    from sklearn.svm import SVC

    from jamlab.envs.mode_decision.pulses import Pulses
    from jamlab.envs.mode_decision.scenario import ModeDecisionOptions

    scenario, rng = ModeDecisionOptions().scenario, np.random.default_rng(0)
    pulses, tables, rewards = Pulses(scenario, 0), scenario.transition_table().cumsum(2), scenario.process_rewards()
    labels = np.repeat(np.arange(5), 700)
    warnings.simplefilter("ignore", FutureWarning)
    clean = pulses.centres[labels] + pulses.half_widths[labels] * pulses.draw_offsets(len(labels), rng)
    svm = SVC(kernel="linear", probability=True).fit(clean, labels)

    def one_round() -> float:
        state, seen, total = 0, 0, 0.0
        for action in rng.integers(5, size=3000):
            before, state = state, min(4, tables[action, state].searchsorted(rng.random()))
            offsets = rng.uniform(-1, 1, 5) + 0.75 * rng.standard_normal(5)
            [chances] = svm.predict_proba([pulses.centres[state] + pulses.half_widths[state] * offsets])
            seen_before, seen = seen, chances.argmax() if chances.max() >= 0.75 else -1
            total += rewards[seen_before, seen] if min(seen_before, seen) >= 0 else 0
            state = 0 if before == state == 4 else state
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
