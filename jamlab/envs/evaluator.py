"""What is known about an environment: its optimum, its baselines, and how a policy is measured on it.

`Evaluator` knows nothing of its environment, and measures by playing episodes (`rollout.py`). An environment's own
subclass replaces that with whatever it can work out exactly. `registry.py` finds the class for an id.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import gymnasium
import numpy as np
from numpy.typing import NDArray

from jamlab.envs.episode_count import LEAST_EPISODES, Usual, play_final, play_quick
from jamlab.envs.factory import make_env, vector_maker
from jamlab.envs.global_random import own_global_random
from jamlab.envs.mixture import shape_of
from jamlab.envs.policy import Policy, RandomPolicy
from jamlab.envs.rollout import Source, play, play_runs
from jamlab.errors import InputError
from jamlab.progress import counted
from jamlab.settings import Settings

SCORING_SEED = 2_000_000_011  # far from the seeds that users train on
WORST_CASE_SCORES = ("worst_case_return", "exploitability")  # of an evaluator that knows a policy's worst opponent
# The packages whose environments are known to have independent copies
_INDEPENDENT = ("gymnasium.envs.classic_control.", "gymnasium.envs.toy_text.")


class Evaluator:
    """Measures policies on one environment with one set of options.

    As it stands it plays episodes, which works anywhere. A subclass overrides what it knows better, and is made
    known with `register_evaluator`. Every method and attribute is optional.

    Args:
        env_id: The Gymnasium id, as the experiment gives it.
        options: The keyword arguments of `gymnasium.make`.

    Attributes:
        quick_episodes: Episodes for a point of a learning curve. Unless it is set, a short trial plays fewer.
        final_episodes: The least number of episodes for a final score. Unless it is set, a short trial plays fewer.
        exact_episodes: The experiment's `score_episodes`. Where a final score is simulated, play exactly so many.
        training_steps: The training that a score measures, if it is a trial's own.
        seed: Where a score is simulated, seed it with this. It differs between training seeds, so that the chance
            in the episodes shows in the spread between seeds.
        optimum_is_upper_bound: Whether the optimum sees a state that policies cannot.
        optimum_is_lower_bound: Whether the optimum is only the best that a search found, which a policy may beat.
        levels: The input levels that `trials` and `compare` take by default, in dB: a list or `"FIRST:LAST:STEP"`.
        robustness: What `evaluate --robustness` varies: option names, dotted if nested, and their values.
        options_model: A `Settings` model of the options. It checks them before any work starts and fills in their
            defaults. Its `model_dump()` must need no file.
        policy_options: The options that say what a policy sees and can do. In `compare` each policy keeps its own,
            and the two share the others.
        training_options: The options that change only what a policy is trained on, and not its task. A report
            compares settings that differ in these or in `policy_options`.
        file_options: The options that take a file name, or a mapping with the key `file`. The file is looked for
            beside the experiment file.
        source_keys: The keys of such a mapping that start the option afresh when `--set` gives them.
        table_options: If not None, tabular algorithms train on the environment's own vector form, with these
            options added.
        game_value: If the environment offers a `game`: the return that its side can be sure of, if that is known.
        seat: Which of the game's `possible_agents` that side is; None for the first.
        opponent_steps: How long an opponent is trained against a policy whose worst case is not known exactly.
    """

    quick_episodes: int = Usual(10)
    final_episodes: int = Usual(100)
    exact_episodes: int | None = None
    training_steps: float | None = None
    seed = SCORING_SEED
    optimum_is_upper_bound = False
    optimum_is_lower_bound = False
    levels: ClassVar[str | Sequence[float] | None] = None
    robustness: ClassVar[Mapping[str, Sequence[Any]]] = {}
    options_model: ClassVar[type[Settings] | None] = None
    policy_options: ClassVar[tuple[str, ...]] = ()
    training_options: ClassVar[tuple[str, ...]] = ()
    file_options: ClassVar[tuple[str, ...]] = ()
    source_keys: ClassVar[tuple[str, ...]] = ("file",)
    table_options: ClassVar[Mapping[str, Any] | None] = None
    game_value: float | None = None
    seat: Any = None
    opponent_steps = 50_000

    def __init__(self, env_id: str, options: Mapping[str, Any]) -> None:
        self.env_id = env_id
        self.options = dict(options)

    @property
    def independent_copies(self) -> bool:
        """Whether copies share nothing, and an episode owes nothing to those before it but its random numbers.

        If so, episodes are played side by side, which is quicker. A subclass says so with `independent_copies = True`.
        As it stands, that is known of Gymnasium's classic control and toy text environments alone.
        """
        spec = gymnasium.registry.get(self.env_id.rpartition(":")[2])
        if spec is None or spec.additional_wrappers or not isinstance(spec.entry_point, str):
            return False
        return spec.entry_point.startswith(_INDEPENDENT)

    @classmethod
    def class_for(cls, options: Mapping[str, Any]) -> "type[Evaluator]":
        """The class that measures the environment with these options. Its class attributes and methods are not read.

        Args:
            options: The environment's options.
        """
        return cls

    @classmethod
    def algorithm_settings(cls, algorithm_id: str, options: Mapping[str, Any]) -> dict[str, Any]:
        """Settings that work well here. They replace the algorithm's defaults, and the user's replace them.

        Args:
            algorithm_id: A name from `jamlab list`, or the import path of another algorithm.
            options: The environment's options.
        """
        return {}

    @classmethod
    def upgrade_options(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        """A stored trial's options, with any that were added since at the values that leave it as it was.

        Args:
            stored: The options as the trial stored them.
        """
        return dict(stored)

    def use_seed(self, seed: int) -> None:
        """From now on, play the scoring episodes that belong to a training seed.

        Args:
            seed: The training seed.
        """
        self.seed = int(np.random.default_rng([SCORING_SEED, seed]).integers(2**31))

    def use_budget(self, training_steps: float | None, exact_episodes: int | None) -> None:
        """From now on, give scores the episodes that belong to a trial.

        Args:
            training_steps: The trial's length, or the steps between two points of its curve. None for no limit.
            exact_episodes: Its `score_episodes`, if it has that.
        """
        self.training_steps = training_steps
        self.exact_episodes = exact_episodes

    def optimal_return(self) -> float | None:
        """The best expected return of any policy, or None if it is unknown."""
        return None

    def score(self, policy: Policy, greedy: bool = True, final: bool = True) -> dict[str, float]:
        """A policy's `return` and `episode_length`, its `success` rate where that has a meaning, and any others.

        Args:
            policy: The policy to measure.
            greedy: Whether it takes its likeliest action, or draws one.
            final: False for a point of a learning curve, which may be quicker and coarser.
        """
        options = self.options
        phases = self.phases()
        if len(phases) > 1:  # an environment that changes is scored as it is at its first mission
            options = options | phases[1]
        source = self._source(options)
        if not final:
            played, info_means = play_quick(source, policy, self.seed, self.quick_episodes, greedy, self.training_steps)
        elif self.exact_episodes:
            played, info_means = play(source, policy, self.seed, self.exact_episodes, greedy)
        else:
            played, info_means = play_final(source, policy, self.seed, self.final_episodes, greedy, self.training_steps)
        return played.summary() | info_means

    def baseline_policies(self) -> dict[str, Policy]:
        """Policies to set a trained one beside, by name: lower case, with hyphens. `random` is among them."""
        with make_env(self.env_id, self.options) as env:
            return {"random": RandomPolicy(env.action_space)}

    def baselines(self) -> dict[str, dict[str, float]]:
        """The score of each baseline."""
        return {name: self.score(policy) for name, policy in counted(self.baseline_policies().items(), "baselines")}

    def learning_baselines(self) -> dict[str, Policy]:
        """Baselines that learn as they play, by name. They are shown only over a run of missions."""
        return {}

    def yardstick(self) -> tuple[str, float] | None:
        """The name and the return of what a policy is fairly held against here. As it stands, the optimum."""
        optimum = self.optimal_return()
        if optimum is None:
            return None
        return "optimum (lower bound)" if self.optimum_is_lower_bound else "optimum", optimum

    def game(self) -> Any:
        """A new PettingZoo parallel environment in which an opponent plays against this one's side, or None.

        `self-play` trains in it. That side must see and act there as it does here.
        """
        return None

    def phases(self) -> dict[int, dict[str, Any]]:
        """For an environment that changes: the first mission of each phase, from 1, and the options that it sets."""
        return {1: {}}

    def missions(self, policy: Policy, count: int, runs: int) -> NDArray[np.float64]:
        """Returns by run and mission, for missions flown one after another. If they are known, one row will do.

        Returns that are simulated need a row for each run, since the spread of the rows gives their scoring error.

        Args:
            policy: The policy that flies them. If it learns, each run starts from the saved policy.
            count: Missions in a run.
            runs: Independent runs.
        """
        source = Source(partial(make_env, self.env_id, self.options), self.independent_copies)
        return play_runs(source, policy, self.seed, runs, count)

    def facts(self) -> dict[str, float]:
        """Further figures for `jamlab solve`."""
        return {}

    def describe(self, policy: Policy) -> list[dict[str, Any]]:
        """What a policy does in each state, as table rows with the same keys.

        Args:
            policy: The policy to describe.
        """
        return []

    def render(self, policy: Policy, path: Path, seed: int = 0) -> None:
        """Draw one episode.

        Args:
            policy: The policy that plays it.
            path: The picture to write.
            seed: Chooses the episode.
        """
        raise InputError(f"{self.env_id} has no picture to render")

    def adapt(self, policy: Policy, trained_options: Mapping[str, Any]) -> Policy:
        """A policy that was trained with other options, ready to play here.

        Args:
            policy: The saved policy.
            trained_options: The options that it was trained with.

        Raises:
            InputError: If the policy would misread these observations or actions.
        """
        if trained_options == self.options:
            return policy
        if space_shapes(self.env_id, trained_options) != space_shapes(self.env_id, self.options):
            raise InputError("env: these settings change the observations or actions that the policy was trained on")
        return policy

    def options_at(self, level: float) -> dict[str, Any]:
        """The options that an input level sets. With it, and `info["is_success"]`, `trials` works as it stands.

        Args:
            level: The input level, in dB.
        """
        raise InputError(f"{self.env_id} defines no input level to run trials over")

    def trials(
        self, policy: Policy, levels: Sequence[float], count: int, seed: int, threshold: float | None = None
    ) -> list[int]:
        """The number of successes at each input level. As it stands, a trial is one episode.

        Args:
            policy: The policy that is tried.
            levels: The input levels, in dB.
            count: Trials per level.
            seed: The same seed gives the same counts.
            threshold: For a task whose success needs one.
        """
        self._refuse_change()
        conditions = [self.options | self.options_at(level) for level in levels]
        if threshold is not None:
            raise InputError(f"threshold: {self.env_id} says itself which episodes succeed, so there is none to set")
        rng = np.random.default_rng(seed)
        return [
            self._successes(policy, options, count, int(rng.integers(2**31)))
            for options in counted(conditions, "levels")
        ]

    def _refuse_change(self) -> None:
        later = [first for first in self.phases() if first > 1]
        if later:
            raise InputError(
                f"env: changes at mission {min(later)}, and success records are of one condition; "
                "--set the environment as it is before or after the change, without the change"
            )

    def _source(self, options: Mapping[str, Any]) -> Source:
        make = partial(make_env, self.env_id, options)
        if self.independent_copies:
            return Source(make, independent=True)
        with own_global_random(0):
            return Source(make, make_vector=vector_maker(self.env_id, options))

    def _successes(self, policy: Policy, options: dict[str, Any], count: int, seed: int) -> int:
        played, _ = play(self._source(options), policy, seed, count, least_if_cut=LEAST_EPISODES)
        if played.cut:
            raise InputError(f"an episode did not end within {played.lengths.max():,} steps; set env.max_episode_steps")
        successes = played.successes
        if successes is None:
            raise InputError(f"{self.env_id} gives no info['is_success'], so its trials have no outcome")
        return int(successes.sum())


def space_shapes(env_id: str, options: Mapping[str, Any]) -> tuple[Any, ...]:
    """What must be equal for a policy to carry over: the spaces, apart from the bounds of real observations."""
    with make_env(env_id, options) as env:
        return shape_of(env.observation_space), env.action_space
