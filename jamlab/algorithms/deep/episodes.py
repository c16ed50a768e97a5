"""RLlib's episode objects and callbacks, for an env runner that otherwise trades in arrays."""

from typing import Any

from ray.rllib.callbacks.utils import make_callback
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils import force_list


class EpisodeCallbacks:
    """Builds episodes step by step and calls the config's callbacks. Observations and actions are the network's.

    Args:
        runner: The env runner that the callbacks are given.
    """

    def __init__(self, runner: Any) -> None:
        self.runner = runner
        self.objects = [make() for make in force_list(runner.config.callbacks_class)]
        self.ended: list[SingleAgentEpisode] = []

    def call(self, name: str, **arguments: Any) -> None:
        """Call every callback of this name."""
        arguments |= {"env_runner": self.runner, "metrics_logger": self.runner.metrics}
        functions = getattr(self.runner.config, f"callbacks_{name}")
        make_callback(name, self.objects, functions, kwargs=arguments)

    def start(self, env_index: int, observation: Any, info: dict[str, Any]) -> SingleAgentEpisode:
        """A new episode."""
        episode = SingleAgentEpisode()
        self._call_with("on_episode_created", episode, env_index)
        episode.add_env_reset(observation, info)
        self._call_with("on_episode_start", episode, env_index)
        return episode

    def step(self, episode: SingleAgentEpisode, env_index: int, action: Any, outcome: tuple[Any, ...]) -> None:
        """Add what the environment's `step` returned."""
        observation, reward, terminated, truncated, info = outcome
        episode.add_env_step(observation, action, reward, info, terminated=terminated, truncated=truncated)
        self._call_with("on_episode_step", episode, env_index)
        if episode.is_done:
            self._call_with("on_episode_end", episode, env_index, prev_episode_chunks=[])
            self.ended.append(episode)

    def end_sample(self) -> list[SingleAgentEpisode]:
        """The episodes that ended since the last call."""
        ended = self.ended
        self.ended = []
        self.call("on_sample_end", samples=ended)
        return ended

    def _call_with(self, name: str, episode: SingleAgentEpisode, env_index: int, **arguments: Any) -> None:
        runner = self.runner
        self.call(name, episode=episode, env=runner.env, env_index=env_index, rl_module=runner.module, **arguments)
