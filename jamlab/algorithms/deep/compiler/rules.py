"""Torch's operations in terms of the machine's, by their ATen names and with their ATen arguments.

Derivatives need no rules of their own, other than Torch's fused ones: autograd's operations are recorded too.
The list grows only when a shipped loss needs it. Any other loss has plain Torch.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from jamlab.algorithms.deep.compiler.symbols import Symbols, Untranslatable
from jamlab.algorithms.deep.kernels.interpreter import Operation

# These only move elements, or fill with zeros, so Torch can apply them to the places themselves.
MOVES = {"cat", "stack", "clone", "flip", "repeat", "roll", "select_backward", "slice_backward"}
# These give the same values whatever their arguments hold.
FILLS = {"zeros", "ones", "full", "arange", "linspace", "eye", "scalar_tensor", "lift_fresh", "zero_"}
FILLS |= {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
FILLS |= {"empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided"}
# How to draw the same numbers again
DRAWS = {"randn": "normal_", "randn_like": "normal_", "rand": "uniform_", "rand_like": "uniform_"}


def _primitive(operation: Operation) -> Callable[..., Symbols]:
    return lambda first, *others: first.apply(operation, *others)


_exp, _log, _log1p, _sqrt, _floor, _maximum, _minimum = (
    _primitive(Operation[name]) for name in ("EXP", "LOG", "LOG1P", "SQRT", "FLOOR", "MAXIMUM", "MINIMUM")
)


def _sum(x: Symbols, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Symbols:
    return x.reduce(Operation.ADD, dim, keepdim)


def _mean(x: Symbols, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Symbols:
    total = _sum(x, dim, keepdim)
    return total / (x.places.size / total.places.size)


def _variance(x: Symbols, dim: Any = None, correction: float | None = None, keepdim: bool = False) -> Symbols:
    squares = _sum(_power(x - _mean(x, dim, True), 2), dim, keepdim)
    return squares / (x.places.size / squares.places.size - (1 if correction is None else correction))


def _amax(x: Symbols, dim: Any = None, keepdim: bool = False) -> Symbols:
    return x.reduce(Operation.MAXIMUM, dim, keepdim)


def _amin(x: Symbols, dim: Any = None, keepdim: bool = False) -> Symbols:
    if isinstance(dim, tuple) and len(dim) == 1 and x.shape[dim[0]] == 2 != x.assembler.batch:  # twin critics
        return _minimum(*(x.like(x.places.take([side] if keepdim else side, dim[0])) for side in (0, 1)))
    return -_amax(-x, dim, keepdim)


def _counting(x: Symbols, dim: int) -> Any:
    """0, 1, 2... along that axis of x."""
    return np.arange(x.shape[dim]).reshape(-1, *[1] * (len(x.shape) - 1 - dim % len(x.shape)))


def _argmax(x: Symbols, dim: int, keepdim: bool = False) -> Symbols:
    return -_amax(x.equals(_amax(x, dim, True)).where(-_counting(x, dim), -x.shape[dim]), dim, keepdim)


def _max(x: Symbols, dim: int | None = None, keepdim: bool = False) -> Any:
    return _amax(x) if dim is None else (_amax(x, dim, keepdim), _argmax(x, dim, keepdim))


def _min(x: Symbols, dim: int | None = None, keepdim: bool = False) -> Any:
    return _amin(x) if dim is None else (_amin(x, (dim,), keepdim), _argmax(-x, dim, keepdim))


def _last(x: Symbols, dim: int, new_axis: int) -> Symbols:
    return x.like(np.expand_dims(np.moveaxis(x.places, dim, -1), new_axis))


def _gather(x: Symbols, dim: int, index: Symbols, sparse_grad: bool = False) -> Symbols:
    picked = _sum(_last(index, dim, -1).equals(np.arange(x.shape[dim])).where(_last(x, dim, -2), 0), -1)
    return x.like(np.moveaxis(picked.places, -1, dim))


def _scatter_add(x: Symbols, dim: int, index: Symbols, values: Symbols) -> Symbols:
    added = _sum(_last(index, dim, -1).equals(np.arange(x.shape[dim])).where(_last(values, dim, -1), 0), -2)
    return x + x.like(np.moveaxis(added.places, -1, dim))


def _scatter(x: Symbols, dim: int, index: Symbols, values: Any) -> Symbols:
    if index.shape[dim] != 1:
        raise Untranslatable("it scatters to several places at once")
    return index.equals(_counting(x, dim)).where(values, x)


def _log_sum_exp(x: Symbols, dim: Any, keepdim: bool = False) -> Symbols:
    greatest = _amax(x, dim, True)
    shift = _abs(greatest).equals(math.inf).where(0, greatest)  # infinity less itself would be NaN
    result = _log(_sum(_exp(x - shift), dim, True)) + shift
    return result if keepdim else _sum(result, dim)


def _log_softmax(x: Symbols, dim: int, half_to_float: bool) -> Symbols:
    lowered = x - _amax(x, dim, True)
    return lowered - _log(_sum(_exp(lowered), dim, True))


def _power(x: Any, exponent: Any) -> Symbols:
    if isinstance(exponent, Symbols) or exponent not in (1, 2, 3, 4):
        return (x if isinstance(x, Symbols) else exponent.assembler.symbols(x)).apply(Operation.POWER, exponent)
    return functools.reduce(Symbols.__mul__, [x] * int(exponent))


def _clamp(x: Symbols, low: Any = None, high: Any = None) -> Symbols:
    x = x if low is None else _maximum(x, low)
    return x if high is None else _minimum(x, high)


def _abs(x: Symbols) -> Symbols:
    return _maximum(x, -x)


def _sign(x: Symbols) -> Symbols:
    return (x > 0) - (x < 0)


def _sigmoid(x: Symbols) -> Symbols:
    return 1 / (1 + _exp(-x))


def _convert(x: Symbols, dtype: torch.dtype | None = None, **placement: Any) -> Symbols:
    if dtype is None or dtype.is_floating_point:
        return x
    return x.where(1, 0) if dtype == torch.bool else _sign(x) * _floor(_abs(x))


def _reduced(losses: Symbols, reduction: int) -> Symbols:
    """Torch numbers them: none, mean, sum."""
    return (_mean if reduction == 1 else _sum)(losses) if reduction else losses


def _huber(x: Symbols, target: Symbols, reduction: int = 1, delta: float = 1.0) -> Symbols:
    bounded = _clamp(x - target, -delta, delta)
    return _reduced(bounded * (x - target - bounded * 0.5), reduction)


def _huber_backward(gradient: Symbols, x: Symbols, target: Symbols, reduction: int, delta: float) -> Symbols:
    return _clamp(x - target, -delta, delta) * gradient * (1 / x.places.size if reduction == 1 else 1)


def _softplus(x: Symbols, beta: float = 1, threshold: float = 20) -> Symbols:
    return (x * beta > threshold).where(x, _log1p(_exp(x * beta)) * (1 / beta))


RULES: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, alpha=1: a + b * alpha,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "neg": lambda x: -x,
    "reciprocal": lambda x: 1 / x,
    "addcmul": lambda x, a, b, value=1: x + a * value * b,
    "addcdiv": lambda x, a, b, value=1: x + a * value / b,
    "lerp": lambda a, b, weight: a + (b - a) * weight,
    "pow": _power,
    "abs": _abs,
    "sign": _sign,
    "sgn": _sign,
    "floor": _floor,
    "ceil": lambda x: -_floor(-x),
    "sqrt": _sqrt,
    "rsqrt": lambda x: 1 / _sqrt(x),
    "exp": _exp,
    "log": _log,
    "log1p": _log1p,
    "tanh": _primitive(Operation.TANH),
    "tanh_backward": lambda gradient, y: gradient * (1 - y * y),
    "sigmoid": _sigmoid,
    "sigmoid_backward": lambda gradient, y: gradient * (1 - y) * y,
    "relu": lambda x: _maximum(x, 0),
    "threshold_backward": lambda gradient, x, threshold: (x > threshold).where(gradient, 0),
    "softplus": _softplus,
    "softplus_backward": lambda gradient, x, beta, threshold: (
        gradient * (x * beta > threshold).where(1, _sigmoid(x * beta))
    ),
    "maximum": _maximum,
    "minimum": _minimum,
    "clamp": _clamp,
    "clamp_min": _maximum,
    "clamp_max": _minimum,
    "lt": lambda a, b: a < b,
    "gt": lambda a, b: a > b,
    "le": lambda a, b: (a < b) + a.equals(b),
    "ge": lambda a, b: (a > b) + a.equals(b),
    "eq": lambda a, b: a.equals(b),
    "ne": lambda a, b: 1 - a.equals(b),
    "isnan": lambda x: 1 - x.equals(x),
    "logical_not": lambda x: x.equals(0),
    "logical_and": lambda a, b: a.where(b.where(1, 0), 0),
    "logical_or": lambda a, b: a.where(1, b.where(1, 0)),
    "where": lambda condition, a, b: condition.where(a, b),
    "masked_fill": lambda x, mask, value: mask.where(value, x),
    "fill": lambda x, value: x.assembler.symbols(value),
    "copy": lambda x, source, non_blocking=False: source,
    "_to_copy": _convert,
    "sum": _sum,
    "mean": _mean,
    "var": _variance,
    "std": lambda *arguments, **named: _sqrt(_variance(*arguments, **named)),
    "amax": _amax,
    "amin": _amin,
    "max": _max,
    "min": _min,
    "argmax": _argmax,
    "argmin": lambda x, dim, keepdim=False: _argmax(-x, dim, keepdim),
    "gather": _gather,
    "scatter": _scatter,
    "scatter_add": _scatter_add,
    "logsumexp": _log_sum_exp,
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": lambda gradient, y, dim, dtype: gradient - _exp(y) * _sum(gradient, dim, True),
    "_softmax": lambda *arguments: _exp(_log_softmax(*arguments)),
    "_softmax_backward_data": lambda gradient, y, dim, dtype: y * (gradient - _sum(gradient * y, dim, True)),
    "huber_loss": _huber,
    "huber_loss_backward": _huber_backward,
    "smooth_l1_loss": lambda x, target, reduction=1, beta=1.0: _huber(x, target, reduction, beta) * (1 / beta),
    "smooth_l1_loss_backward": lambda *arguments: _huber_backward(*arguments) * (1 / arguments[-1]),
    "mse_loss": lambda x, target, reduction=1: _reduced(_power(x - target, 2), reduction),
    "mse_loss_backward": lambda gradient, x, target, reduction: (
        _huber_backward(gradient, x, target, reduction, math.inf) * 2
    ),
}
# For truth values only
ON_BOOLEANS = {"bitwise_not": "logical_not", "bitwise_and": "logical_and", "bitwise_or": "logical_or"}
