"""An RLModule with its connectors as a saved policy: it acts by the very steps that RLlib's env runner takes.

Each step is added to one of RLlib's episodes. The env-to-module connectors make the module's batch from the episodes,
and the module-to-env connectors make actions from its output.
"""

import dataclasses
import pickle
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
import tree
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import NDArray
from ray import cloudpickle
from ray.rllib.core import Columns
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from jamlab.algorithms.spaces.policy import PickledPolicy, stored_codec
from jamlab.algorithms.stock.view import View
from jamlab.envs.global_random import own_global_random
from jamlab.envs.policy import stack_observations
from jamlab.errors import InputError


class ConnectorPolicy(PickledPolicy):
    """It may have memory: call `begin()` before each episode.

    Args:
        view: What the module is shown, with the codec of the trained policy.
        stochastic: Whether the module gives a distribution.
        parts: The pickled module, env-to-module pipeline and module-to-env pipeline.
    """

    kind = "connectors"
    reads_rewards = True

    def __init__(self, view: View, stochastic: bool, parts: bytes) -> None:
        super().__init__(view.codec, stochastic)
        self.view = view
        self.parts = parts
        self.memoryless = False
        self.begin()

    def begin(self, episodes: int = 1) -> None:
        """Also puts the connectors back as training left them."""
        super().begin()
        self.module, self._to_module, self._to_env = pickle.loads(self.parts)
        self.module.eval()
        for connector in self._to_module.connectors:
            if hasattr(connector, "_update_stats"):
                connector._update_stats = False
        self._episodes: list[SingleAgentEpisode] = []
        self._shared: dict[str, Any] = {}
        self._rewards: Any = None

    def rewarded(self, rewards: Sequence[float]) -> None:
        self._rewards = rewards

    def respond(
        self,
        observations: Any,
        infos: Sequence[dict[str, Any]] | None,
        rng: np.random.Generator | None = None,
        greedy: bool = True,
    ) -> NDArray[Any]:
        codec = self.codec
        inputs = codec.with_past(codec.encode(observations), self._past)
        allowed = codec.allowed(observations, infos)
        space = self.view.observations
        if self.view.raw:
            shown = list(iterate(batch_space(space), observations))
        else:
            rows = inputs if allowed is None else np.concatenate([inputs, allowed], axis=1, dtype=np.float32)
            shown = list(rows.reshape(len(rows), *(space.shape or ())))
        self._record(shown, infos or [{}] * len(shown))
        if greedy or rng is None:
            actions = self._forward(explore=False)
        else:
            with own_global_random(int(rng.integers(2**31))):
                actions = self._forward(explore=True)
        self._past = codec.remember(inputs, actions)
        return codec.decode(actions)

    def _record(self, observations: list[Any], infos: Sequence[dict[str, Any]]) -> None:
        """Start the episodes with these observations, or add the step that led to them."""
        if not self._episodes:
            for observation, info in zip(observations, infos, strict=True):
                episode = SingleAgentEpisode(observation_space=self.view.observations, action_space=self.view.actions)
                episode.add_env_reset(observation, info)
                self._episodes.append(episode)
            return
        # A reward that was not given is NaN, which shows in the module's inputs if a connector passes it on.
        rewards = [np.nan] * len(observations) if self._rewards is None else self._rewards
        self._rewards = None
        for index, episode in enumerate(self._episodes):
            others = {name: values[index] for name, values in self._output.items()}
            action = others.pop(Columns.ACTIONS)
            episode.add_env_step(observations[index], action, rewards[index], infos[index], extra_model_outputs=others)

    def _forward(self, explore: bool) -> NDArray[Any]:
        common = {"rl_module": self.module, "episodes": self._episodes, "shared_data": self._shared}
        with torch.no_grad():
            batch = self._to_module(batch={}, explore=False, **common)
            if any(torch.is_tensor(leaf) and leaf.isnan().any() for leaf in tree.flatten(batch)):
                raise InputError(
                    "the policy's input holds NaN. If it reads rewards, call policy.rewarded([reward]) after each step"
                )
            output = self.module.forward_inference(batch)
            self._output = self._to_env(batch=output, explore=explore, **common)
        return np.asarray(self._output.pop(Columns.ACTIONS_FOR_ENV, self._output[Columns.ACTIONS]))

    def _as_batch(self, observation: Any) -> Any:
        return stack_observations(self.view.observations, [observation]) if self.view.raw else observation

    def pickles(self) -> dict[str, bytes]:
        fields = {field.name: getattr(self.view, field.name) for field in dataclasses.fields(View)}
        fields["codec"] = None  # it is stored as JSON
        return {"parts": self.parts, "view": cloudpickle.dumps(fields)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> Self:
        fields = cls.unpickled(arrays, "view")
        fields["codec"] = stored_codec(arrays)
        return cls(View(**fields), bool(arrays["stochastic"]), arrays["parts"].tobytes())
