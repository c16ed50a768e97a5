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
from jamlab.algorithms.deep.watch import Watch

# The options of `torch.optim.Adam` that the kernel has built in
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
        self._addresses: dict[int, Addresses] = defaultdict(Addresses)  # by the parameter's id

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
        for parameter in parameters_of(self):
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
        if type(state["step"]) is not Tensor:  # the kernel counts in place
            state["step"] = torch.tensor(float(state["step"]))
        mean = state["exp_avg"]
        square = state["exp_avg_sq"]
        steps = state["step"]
        arguments = self._addresses[id(weights)].of((weights, gradient, mean, square), (steps,))
        if arguments:
            adam_step(*arguments, rate)
            return
        # The same in Torch, for tensors that the kernel cannot take, such as those on a GPU
        steps += 1
        rate, scale = corrections(rate, steps.item())
        mean.lerp_(gradient, 1 - MEAN_DECAY)
        square.lerp_(gradient.square(), 1 - SQUARE_DECAY)
        denominator = square.sqrt().add_(EPSILON / scale)
        weights.detach().addcdiv_(mean, denominator, value=-rate / scale)

    def state_dict(self) -> dict[str, Any]:
        places = {id(parameter): place for place, parameter in enumerate(parameters_of(self))}
        groups = []
        for group in self.param_groups:
            groups.append(group | {"params": [places[id(parameter)] for parameter in group["params"]]})
        state = {places[id(parameter)]: entry for parameter, entry in self.state.items() if entry}
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        parameters = parameters_of(self)
        for group, stored in zip(self.param_groups, state_dict["param_groups"], strict=True):
            group.update(stored, params=group["params"])
        self.state = defaultdict(dict)
        for place, stored in state_dict["state"].items():
            weights = parameters[place]
            moments = {name: stored[name].to(weights, copy=True) for name in ("exp_avg", "exp_avg_sq")}
            self.state[weights] = {"step": torch.tensor(float(stored["step"])), **moments}


def parameters_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    """Those of all its groups, in the order of its `state_dict`."""
    parameters = []
    for group in optimizer.param_groups:
        parameters += group["params"]
    return parameters


class RepeatedSteps:
    """The steps that some optimizers have just taken, to take again once the same gradient tensors have new values.

    One comparison of their states stands in for the bookkeeping of each step. The caller vouches for the parameters.
    """

    def __init__(self, optimizers: Collection[torch.optim.Optimizer]) -> None:
        self._steps: list[tuple[Any, dict[str, Any]]] = []  # the kernel's arguments, and the group that has the rate
        self._possible = True
        self._watch = Watch()
        self._watch.add_members(optimizers)
        for optimizer in optimizers:
            if type(optimizer) is Adam and "step" not in vars(optimizer):  # a scheduler would have wrapped `step`
                self._add(optimizer)
            else:
                self._possible = False

    def _add(self, optimizer: Adam) -> None:
        self._watch.add_entries(vars(optimizer), "state", "param_groups", "step")
        self._watch.add_members(optimizer.state.keys())
        self._watch.add_members(optimizer.state.values())
        for group in optimizer.param_groups:
            self._watch.add_entries(group, "params")
            for parameter in group["params"]:
                if parameter.grad is not None:
                    self._add_step(optimizer, group, parameter)

    def _add_step(self, optimizer: Adam, group: dict[str, Any], parameter: Tensor) -> None:
        state = optimizer.state[parameter]
        for name in ("step", "exp_avg", "exp_avg_sq"):
            self._watch.add_entries(state, name)
            self._watch.add_tensor(state[name])
        arguments = optimizer._addresses[id(parameter)].latest
        if arguments is None:  # the step was taken in Torch
            self._possible = False
        self._steps.append((arguments, group))

    def are_outdated(self) -> bool:
        """Whether an optimizer has been changed since."""
        return self._watch.has_changed()

    def take(self) -> bool:
        """Take the steps again. False, and no step, if an optimizer's cannot be repeated."""
        if not self._possible:
            return False
        for arguments, group in self._steps:
            adam_step(*arguments, float(group["lr"]))
        return True
