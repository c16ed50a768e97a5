"""Prioritized replay whose exponent may change at any draw: equations 17 and 18 of the SAC-ADPER paper.

With a fixed exponent it is the proportional variant of Schaul and others (2016). The buffer is a ring of slots, and
`priorities.py` draws them. What a slot holds depends on who uses the buffer: a row of numbers for jamlab's SAC and
double DQN, or a step of an episode in an `EpisodeStore` for RLlib's algorithms.
"""

import copy
import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils import force_list, metrics
from ray.rllib.utils.replay_buffers import PrioritizedEpisodeReplayBuffer

from jamlab.algorithms.deep.priorities import Priorities, mean_sizes
from jamlab.algorithms.deep.settings import SACADPERSettings
from jamlab.algorithms.schedules import Schedule
from jamlab.errors import InputError

PRIORITY_FLOOR = 1e-6  # the paper's ε
_COUNTS = ("added", "greatest_priority", "fixed_exponent", "priority_updates", "sampled_timesteps")  # in a checkpoint
_ones = functools.cache(np.ones)  # a copy is quicker than a new array


class EpisodeStore:
    """Keeps an episode for as long as a slot refers to one of its steps."""

    def __init__(self) -> None:
        self.episodes: dict[str, SingleAgentEpisode] = {}
        self.steps: dict[int, tuple[str, int]] = {}  # by slot: the episode's id, and the step in it

    def add(self, chunk: SingleAgentEpisode, slots: Iterable[int]) -> None:
        """Give each step of an episode, or of its next chunk, a slot. Slots are reused oldest first."""
        if chunk.id_ in self.episodes:
            self.episodes[chunk.id_].concat_episode(copy.deepcopy(chunk))
        else:
            self.episodes[chunk.id_] = copy.deepcopy(chunk)
        first_step = len(self.episodes[chunk.id_]) - len(chunk)
        for step, slot in enumerate(slots, first_step):
            if slot in self.steps:
                old_id, old_step = self.steps[slot]
                if old_step == len(self.episodes[old_id]) - 1:
                    del self.episodes[old_id]
            self.steps[slot] = chunk.id_, step

    def transition(
        self, slot: int, n_step: int, gamma: float, weight: float, include_infos: bool, include_outputs: bool
    ) -> SingleAgentEpisode:
        """A slot's step and those after it, up to `n_step` or the episode's end, as an episode of one step."""
        episode_id, first = self.steps[slot]
        episode = self.episodes[episode_id]
        last = min(first + n_step, len(episode))
        outputs: dict[str, Any] = {}
        if include_outputs:
            outputs = {name: [episode.get_extra_model_outputs(name, first)] for name in episode.extra_model_outputs}
        rewards = episode.get_rewards(slice(first, last))
        discounted = sum(reward * gamma**delay for delay, reward in enumerate(rewards))
        return SingleAgentEpisode(
            observations=[episode.get_observations(first), episode.get_observations(last)],
            observation_space=episode.observation_space,
            infos=[episode.get_infos(first), episode.get_infos(last)] if include_infos else None,
            actions=[episode.get_actions(first)],
            action_space=episode.action_space,
            rewards=[discounted],
            terminated=last == len(episode) and episode.is_terminated,
            truncated=last == len(episode) and episode.is_truncated,
            extra_model_outputs=outputs | {"weights": [weight], "n_step": [last - first]},
            len_lookback_buffer=0,
            t_started=first,
        )

    def get_state(self) -> dict[str, Any]:
        """A copy of the episodes and of the slots' steps."""
        episodes = [episode.get_state() for episode in self.episodes.values()]
        return copy.deepcopy({"episodes": episodes, "steps": list(self.steps.items())})

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore what `get_state` gave."""
        episodes = map(SingleAgentEpisode.from_state, copy.deepcopy(state["episodes"]))
        self.episodes = {episode.id_: episode for episode in episodes}
        self.steps = dict(state["steps"])


class _AnswersToParentsName(type(PrioritizedEpisodeReplayBuffer)):  # type: ignore[misc]
    """RLlib takes a buffer's `type` for text: SAC compares it with four names, and every algorithm searches it."""

    def __eq__(cls, other: object) -> bool:
        if isinstance(other, str):
            return other == PrioritizedEpisodeReplayBuffer.__name__
        return cls is other

    def __contains__(cls, text: str) -> bool:
        return text in PrioritizedEpisodeReplayBuffer.__name__

    __hash__ = type.__hash__


