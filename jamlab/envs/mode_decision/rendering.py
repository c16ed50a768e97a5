"""One mission as a picture: the radar's state and the agent's view of it, the actions, and the return."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from numpy.typing import NDArray

from jamlab.envs.mode_decision.briefing import Briefing
from jamlab.envs.mode_decision.qmdp import QMDPPolicy
from jamlab.envs.policy import Policy
from jamlab.envs.rollout import run_episodes
from jamlab.files import write_atomically
from jamlab.pages.figures import COLOURS, new_figure, plain_label, png_bytes


class Mission(NamedTuple):
    """One entry per step. The view is a belief, or the recognised state as a row of zeros and a one."""

    states: NDArray[np.int64]
    views: NDArray[np.float64]
    actions: NDArray[np.int64]
    rewards: NDArray[np.float64]
    last_state: int
    succeeded: bool
    view_name: str


class _Recorder(VectorWrapper):
    """Notes each step of a vector environment of one mission."""

    def __init__(self, envs: VectorEnv, policy: Policy, filtered: bool, state_count: int) -> None:
        super().__init__(envs)
        self._policy = policy
        self._filtered = filtered
        self._state_count = state_count
        self.states: list[int] = []
        self.views: list[NDArray[Any]] = []
        self.actions: list[int] = []
        self.rewards: list[float] = []

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self._observations, self.info = self.env.reset(**arguments)
        return self._observations, self.info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self.states.append(self.info["state"][0])
        self.views.append(self._view())
        self.actions.append(actions[0])
        self._observations, rewards, terminated, truncated, self.info = self.env.step(actions)
        self.rewards.append(self.info["true_reward"][0])
        return self._observations, rewards, terminated, truncated, self.info

    def _view(self) -> NDArray[Any]:
        if isinstance(self._policy, QMDPPolicy):
            return self._policy.filter.beliefs[0].copy()
        if self._filtered:
            return self._observations[0]
        return np.arange(self._state_count) == self.info["recognised"]


def record_mission(envs: VectorEnv, policy: Policy, filtered: bool, state_count: int, seed: int) -> Mission:
    """Fly one mission in `envs`, a vector environment of one. `filtered` says that it shows beliefs."""
    recorder = _Recorder(envs, policy, filtered, state_count)
    run_episodes(recorder, policy, seed)
    has_belief = filtered or isinstance(policy, QMDPPolicy)
    return Mission(
        states=np.array(recorder.states),
        views=np.array(recorder.views),
        actions=np.array(recorder.actions),
        rewards=np.array(recorder.rewards),
        last_state=recorder.info["state"][0],
        succeeded=recorder.info["is_success"][0],
        view_name="belief" if has_belief else "recognised state",
    )


def render_mission(mission: Mission, briefing: Briefing, best_actions: NDArray[np.int64], path: Path) -> None:
    """Write the three panels to `path` as a PNG. `best_actions` has one for each true state."""
    rows = max(len(briefing.states), len(briefing.actions))
    figure, (states, actions, returns) = new_figure(3, 1, width=9, height=max(6.0, 0.5 * rows))
    steps = np.arange(len(mission.states) + 1)

    states.imshow(mission.views.T, origin="lower", aspect="auto", cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    states.step(steps, [*mission.states, mission.last_state], where="mid", color=COLOURS[1], linewidth=1.3)
    states.set_title(f"true state (line) and {mission.view_name} (shade)", loc="left", fontsize=10)
    states.grid(False)

    is_best = mission.actions == best_actions[mission.states]
    actions.plot(np.flatnonzero(is_best), mission.actions[is_best], "o", markersize=3.5)
    actions.plot(np.flatnonzero(~is_best), mission.actions[~is_best], "x", markersize=5)
    actions.set_title("action: the best for the true state (dot) or another (cross)", loc="left", fontsize=10)
    for axes, names in ((states, briefing.states), (actions, briefing.actions)):
        axes.set_yticks(range(len(names)), map(plain_label, names))
        axes.set_ylim(-0.5, len(names) - 0.5)

    returns.plot(steps, np.append(0, mission.rewards.cumsum()))
    ending = "survived" if mission.succeeded else "failed"
    returns.set_title(f"true return: {mission.rewards.sum():.2f}, {ending}", loc="left", fontsize=10)
    returns.set_xlabel("step")
    for axes in (states, actions, returns):
        axes.set_xlim(-0.5, steps[-1] + 0.5)
    write_atomically(path, png_bytes(figure))
