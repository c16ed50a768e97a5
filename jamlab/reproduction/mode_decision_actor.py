"""Why SAC with the paper's settings stays below its published return: the actor against its own critics.

The critics are read from each run's last checkpoint and made into a policy, which is scored exactly beside the actor.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jamlab.envs.mode_decision.evaluator import ModeDecisionEvaluator
from jamlab.envs.policy import Policy
from jamlab.experiments.spec.sections import split_id
from jamlab.experiments.statistics import iqm
from jamlab.experiments.store.groups import Group
from jamlab.experiments.store.trial_folder import TrialFolder
from jamlab.reproduction.claims import Claim, Findings, bootstrap, paired_lead


class _GreedyOnCritics(Policy):
    """Takes the action that the lesser of a SAC's two critics values most."""

    def __init__(self, state: dict[str, Any], hidden: list[int], features: int, actions: int) -> None:
        from jamlab.algorithms.deep.migration import split_stacked_weights
        from jamlab.algorithms.deep.networks import DenseStack

        [module] = state["learner_group"]["learner"]["rl_module"].values()
        self.critics = DenseStack([features, *hidden, actions], count=2).requires_grad_(False)
        self.critics.weights.numpy()[:] = split_stacked_weights(module)["critics.weights"]

    def probabilities(self, observations: Any, greedy: bool = True) -> NDArray[np.floating]:
        inputs = self.critics.weights.new_tensor(observations)
        values = self.critics(inputs).amin(0).numpy()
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
        by_critics = [_return_of_critics(folder) for folder in group.folders]
        entropies = [folder.record()["curve"][-1]["entropy"] for folder in group.folders]
        lead = paired_lead(by_critics, group.returns)
        section.claim(Claim.above(f"Return of the critics less the actor's, at noise {noise:g}", None, lead))
        rows.append([noise, bootstrap(iqm, group.returns), bootstrap(iqm, by_critics), bootstrap(iqm, entropies)])
    section.table(["Noise", "Actor's return", "Acting greedily on its critics", "Its final entropy"], rows)


def _return_of_critics(folder: TrialFolder) -> float:
    spec = folder.spec()
    state = folder.state()
    assert state
    evaluator = ModeDecisionEvaluator(*split_id(spec.env, "env"))
    features = len(evaluator.scenario.pulses)
    actions = len(evaluator.scenario.actions)
    policy = _GreedyOnCritics(state["trainee"], spec.algorithm["hidden"], features, actions)
    return evaluator.score(policy)["return"]
