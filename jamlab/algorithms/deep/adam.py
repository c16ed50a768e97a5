"""Adam (Kingma and Ba, 2015) for small networks."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from jamlab.algorithms.deep.kernels.weights import EPSILON, MEAN_DECAY, SQUARE_DECAY, adam_step, corrections, is_plain


class Adam(torch.optim.Optimizer):
    """The steps of `torch.optim.Adam` with its defaults.

    That class takes longer over its bookkeeping than a small network's step does, and most methods of its base
    import Torch's compiler, which costs every worker a second and 150 MB.

    Args:
        parameters: The tensors to train.
        learning_rate: The step size.
    """

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float) -> None:
        self.defaults = {"lr": learning_rate}
        self.param_groups = [{"params": list(parameters), "lr": learning_rate}]
        self.state: Any = {}
        for parameter in self.param_groups[0]["params"]:
            moments = {"exp_avg": torch.zeros_like(parameter), "exp_avg_sq": torch.zeros_like(parameter)}
            self.state[parameter] = {"step": 0, **moments}

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.state:
            parameter.grad = None

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for step in self.steps():
            step()

    def steps(self) -> list[Callable[[], None]]:
        """A call for each parameter that has a gradient. It serves for as long as `grad` is the same tensor."""
        return [self._step_for(each, state) for each, state in self.state.items() if each.grad is not None]

    def _step_for(self, parameter: Any, state: dict[str, Any]) -> Callable[[], None]:
        tensors = weights, gradient, mean, square = parameter, parameter.grad, state["exp_avg"], state["exp_avg_sq"]

        def in_torch() -> None:
            state["step"] += 1
            rate, scale = corrections(self.param_groups[0]["lr"], state["step"])
            mean.lerp_(gradient, 1 - MEAN_DECAY)
            square.lerp_(gradient.square(), 1 - SQUARE_DECAY)
            weights.detach().addcdiv_(mean, square.sqrt().add_(EPSILON / scale), value=-rate / scale)

        def compiled() -> None:
            state["step"] += 1
            adam_step(*addresses, self.param_groups[0]["lr"], state["step"])

        addresses = *map(Tensor.data_ptr, tensors), weights.numel()
        return compiled if all(map(is_plain, tensors)) else in_torch

    def state_dict(self) -> dict[str, Any]:
        return {"state": dict(enumerate(self.state.values()))}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for state, stored in zip(self.state.values(), state_dict["state"].values(), strict=True):
            state["step"] = int(stored["step"])
            for moment in ("exp_avg", "exp_avg_sq"):
                state[moment].copy_(stored[moment])
