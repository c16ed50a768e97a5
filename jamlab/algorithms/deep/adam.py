"""Adam (Kingma and Ba, 2015) for the small networks of a compiled loss."""

from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import torch
from torch import Tensor

from jamlab.algorithms.deep.kernels.weight_updates import (
    EPSILON,
    MEAN_DECAY,
    SQUARE_DECAY,
    Addresses,
    adam_step,
    corrections,
)

_FIXED = {"betas": (MEAN_DECAY, SQUARE_DECAY), "eps": EPSILON, "weight_decay": 0, "amsgrad": False, "maximize": False}


class Adam(torch.optim.Optimizer):
    """The steps of `torch.optim.Adam` with its defaults, and the same `state`, which is looked up at every step.

    That class takes longer over its bookkeeping than a small network's step does, and most methods of its base
    import Torch's compiler, which costs every worker a second and 150 MB.

    Args:
        parameters: The tensors to train.
        learning_rate: The step size.
    """

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float) -> None:
        self.defaults = {"lr": learning_rate, **_FIXED}
        self.param_groups = [{"params": list(parameters), **self.defaults}]
        self.state = defaultdict(dict)
        self._optimizer_step_pre_hooks = OrderedDict()
        self._optimizer_step_post_hooks = OrderedDict()
        self._addresses: dict[int, Addresses] = defaultdict(Addresses)

    def unsupported_option(self) -> str | None:
        """Something that `torch.optim.Adam` would heed, and this does not."""
        if self._optimizer_step_pre_hooks or self._optimizer_step_post_hooks:
            return "a hook"
        for group in self.param_groups:
            for name, value in _FIXED.items():
                if group[name] != value:
                    return f"another `{name}`"
        return None

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self._parameters():
            parameter.grad = None

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                gradient = parameter.grad
                if gradient is not None:
                    self._step(parameter, gradient, float(group["lr"]))

    def _step(self, weights: Tensor, gradient: Tensor, rate: float) -> None:
        state = self.state[weights]
        if not state:
            state.update(step=0, exp_avg=torch.zeros_like(weights), exp_avg_sq=torch.zeros_like(weights))
        if type(state["step"]) is not Tensor:
            state["step"] = torch.tensor(float(state["step"]))
        mean, square, steps = state["exp_avg"], state["exp_avg_sq"], state["step"]
        arguments = self._addresses[id(weights)].of((weights, gradient, mean, square), (steps,))
        if arguments:
            adam_step(*arguments, rate)
            return
        steps += 1
        rate, scale = corrections(rate, steps.item())
        mean.lerp_(gradient, 1 - MEAN_DECAY)
        square.lerp_(gradient.square(), 1 - SQUARE_DECAY)
        weights.detach().addcdiv_(mean, square.sqrt().add_(EPSILON / scale), value=-rate / scale)

    def state_dict(self) -> dict[str, Any]:
        places = {id(parameter): place for place, parameter in enumerate(self._parameters())}
        groups = [group | {"params": [places[id(each)] for each in group["params"]]} for group in self.param_groups]
        state = {places[id(parameter)]: entry for parameter, entry in self.state.items() if entry}
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        parameters = self._parameters()
        for group, stored in zip(self.param_groups, state_dict["param_groups"], strict=True):
            group.update(stored, params=group["params"])
        self.state = defaultdict(dict)
        for place, stored in state_dict["state"].items():
            weights = parameters[place]
            moments = {name: stored[name].to(weights, copy=True) for name in ("exp_avg", "exp_avg_sq")}
            self.state[weights] = {"step": torch.tensor(float(stored["step"])), **moments}

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]


class RepeatedSteps:
    """The steps that some optimizers have just taken, to take again once the same gradient tensors have new values.

    One comparison of their states stands in for the bookkeeping of each step. The caller vouches for the parameters.
    """

    def __init__(self, optimizers: Collection[torch.optim.Optimizer]) -> None:
        self._optimizers = optimizers
        self._steps: list[tuple[Any, dict[str, Any]]] = []
        self._possible = all(type(each) is Adam and "step" not in vars(each) for each in optimizers)
        self._holders: list[dict[Any, Any]] = []
        self._keys: list[Any] = []
        self._moments: list[Tensor] = []
        for optimizer in optimizers:
            if self._possible and isinstance(optimizer, Adam):
                self._add(optimizer)
        # While these are held, nothing new can take their ids or their addresses.
        self._held = [*optimizers, *map(dict.get, self._holders, self._keys), *map(Tensor.detach, self._moments)]
        self._seen = self._look()

    def _add(self, optimizer: Adam) -> None:
        self._watch(vars(optimizer), "state", "param_groups", "step")
        for group in optimizer.param_groups:
            self._watch(group, "params")
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                state, arguments = optimizer.state[parameter], optimizer._addresses[id(parameter)].latest
                self._watch(optimizer.state, parameter)
                self._watch(state, "step", "exp_avg", "exp_avg_sq")
                self._moments += [state["step"], state["exp_avg"], state["exp_avg_sq"]]
                self._steps.append((arguments, group))
                self._possible = self._possible and arguments is not None

    def _watch(self, holder: dict[Any, Any], *keys: Any) -> None:
        self._holders += [holder] * len(keys)
        self._keys += keys

    def _look(self) -> tuple[int, ...]:
        entries = map(dict.get, self._holders, self._keys)
        return *map(id, self._optimizers), *map(id, entries), *map(Tensor.data_ptr, self._moments)

    def take(self) -> bool:
        """False, and no step, if an optimizer has been changed or cannot be repeated."""
        if not self._possible or self._look() != self._seen:
            return False
        for arguments, group in self._steps:
            adam_step(*arguments, float(group["lr"]))
        return True
