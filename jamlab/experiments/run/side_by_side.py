"""Several trials of one setting in one worker, whose stretches of training are done in lock-step."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from jamlab.experiments.run.trial import Stretch

Result = TypeVar("Result")


def side_by_side(
    trials: Mapping[int, Iterator[Result | Stretch]], after_turn: Callable[[int], None], own_code: bool
) -> Iterator[Result]:
    """The results of all trials, as they come. `after_turn` is told whose code has just run; see `Lockstep`."""
    from jamlab.algorithms.deep.lockstep import Lockstep

    waiting: dict[int, Stretch] = {}
    due, owners = list(trials), dict[object, int]()
    lockstep = Lockstep(lambda trainee: after_turn(owners[trainee]), own_code)
    while due:
        for index in due:
            waiting.pop(index, None)
            for event in trials[index]:
                after_turn(index)
                if isinstance(event, Stretch):
                    waiting[index] = event
                    break
                yield event
        # Trials that were resumed further on wait for the others to catch up.
        nearest = min((stretch.env_steps for stretch in waiting.values()), default=0)
        due = [index for index, stretch in waiting.items() if stretch.env_steps == nearest]
        owners, started = {waiting[index].trainee: index for index in due}, time.monotonic()
        errors = lockstep.advance(list(owners), nearest)
        for trainee, index in owners.items():
            stretch = waiting[index]
            stretch.company, stretch.error = len(waiting), errors.get(trainee)
            stretch.seconds = (time.monotonic() - started) / len(due)
