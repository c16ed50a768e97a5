"""Why SAC with the paper's settings stays below its published return: the actor against its own critics."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jamlab.envs import make_evaluator
from jamlab.envs.policy import Policy
from jamlab.experiments.spec.sections import split_id
from jamlab.experiments.statistics import iqm
from jamlab.experiments.store.groups import Group
from jamlab.reproduction.claims import Claim, Findings, bootstrap


class _GreedyOnCritics(Policy):
    """Takes the action that the lesser of a SAC's two critics values most."""

    def __init__(self, state: dict[str, Any], hidden: list[int], features: int, actions: int) -> None:
        from jamlab.algorithms.deep.migration import split_stacked_weights
        from jamlab.algorithms.deep.networks import DenseStack

        [module] = state["learner_group"]["learner"]["rl_module"].values()
        self.critics = DenseStack([features, *hidden, actions], count=2).requires_grad_(False)
        self.critics.weights.numpy()[:] = split_stacked_weights(module)["critics.weights"]

    def probabilities(self, observations: Any, greedy: bool = True) -> NDArray[np.floating]:
        values = self.critics(self.critics.weights.new_tensor(observations)).amin(0).numpy()
        return np.eye(values.shape[1])[values.argmax(axis=1)]


def actor_study(findings: Findings, groups: Mapping[float, Group]) -> None:
    """Add the study of SAC-ADPER's runs, which are given by noise level."""
    section = findings.section("The actor against its own critics", "The runs of SAC-ADPER above.")
    section.paragraph(
        "The paper's target entropy is below 0, so the temperature only falls. An actor that has become certain gets "
        "almost no gradient, whatever its critics learn later. A uniform choice among five actions has 1.61 nats."
    )
    rows = []
    for noise, group in groups.items():
        by_critics, entropies = zip(*map(_measure, group.folders), strict=True)
        lead = bootstrap(lambda ours, theirs: iqm(ours) - iqm(theirs), by_critics, group.returns, paired=True)
        section.claim(Claim.above(f"Return of the critics less the actor's, at noise {noise:g}", None, lead))
        rows.append([noise, *(bootstrap(iqm, each) for each in (group.returns, by_critics, entropies))])
    section.table(["Noise", "Actor's return", "Acting greedily on its critics", "Its final entropy"], rows)


def _measure(folder: Any) -> tuple[float, float]:
    spec, curve = folder.spec(), folder.record()["curve"]
    evaluator: Any = make_evaluator(*split_id(spec.env, "env"))
    sizes = len(evaluator.scenario.pulses), len(evaluator.scenario.actions)
    policy = _GreedyOnCritics(folder.state()["trainee"], spec.algorithm["hidden"], *sizes)
    return evaluator.score(policy)["return"], curve[-1]["entropy"]
