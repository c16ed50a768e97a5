"""Launching all the kernels of a pass at once. One by one, each takes longer to launch than to run."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

import torch

from jamlab.algorithms.deep.compiling.symbols import Untranslatable
from jamlab.algorithms.deep.compiling.watch import Watch
from jamlab.algorithms.deep.loss_pass import PARTS_OF_THE_LOSS

Result = TypeVar("Result")


class Graphed(Generic[Result]):
    """Calls `work`, or from its third call on replays it, for as long as what the learner's loss reads is unchanged.

    `work` must take its inputs from the same tensors each time. A replay fills the same results again.
    """

    def __init__(self, work: Callable[[], Result], learner: Any) -> None:
        self._work, self._calls = work, 0
        self._graph: torch.cuda.CUDAGraph | None = None
        self._watch: Watch | None = None
        if learner.compiled and learner._device.type == "cuda":
            with suppress(Untranslatable):
                self._watch = Watch(learner, PARTS_OF_THE_LOSS)

    def __call__(self) -> Result:
        self._calls += 1
        if self._watch and self._watch.changed():
            self._watch = None
        if self._watch and self._calls == 3:  # the libraries have set themselves up by now
            self._capture()
        if not (self._watch and self._graph):
            return self._work()
        self._graph.replay()
        return self._result

    def _capture(self) -> None:
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph):
                self._result = self._work()
        except RuntimeError:  # it waits for the GPU, or copies to it
            self._watch = None
        else:
            self._graph = graph
