"""The env runner of the tabular algorithms: many environments at once, and transitions as arrays."""

from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from jamlab.algorithms.runner import ArrayEnvRunner
from jamlab.algorithms.spaces.encoded_env import change_observations
from jamlab.algorithms.tabular.acting import Actor, Floats, Indices, Transitions
from jamlab.algorithms.tabular.indexing import has_relay
from jamlab.envs import evaluator_class
from jamlab.envs.moves import NO_MOTION
from jamlab.envs.wrapper_statistics import gathered_statistics, read_statistics
from jamlab.errors import InputError


@dataclass
class _Ongoing:
    places: tuple[Indices, Indices]  # rows and contexts
    returns: Floats
    lengths: Indices
    restarting: NDArray[np.bool_] | None = None  # Gymnasium spends the step after an ending on the restart


class TableRunner(ArrayEnvRunner):
    env: Any

    def make_env(self) -> None:
        count, env_id = self.settings.parallel_envs, self.config.env
        if isinstance(env_id, str) and (options := evaluator_class(env_id).table_options) is not None:
            self.env = gymnasium.make_vec(env_id, count, **{**self.config.env_config, **options})
            first = self.env
        else:
            envs = [self.create_env() for _ in range(count)]
            self.env = gymnasium.vector.SyncVectorEnv([lambda env=env: env for env in envs], copy=False)
            first = envs[0]
        self._fresh_statistics = read_statistics(first)
        self.first_env, self.move_rules = first.unwrapped, NO_MOTION
        if has_relay(self.env.single_observation_space):
            if not hasattr(self.first_env, "move_rules"):
                raise InputError("an environment that shows a situation, relay and move class must have `move_rules`")
            self.move_rules = self.first_env.move_rules

    def wrapper_statistics(self) -> dict[str, Any]:
        """What the first environment's wrappers have gathered, if that changes its observations."""
        gathered = gathered_statistics(getattr(self.env, "envs", [self.env])[0], self._fresh_statistics)
        return gathered if change_observations(self.create_env, gathered) else {}

    def sample(self, actor: Actor, joint_steps: int = 1, **_: Any) -> Transitions:
        """Step every environment `joint_steps` times."""
        if self.ongoing is None:
            places = self.module.shape.indexer.locate(self.env.reset(seed=self.draw_seed())[0])
            self.ongoing = _Ongoing(places, np.zeros(self.env.num_envs), np.zeros(self.env.num_envs, np.int64))
        return Transitions.join([self._step(actor, self.ongoing) for _ in range(joint_steps)])

    def _step(self, actor: Actor, ongoing: _Ongoing) -> Transitions:
        shape, (rows, contexts) = self.module.shape, ongoing.places
        actions = actor.act(rows, contexts, self.rng)
        observations, rewards, terminated, truncated, _ = self.env.step(actions + shape.first_action)
        next_rows, next_contexts = ongoing.places = shape.indexer.locate(observations)
        batch = Transitions(rows, contexts, actions, rewards, next_rows, next_contexts, terminated)
        ongoing.returns += rewards
        ongoing.lengths += 1
        if (restarted := ongoing.restarting) is not None:
            ongoing.returns[restarted], ongoing.lengths[restarted] = 0, 0
            batch = batch.part(~restarted)
        ended = terminated | truncated
        count = int(np.count_nonzero(ended))
        ongoing.restarting = ended if count else None
        if count:
            self.record_episodes(count, ongoing.returns[ended].sum(), ongoing.lengths[ended].sum())
        return batch
