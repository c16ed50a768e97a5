"""Seeds of one setting, trained side by side. Each acts, samples and steps by itself, and only the loss is shared."""

from collections.abc import Callable, Sequence
from typing import Any

from jamlab.algorithms.deep.loss_pass import Differentiated, only_the_loss_is_new
from jamlab.algorithms.deep.modules import Batch
from jamlab.algorithms.deep.off_policy import OffPolicyAlgorithm
from jamlab.algorithms.deep.stacking import StackedLearners
from jamlab.algorithms.threads import small_network_mode
from jamlab.envs.global_random import GENERATORS, global_random_state, set_global_random_state

LEAST_SEEDS = 3  # fewer do not make up for the overhead of `vmap`


class Lockstep:
    """Takes algorithms to a step with the results that each would have alone.

    Args:
        after_turn: Called with an algorithm whenever its own code, and only that, has run.
        own_code: Whether code of the user's takes part. It may draw from Python's and NumPy's global generators, whose
            states are then exchanged at every turn, for a tenth of the time. Torch's always is.
    """

    def __init__(self, after_turn: Callable[[Any], None] = lambda algorithm: None, own_code: bool = True) -> None:
        self._after_turn, self._generators = after_turn, GENERATORS if own_code else ("torch",)
        self._stacked: StackedLearners | None = None
        self.works = True  # until a loss turns out not to stack

    def advance(self, algorithms: Sequence[Any], env_steps: int) -> dict[Any, BaseException]:
        """Train as far towards `env_steps` as stacking goes, which may be nowhere.

        Each algorithm's `train_until(env_steps)` then does what is left, and reports.

        Returns:
            The error of each algorithm that failed.
        """
        if not (self.works and len(algorithms) >= LEAST_SEEDS and all(map(_is_plain, algorithms))):
            return {}
        members, others = [_Member(each, env_steps) for each in algorithms], global_random_state()
        try:
            with small_network_mode(threads=1):
                self._run(members)
        finally:
            set_global_random_state(others)
        return {member.algorithm: member.error for member in members if member.error}

    def _run(self, members: list["_Member"]) -> None:
        due, found = members, None
        while due:
            for index, member in enumerate(due):
                member.take_turn(found[index] if found else None, self._generators)
                self._after_turn(member.algorithm)
            members = [member for member in members if member.batch]
            least = min((member.algorithm.updates for member in members), default=0)
            due = [member for member in members if member.algorithm.updates == least]
            found = self._differentiate(due) if self.works and len(due) >= LEAST_SEEDS else None

    def _differentiate(self, members: list["_Member"]) -> list[Differentiated] | None:
        learners = [member.algorithm.learner for member in members]
        if self._stacked is None or self._stacked.learners != learners:
            self._stacked = StackedLearners(learners)
        found = self._stacked.differentiate([member.batch for member in members])
        self.works = found is not None
        return found


class _Member:
    def __init__(self, algorithm: OffPolicyAlgorithm, env_steps: int) -> None:
        self.algorithm, self._samples = algorithm, algorithm.samples_until(env_steps)
        self.batch: Batch = {}  # of the update that it waits for
        self.error: BaseException | None = None

    def take_turn(self, found: Differentiated | None, generators: Sequence[str]) -> None:
        """Make the waiting update, alone if nothing was `found` for it, and act until the next."""
        algorithm, learner = self.algorithm, self.algorithm.learner
        set_global_random_state({name: state for name, state in algorithm.global_random.items() if name in generators})
        try:
            if found:
                algorithm.after_update(learner.update_from(found, algorithm.timesteps()))
            elif self.batch:
                algorithm.update_in_torch(self.batch)
            self.batch = {}
            for sample in self._samples:
                if algorithm.compiled_loss.obstacle:
                    self.batch = algorithm.batch_of(*sample)
                    break
                algorithm.update(*sample)  # a compiled loss has no overhead to share, and is quicker in a warm cache
        except (Exception, SystemExit) as error:
            self.batch, self.error = {}, error
        algorithm.global_random = algorithm.global_random | global_random_state(generators)


def _is_plain(algorithm: Any) -> bool:
    """A user's subclass of the algorithm may do anything between the updates."""
    shipped = isinstance(algorithm, OffPolicyAlgorithm) and type(algorithm).__module__.startswith("jamlab.")
    return shipped and not algorithm.config.num_env_runners and only_the_loss_is_new(algorithm.learner)
