"""Adam (Kingma and Ba, 2015) for small networks."""

import math
from collections.abc import Iterable
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_MEAN_DECAY, _SQUARE_DECAY, _EPSILON = 0.9, 0.999, 1e-8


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
        self._arrays = {}
        for parameter in self.param_groups[0]["params"]:
            mean, square = torch.zeros_like(parameter), torch.zeros_like(parameter)
            self.state[parameter] = {"step": 0, "exp_avg": mean, "exp_avg_sq": square}
            if parameter.is_cpu and parameter.dtype == torch.float32 and parameter.is_contiguous():
                self._arrays[id(parameter)] = mean.numpy(), square.numpy()

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.state:
            parameter.grad = None

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for parameter, state in self.state.items():
            if (gradient := parameter.grad) is None:
                continue
            state["step"] += 1
            mean, square = state["exp_avg"], state["exp_avg_sq"]
            rate = self.param_groups[0]["lr"] / (1 - _MEAN_DECAY ** state["step"])
            scale = 1 / math.sqrt(1 - _SQUARE_DECAY ** state["step"])
            if moments := self._arrays.get(id(parameter)):
                _step(parameter.data.numpy(), gradient.numpy(), *moments, rate, scale)
            else:
                mean.lerp_(gradient, 1 - _MEAN_DECAY)
                square.lerp_(gradient.square(), 1 - _SQUARE_DECAY)
                parameter.detach().addcdiv_(mean, square.sqrt().mul_(scale).add_(_EPSILON), value=-rate)

    def state_dict(self) -> dict[str, Any]:
        return {"state": dict(enumerate(self.state.values()))}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for state, stored in zip(self.state.values(), state_dict["state"].values(), strict=True):
            state["step"] = int(stored["step"])
            for moment in ("exp_avg", "exp_avg_sq"):
                state[moment].copy_(stored[moment])


@numba.njit(cache=True, error_model="numpy")
def _step(
    weights: NDArray[np.float32],
    gradients: NDArray[np.float32],
    means: NDArray[np.float32],
    squares: NDArray[np.float32],
    rate: float,
    scale: float,
) -> None:
    weights, gradients, means, squares = weights.ravel(), gradients.ravel(), means.ravel(), squares.ravel()
    for index in range(len(weights)):
        gradient = gradients[index]
        means[index] = mean = means[index] + (gradient - means[index]) * np.float32(1 - _MEAN_DECAY)
        squares[index] = square = squares[index] + (gradient**2 - squares[index]) * np.float32(1 - _SQUARE_DECAY)
        weights[index] -= np.float32(rate) * mean / (np.sqrt(square) * np.float32(scale) + np.float32(_EPSILON))
