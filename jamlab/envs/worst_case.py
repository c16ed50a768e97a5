"""The scores of an evaluator that knows a policy's worst opponent, and those of a policy that draws its actions."""

from jamlab.envs.evaluator import Evaluator
from jamlab.envs.policy import Policy

WORST_CASE_SCORES = ("worst_case_return", "exploitability")


def sampled_scores(evaluator: Evaluator, policy: Policy) -> dict[str, float]:
    """An opponent can foresee a likeliest action, but not a draw, so the worst case is among them."""
    scores = evaluator.score(policy, greedy=False) if policy.stochastic else {}
    return {f"sampled_{name}": scores[name] for name in ("return", *WORST_CASE_SCORES) if name in scores}
