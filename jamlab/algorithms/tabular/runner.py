"""The env runner of the tabular algorithms: many environments at once, and transitions as arrays.

It steps an environment's own vector form if the evaluator offers that, and otherwise copies in a `SyncVectorEnv`. Each
copy is inside a `TableEnv`, so that a mask is always found in `info`.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv
from numpy.typing import NDArray
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from jamlab.algorithms.runner import ArrayEnvRunner, sharing_of
from jamlab.algorithms.tabular.acting import Actor, Floats, Indices, MaskedActor, Transitions
from jamlab.algorithms.tabular.indexing import has_relay
from jamlab.envs import evaluator_class
from jamlab.envs.global_random import own_global_random
from jamlab.envs.masks import (
    LATE_MASK,
    MASK_KEY,
    allowed_rows,
    first_info,
    has_mask_method,
    observes_mask,
    with_method_mask,
)
from jamlab.envs.moves import NO_MOTION
from jamlab.envs.rewards import reward_number
from jamlab.envs.shared_simulator import Sharing
from jamlab.envs.wrapper_statistics import freeze_statistics, read_statistics
from jamlab.errors import InputError, RunError
from jamlab.notices import notify


@dataclass
class _Ongoing:
    places: tuple[Indices, Indices]  # rows and contexts
    returns: Floats
    lengths: Indices
    restarting: NDArray[np.bool_] | None = None  # Gymnasium spends the step after an ending on the restart
    allowed: NDArray[np.bool_] | None = None  # [environment, action], if there is a mask


class TableEnv(gymnasium.Wrapper):
    """Gives each reward as a number, and any mask in `info`, as one array of flags."""

    changes_only = ()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._asks_for_mask = has_mask_method(self.env)
        return observation, self._with_mask(observation, info, terminated=False)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward_number(reward), terminated, truncated, self._with_mask(observation, info, terminated)

    def _with_mask(self, observation: Any, info: dict[str, Any], terminated: bool) -> dict[str, Any]:
        if isinstance(observation, dict) and MASK_KEY in observation:
            info = info | {MASK_KEY: observation[MASK_KEY]}
        elif self._asks_for_mask:
            info = with_method_mask(self.env, info, terminated)
        if MASK_KEY not in info:
            return info
        actions: Any = self.action_space
        return info | {MASK_KEY: allowed_rows([info[MASK_KEY]], actions.n)[0]}


class TableRunner(ArrayEnvRunner):
    """`mask` says where the environment's mask is: "observation", "info" or None. Under `move_rules` it is None."""

    env: Any

    def make_env(self) -> None:
        with own_global_random(0), self.create_env() as env:
            self._has_relay = has_relay(env.observation_space)
            self.mask = "info" if MASK_KEY in first_info(env) else None
            if observes_mask(env.observation_space) and not self._has_relay:
                self.mask = "observation"

        self.env, first = self._make_vector()
        self.first_env = first.unwrapped
        self.move_rules = NO_MOTION
        if self._has_relay:
            if not hasattr(self.first_env, "move_rules"):
                raise InputError("an environment that shows a situation, relay and move class must have `move_rules`")
            self.move_rules = self.first_env.move_rules
            self.mask = None

    def _make_vector(self) -> tuple[VectorEnv, Any]:
        """The environments, and the one whose attributes stand for all: the vector form itself, or the first copy."""
        count = self.settings.parallel_envs
        env_id = self.config.env
        options = evaluator_class(env_id).table_options if isinstance(env_id, str) else None
        if options is not None and not self.mask:
            vector = gymnasium.make_vec(env_id, count, **{**self.config.env_config, **options})
            return vector, vector
        if count > 1 and sharing_of(self.config, self.create_env) is not Sharing.NONE:
            notify("parallel_envs: one is used, since copies of this environment may disturb one another")
            count = 1
        copies = _joined([self.create_env() for _ in range(count)])
        return copies, copies.envs[0]

    def wrapper_statistics(self) -> dict[str, Any]:
        """What the first environment's wrappers have gathered."""
        return read_statistics(self.single_envs()[0])

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        if self.mask and not isinstance(self.env.envs[0], TableEnv):  # an earlier release read no masks
            self.env = _joined(self.env.envs)
            self.ongoing = None

    def sample(self, actor: Actor | MaskedActor, joint_steps: int = 1, **_: Any) -> Transitions:
        """Step every environment `joint_steps` times."""
        if self.ongoing is None:
            observations, info = self.env.reset(seed=self.draw_seed())
            rows, contexts = self.module.shape.indexer.locate(observations)
            self.ongoing = _Ongoing(
                places=(rows, contexts),
                returns=np.zeros(self.env.num_envs),
                lengths=np.zeros(self.env.num_envs, np.int64),
                allowed=self._allowed(info, contexts),
            )
        return Transitions.join([self._step(actor, self.ongoing) for _ in range(joint_steps)])

    def _step(self, actor: Actor | MaskedActor, ongoing: _Ongoing) -> Transitions:
        shape = self.module.shape
        rows, contexts = ongoing.places
        if isinstance(actor, MaskedActor):
            assert ongoing.allowed is not None
            actions = actor.act(rows, ongoing.allowed, self.rng)
        else:
            actions = actor.act(rows, contexts, self.rng)
        observations, rewards, terminated, truncated, info = self.env.step(actions + shape.first_action)
        ongoing.places = shape.indexer.locate(observations)
        next_rows, next_contexts = ongoing.places
        ongoing.allowed = self._allowed(info, next_contexts)
        batch = Transitions(rows, contexts, actions, rewards, next_rows, next_contexts, terminated, ongoing.allowed)

        ongoing.returns += rewards
        ongoing.lengths += 1
        restarted = ongoing.restarting
        if restarted is not None:
            ongoing.returns[restarted] = 0
            ongoing.lengths[restarted] = 0
            batch = batch.part(~restarted)
        ended = terminated | truncated
        count = int(np.count_nonzero(ended))
        ongoing.restarting = ended if count else None
        if count:
            self.record_episodes(count, ongoing.returns[ended].sum(), ongoing.lengths[ended].sum())
        return batch

    def _allowed(self, info: dict[str, Any], contexts: Indices) -> NDArray[np.bool_] | None:
        """Each environment's flags. With a relay there are none: its mask is only checked against the move rules."""
        if MASK_KEY not in info:
            return np.ones((self.env.num_envs, self.module.shape.actions), bool) if self.mask else None
        gave_one = info[f"_{MASK_KEY}"]  # Gymnasium's note of which environments had the key
        allowed = np.where(gave_one[:, None], info[MASK_KEY], True).astype(bool)
        if self.mask:
            return allowed
        if not self._has_relay:
            raise RunError(LATE_MASK)
        cells = len(self.move_rules.cost)
        open_by_rules = self.move_rules.allowed.reshape(-1, cells)[contexts]
        open_by_mask = allowed.reshape(len(allowed), cells, -1).all(axis=2)
        if (open_by_rules & ~open_by_mask).any():
            raise RunError("a table with a relay obeys `move_rules`, and this environment's action mask forbids more")
        return None


class TableEvaluationRunner(SingleAgentEnvRunner):
    """RLlib's own runner, for its evaluation, which here also hands the module each observation's mask."""

    env: Any

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self._env_to_module.append(_AddMask())

    def make_env(self) -> None:
        super().make_env()
        self.env.unwrapped.envs[:] = map(TableEnv, self.env.unwrapped.envs)

    def see_as_trained(self, statistics: dict[str, Any]) -> None:
        """Give the environments' wrappers the statistics of training."""
        for env in self.env.unwrapped.envs:
            freeze_statistics(env, statistics)


class _AddMask(ConnectorV2):
    def __call__(self, *, rl_module: Any, batch: dict[str, Any], episodes: Any, **_: Any) -> dict[str, Any]:
        masks = [episode.get_infos(-1).get(MASK_KEY) for episode in episodes]
        return batch | {MASK_KEY: allowed_rows(masks, rl_module.shape.actions)}


def _joined(envs: list[gymnasium.Env]) -> SyncVectorEnv:
    return SyncVectorEnv([partial(TableEnv, env) for env in envs], copy=False)
