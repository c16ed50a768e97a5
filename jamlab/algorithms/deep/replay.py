"""Alpha-decay prioritized replay: equations 17 and 18 of the SAC-ADPER paper."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils import force_list
from ray.rllib.utils.replay_buffers import PrioritizedEpisodeReplayBuffer

from jamlab.algorithms.deep.priorities import Priorities

# A transition is one row: the observation, the next observation, then these.
ACTION, REWARD, CONTINUES = -3, -2, -1
PRIORITY_FLOOR = 1e-6  # the paper's ε


class ADPERBuffer(PrioritizedEpisodeReplayBuffer):
    """A ring of transitions, each drawn with probability ∝ priority ** `priority_exponent` at its current value.

    `add_rows` and `sample_rows` are the fast path. `add` and `sample` speak RLlib's one-step episodes.
    """

    def __init__(self, capacity: int = 100_000, *, alpha: float = 0.6, seed: Any = None, **kwargs: Any) -> None:
        super().__init__(capacity=1, alpha=alpha, **kwargs)  # its trees of Python floats stay unused
        self.capacity, self.priority_exponent = capacity, alpha
        self.rng = np.random.default_rng(seed)
        self.rows = np.zeros((0, 0), np.float32)
        self.priorities = Priorities(capacity)
        self.last_slots = np.zeros(0, np.int64)
        self._added, self._greatest_priority = 0, 1.0

    def add_rows(self, rows: NDArray[np.float32]) -> None:
        """New transitions replace the oldest, and get the greatest priority seen so far."""
        if not self._added:
            self.rows = np.zeros((self.capacity, rows.shape[1]), np.float32)
        slots = np.arange(self._added, self._added + len(rows)) % self.capacity
        self.rows[slots[-self.capacity :]] = rows[-self.capacity :]
        self.priorities.set(slots, np.full(len(rows), self._greatest_priority, np.float32))
        self._added += len(rows)

    def sample_rows(self, count: int, importance_exponent: float) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
        """Transitions and their importance weights, scaled so that the batch's greatest is 1.

        An `importance_exponent` of 1 corrects fully; the paper's prose says the opposite of its equation.
        """
        if not self._added:
            raise ValueError("the buffer is empty")
        self.last_slots = self.priorities.draw(count, self.priority_exponent, self.rng)
        priorities = self.priorities.values.take(self.last_slots)
        weights = (priorities.min() / priorities) ** (self.priority_exponent * importance_exponent)
        return self.rows.take(self.last_slots, axis=0), weights

    def update_priorities(self, priorities: NDArray[np.floating], module_id: Any = None) -> None:
        """Give the last sample its new priorities: the size of each transition's TD error."""
        priorities = np.abs(priorities, dtype=np.float32) + np.float32(PRIORITY_FLOOR)
        if priorities.shape != self.last_slots.shape or np.isnan(priorities.min()):
            raise ValueError(f"expected {len(self.last_slots)} priorities, none of them NaN")
        self._greatest_priority = max(self._greatest_priority, self.priorities.set(self.last_slots, priorities))

    def add(self, episodes: SingleAgentEpisode | list[SingleAgentEpisode], weight: None = None) -> None:
        for episode in filter(len, force_list(episodes)):
            observations = np.reshape(episode.get_observations(), (len(episode) + 1, -1))
            continues = np.append(np.ones(len(episode) - 1), not episode.is_terminated)
            columns = [observations[:-1], observations[1:], episode.get_actions(), episode.get_rewards(), continues]
            self.add_rows(np.column_stack(columns).astype(np.float32))

    def sample(
        self, num_items: int | None = None, *, beta: float = 0.0, n_step: int | None = 1, **_: Any
    ) -> list[SingleAgentEpisode]:
        if n_step not in (1, None):
            raise ValueError("this buffer holds one-step transitions; n_step must be 1")
        return [
            SingleAgentEpisode(
                observations=np.split(row[:ACTION], 2),
                actions=[int(row[ACTION])],
                rewards=[float(row[REWARD])],
                terminated=not row[CONTINUES],
                extra_model_outputs={"weights": [weight], "n_step": [1]},
                len_lookback_buffer=0,
            )
            for row, weight in zip(*self.sample_rows(num_items or self.batch_size_B, beta), strict=True)
        ]

    def get_num_timesteps(self, module_id: Any = None) -> int:
        return len(self.priorities)

    def get_added_timesteps(self, module_id: Any = None) -> int:
        return self._added

    def get_state(self) -> dict[str, Any]:
        size = len(self.priorities)
        return {
            "rows": self.rows[:size].copy(),
            "priorities": {
                name: array[: len(array) if name == "starts" else size].copy()
                for name, array in vars(self.priorities).items()
            },
            "rng": self.rng.bit_generator.state,
            "scalars": (self._added, self._greatest_priority, self.priority_exponent),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.rows = np.zeros((self.capacity, state["rows"].shape[1]), np.float32)
        self.rows[: len(state["rows"])] = state["rows"]
        self.priorities = Priorities(self.capacity)
        for name, array in state["priorities"].items():
            getattr(self.priorities, name)[: len(array)] = array
        self.rng.bit_generator.state = state["rng"]
        self._added, self._greatest_priority, self.priority_exponent = state["scalars"]
