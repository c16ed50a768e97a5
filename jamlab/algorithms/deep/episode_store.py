"""The steps of RLlib's episodes, by slot of a replay buffer."""

import copy
from collections.abc import Iterable
from typing import Any

from ray.rllib.env.single_agent_episode import SingleAgentEpisode


class EpisodeStore:
    """Keeps an episode for as long as a slot refers to one of its steps."""

    def __init__(self) -> None:
        self.episodes: dict[str, SingleAgentEpisode] = {}
        self.steps: dict[int, tuple[str, int]] = {}  # by slot: the episode's id, and the step in it

    def add(self, chunk: SingleAgentEpisode, slots: Iterable[int]) -> None:
        """Give each step of an episode, or of its next chunk, a slot. Slots are reused oldest first."""
        if (episode := self.episodes.get(chunk.id_)) is None:
            episode = self.episodes[chunk.id_] = copy.deepcopy(chunk)
        else:
            episode.concat_episode(copy.deepcopy(chunk))
        for step, slot in enumerate(slots, len(episode) - len(chunk)):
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
        names = episode.extra_model_outputs if include_outputs else ()
        outputs: dict[str, Any] = {name: [episode.get_extra_model_outputs(name, first)] for name in names}
        return SingleAgentEpisode(
            observations=[episode.get_observations(first), episode.get_observations(last)],
            observation_space=episode.observation_space,
            infos=[episode.get_infos(first), episode.get_infos(last)] if include_infos else None,
            actions=[episode.get_actions(first)],
            action_space=episode.action_space,
            rewards=[sum(each * gamma**delay for delay, each in enumerate(episode.get_rewards(slice(first, last))))],
            terminated=last == len(episode) and episode.is_terminated,
            truncated=last == len(episode) and episode.is_truncated,
            extra_model_outputs=outputs | {"weights": [weight], "n_step": [last - first]},
            len_lookback_buffer=0,
            t_started=first,
        )

    def get_state(self) -> dict[str, Any]:
        episodes = [episode.get_state() for episode in self.episodes.values()]
        return copy.deepcopy({"episodes": episodes, "steps": list(self.steps.items())})

    def set_state(self, state: dict[str, Any]) -> None:
        episodes = map(SingleAgentEpisode.from_state, copy.deepcopy(state["episodes"]))
        self.episodes, self.steps = {episode.id_: episode for episode in episodes}, dict(state["steps"])
