"""Adam (Kingma and Ba, 2015) for small networks."""

from collections.abc import Iterable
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
        self._entries = []
        for parameter in self.param_groups[0]["params"]:
            mean, square = torch.zeros_like(parameter), torch.zeros_like(parameter)
            self.state[parameter] = {"step": 0, "exp_avg": mean, "exp_avg_sq": square}
            compiled = is_plain(parameter) and (mean.data_ptr(), square.data_ptr(), parameter.numel())
            self._entries.append((parameter, self.state[parameter], compiled))

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.state:
            parameter.grad = None

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for parameter, state, compiled in self._entries:
            if (gradient := parameter.grad) is None:
                continue
            state["step"] = step = state["step"] + 1
            if compiled and gradient.is_contiguous():
                adam_step(parameter.data_ptr(), gradient.data_ptr(), *compiled, self.param_groups[0]["lr"], step)
            else:
                rate, scale = corrections(self.param_groups[0]["lr"], step)
                mean, square = state["exp_avg"], state["exp_avg_sq"]
                mean.lerp_(gradient, 1 - MEAN_DECAY)
                square.lerp_(gradient.square(), 1 - SQUARE_DECAY)
                parameter.detach().addcdiv_(mean, square.sqrt().add_(EPSILON / scale), value=-rate / scale)

    def state_dict(self) -> dict[str, Any]:
        return {"state": dict(enumerate(self.state.values()))}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for state, stored in zip(self.state.values(), state_dict["state"].values(), strict=True):
            state["step"] = int(stored["step"])
            for moment in ("exp_avg", "exp_avg_sq"):
                state[moment].copy_(stored[moment])