class ADPERBuffer(PrioritizedEpisodeReplayBuffer, metaclass=_AnswersToParentsName):
    """A ring of transitions, each drawn with probability ∝ priority ** `priority_exponent` at its current value.

    Override `priority` for another rule. `add` and `sample` speak RLlib's episodes, so the class can be the `type`
    in the `replay_buffer_config` of RLlib's DQN and SAC. jamlab's own use `add_rows` and `sample_rows`.

    Args:
        capacity: How many transitions it holds.
        alpha: The priority exponent over the calls of `update_priorities`: a schedule, or a number where its
            decay starts. Setting `priority_exponent` takes the schedule's place.
        seed: Seeds the draws. By default it is drawn from NumPy's global generator, which RLlib seeds.
        **kwargs: Those of `PrioritizedEpisodeReplayBuffer`.
    """

    def __init__(
        self, capacity: int = 100_000, *, alpha: float | Mapping | Schedule = 0.6, seed: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(capacity=1, **kwargs)  # its trees of Python floats stay unused
        self.capacity = int(capacity)
        self.priorities = Priorities(self.capacity)
        self.schedule = SACADPERSettings.parse({"priority_exponent": alpha}, "alpha").priority_exponent
        if seed is None:
            seed = np.random.randint(2**31)  # noqa: NPY002
        self.rng = np.random.default_rng(seed)
        self.rows = np.zeros((0, 0), np.float32)  # the first `add_rows` shows their width
        self.store = EpisodeStore()
        self.last_slots = np.zeros(0, np.int64)
        self.added = 0
        self.greatest_priority = 1.0
        self.priority_updates = 0
        self.fixed_exponent: float | None = None

    @property
    def priority_exponent(self) -> float:
        """The exponent of the next draw."""
        if self.fixed_exponent is not None:
            return self.fixed_exponent
        return self.schedule.at(self.priority_updates)

    @priority_exponent.setter
    def priority_exponent(self, value: float) -> None:
        self.fixed_exponent = value

    def priority(self, td_errors: NDArray[np.float32]) -> NDArray[np.floating]:
        """The new priorities of the last sample, whose slots are `last_slots`.

        Args:
            td_errors: The size of each transition's TD error. `priorities.values[last_slots]` has the old priorities.
        """
        return td_errors + PRIORITY_FLOOR

    def update_priorities(self, priorities: NDArray[np.floating], module_id: Any = None) -> None:
        """Give the last sample its TD errors."""
        sizes = np.abs(priorities, dtype=np.float32)
        new_priorities = np.asarray(self.priority(sizes), np.float32)
        greatest = math.nan
        if new_priorities.shape == self.last_slots.shape:
            greatest = self.priorities.set(self.last_slots, new_priorities)
        self._count_priority_update(greatest)

    def take_td_errors(self, td_errors: NDArray[np.floating]) -> None:
        """The same from a row of TD errors for each critic."""
        if type(self) is ADPERBuffer:  # the shipped rule, without NumPy's overhead
            greatest = self.priorities.set_from_td_errors(self.last_slots, td_errors, PRIORITY_FLOOR)
            self._count_priority_update(greatest)
        else:
            self.update_priorities(mean_sizes(td_errors, 0.0))

    def _count_priority_update(self, greatest: float) -> None:
        """`greatest` is that of the new priorities, or NaN if they were refused."""
        if math.isnan(greatest):
            raise ValueError(f"expected {len(self.last_slots)} priorities, none of them NaN or negative")
        self.greatest_priority = max(self.greatest_priority, greatest)
        self.priority_updates += 1

    def add_rows(self, rows: NDArray[np.float32]) -> None:
        """Store transitions as rows of numbers. They replace the oldest, and get the greatest priority so far."""
        if not self.added:
            self.rows = np.zeros((self.capacity, rows.shape[1]), np.float32)
        first = self._claim(len(rows), self.greatest_priority)
        if first + len(rows) <= self.capacity:
            self.rows[first : first + len(rows)] = rows
        else:  # of repeated slots, the last counts
            self.rows[np.arange(first, first + len(rows)) % self.capacity] = rows

    def sample_rows(self, count: int, importance_exponent: float) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
        """Rows and their importance weights, scaled so that the batch's greatest is 1.

        Args:
            count: How many.
            importance_exponent: β. 1 corrects fully; the paper's prose says the opposite of its equation.
        """
        weights = self._draw(count, importance_exponent)
        return self.rows.take(self.last_slots, axis=0), weights

    def add(self, episodes: SingleAgentEpisode | list[SingleAgentEpisode], weight: float | None = None) -> None:
        """Store the steps of episodes or their chunks, with the priority `weight`, or else the greatest so far."""
        priority = self.greatest_priority if weight is None else weight
        for chunk in force_list(episodes):
            if not len(chunk):
                continue
            new_episodes = 0 if chunk.id_ in self.store.episodes else 1
            steps_before = len(self)
            episodes_before = self.get_num_episodes()
            first = self._claim(len(chunk), priority)
            self.store.add(chunk, [slot % self.capacity for slot in range(first, first + len(chunk))])
            self._count(metrics.NUM_EPISODES_ADDED, new_episodes)
            self._count(metrics.NUM_EPISODES_EVICTED, episodes_before + new_episodes - self.get_num_episodes())
            self._count(metrics.NUM_ENV_STEPS_ADDED, len(chunk))
            self._count(metrics.NUM_ENV_STEPS_EVICTED, steps_before + len(chunk) - len(self))
        self._level(metrics.NUM_EPISODES_STORED, self.get_num_episodes())
        self._level(metrics.NUM_ENV_STEPS_STORED, len(self))

    def sample(
        self,
        num_items: int | None = None,
        *,
        batch_size_B: int | None = None,
        batch_length_T: int | None = None,
        n_step: int | tuple[int, int] | None = None,
        beta: float | None = 0.0,
        gamma: float = 0.99,
        include_infos: bool = False,
        include_extra_model_outputs: bool = False,
        to_numpy: bool = False,
        **kwargs: Any,
    ) -> list[SingleAgentEpisode]:
        """Transitions as episodes of one step. The arguments are those of the parent's method."""
        if (batch_length_T or 0) > 1:
            raise InputError("ADPERBuffer gives single transitions, not the sequences that a module with memory needs")
        weights = self._draw(num_items or batch_size_B or self.batch_size_B, beta or 0.0)
        if isinstance(n_step, tuple | list):  # a range to draw from
            lengths = self.rng.integers(*n_step, len(weights)).tolist()
        else:
            lengths = [n_step or 1] * len(weights)
        sample = [
            self.store.transition(slot, length, gamma, weight, include_infos, include_extra_model_outputs)
            for slot, length, weight in zip(self.last_slots.tolist(), lengths, weights, strict=True)
        ]
        self._log_sample(sample)
        if to_numpy:
            return [transition.to_numpy() for transition in sample]
        return sample

    def _log_sample(self, sample: list[SingleAgentEpisode]) -> None:
        lengths = [transition.get_extra_model_outputs("n_step", 0) for transition in sample]
        distinct = {self.store.steps[slot] for slot in self.last_slots.tolist()}
        self._count(metrics.NUM_ENV_STEPS_SAMPLED, len(sample))
        self._count(metrics.NUM_ENV_STEPS_PER_SAMPLE, len(distinct))
        self._level(metrics.NUM_EPISODES_PER_SAMPLE, len({episode for episode, _ in distinct}))
        self._level(metrics.ENV_STEP_UTILIZATION, len(distinct) / len(sample))
        self._level(metrics.ACTUAL_N_STEP, np.mean(lengths))
        self._level("priority_exponent", self.priority_exponent)

    def _claim(self, count: int, priority: float) -> int:
        """The first of the next slots of the ring."""
        first = self.added % self.capacity
        self.priorities.fill(first, count, priority)
        self.added += count
        return first

    def _draw(self, count: int, importance_exponent: float) -> NDArray[np.float64]:
        """Draw `last_slots`, and return their importance weights."""
        if not self.added:
            raise ValueError("the buffer is empty")
        exponent = self.priority_exponent
        self.last_slots = self.priorities.draw(count, exponent, self.rng)
        self.sampled_timesteps += count
        weight_exponent = exponent * importance_exponent
        if weight_exponent == 0:
            return _ones(count).copy()
        priorities = self.priorities.values.take(self.last_slots)
        return (priorities.min() / priorities) ** weight_exponent

    def _count(self, name: str, count: int) -> None:
        self.metrics.log_value(name, count, reduce="sum")
        self.metrics.log_value(f"{name}_lifetime", count, reduce="lifetime_sum")

    def _level(self, name: str, value: float | np.floating) -> None:
        self.metrics.log_value(name, value, reduce="mean", window=1)

    def get_num_episodes(self, module_id: Any = None) -> int:
        return len(self.store.episodes)

    def get_num_timesteps(self, module_id: Any = None) -> int:
        return len(self.priorities)

    def get_added_timesteps(self, module_id: Any = None) -> int:
        return self.added

    def get_state(self) -> dict[str, Any]:
        return {
            "rows": self.rows[: len(self.priorities)].copy(),
            "store": self.store.get_state(),
            "priorities": self.priorities.get_state(),
            "rng": self.rng.bit_generator.state,
            "counts": {name: getattr(self, name) for name in _COUNTS},
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.rows = np.zeros((self.capacity, state["rows"].shape[1]), np.float32)
        self.rows[: len(state["rows"])] = state["rows"]
        self.store.set_state(state.get("store") or EpisodeStore().get_state())
        self.priorities = Priorities(self.capacity)
        for name, array in state["priorities"].items():
            getattr(self.priorities, name)[: len(array)] = array
        self.rng.bit_generator.state = state["rng"]
        for name, value in state["counts"].items():
            setattr(self, name, value)
