"""Torch's operations in terms of the interpreter's, by their ATen names and with their ATen arguments.

A rule gets `Symbols` for tensors, and Python's numbers as they are. Derivatives need no rules of their own, other than
Torch's fused ones: autograd's operations are recorded too. The list grows only when a shipped loss needs it. Any other
loss has plain Torch. The package's docstring says how to add a rule.
"""

import math
from collections.abc import Callable

import numpy as np
import torch

from jamlab.algorithms.deep.compiler.symbols import Axes, Operand, Symbols, Untranslatable
from jamlab.algorithms.deep.kernels.interpreter import Integers, Operation

# These only move elements, or fill with zeros, so Torch can apply them to the places themselves.
MOVES = {"cat", "stack", "clone", "flip", "repeat", "roll", "select_backward", "slice_backward"}
# These give the same values whatever their arguments hold.
FILLS = {"zeros", "ones", "full", "arange", "linspace", "eye", "scalar_tensor", "lift_fresh", "zero_"}
FILLS |= {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
FILLS |= {"empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided"}
# How to draw the same numbers again
DRAWS = {"randn": "normal_", "randn_like": "normal_", "rand": "uniform_", "rand_like": "uniform_"}
# ATen's numbers for the `reduction` of a loss
_NO_REDUCTION, _MEAN, _SUM = range(3)


def _primitive(operation: Operation) -> Callable[..., Symbols]:
    return lambda first, *others: first.apply(operation, *others)


_exp = _primitive(Operation.EXP)
_log = _primitive(Operation.LOG)
_log1p = _primitive(Operation.LOG1P)
_sqrt = _primitive(Operation.SQRT)
_floor = _primitive(Operation.FLOOR)
_maximum = _primitive(Operation.MAXIMUM)
_minimum = _primitive(Operation.MINIMUM)


def _sum(x: Symbols, dim: Axes = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Symbols:
    return x.reduce(Operation.ADD, dim, keepdim)


def _mean(x: Symbols, dim: Axes = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Symbols:
    total = _sum(x, dim, keepdim)
    count = x.places.size / total.places.size
    return total / count


def _variance(x: Symbols, dim: Axes = None, correction: float | None = None, keepdim: bool = False) -> Symbols:
    if correction is None:
        correction = 1
    deviations = x - _mean(x, dim, keepdim=True)
    squares = _sum(deviations * deviations, dim, keepdim)
    count = x.places.size / squares.places.size
    return squares / (count - correction)


def _amax(x: Symbols, dim: Axes = None, keepdim: bool = False) -> Symbols:
    return x.reduce(Operation.MAXIMUM, dim, keepdim)


def _amin(x: Symbols, dim: Axes = None, keepdim: bool = False) -> Symbols:
    # The lesser of twin critics is one instruction and not four. With a batch of 2, the pair might be two samples.
    if isinstance(dim, tuple) and len(dim) == 1 and x.shape[dim[0]] == 2 and x.assembler.batch != 2:
        first, second = np.split(x.places, 2, dim[0])
        lesser = _minimum(x.like(first), x.like(second))
        return lesser if keepdim else x.like(lesser.places.squeeze(dim))
    return -_amax(-x, dim, keepdim)


def _indices(x: Symbols, dim: int) -> Integers:
    """0, 1, 2... along that axis, in a shape that broadcasts with x."""
    shape = [1] * len(x.shape)
    shape[dim] = x.shape[dim]
    return np.arange(x.shape[dim]).reshape(shape)


def _argmax(x: Symbols, dim: int, keepdim: bool = False) -> Symbols:
    """The least index that has the greatest value. Only the greatest can be reduced to, so indices are negated."""
    is_greatest = x.equals(_amax(x, dim, keepdim=True))
    negated_indices = is_greatest.where(-_indices(x, dim), -x.shape[dim])
    return -_amax(negated_indices, dim, keepdim)


def _max(x: Symbols, dim: int | None = None, keepdim: bool = False) -> Symbols | tuple[Symbols, Symbols]:
    if dim is None:
        return _amax(x)
    return _amax(x, dim, keepdim), _argmax(x, dim, keepdim)


def _min(x: Symbols, dim: int | None = None, keepdim: bool = False) -> Symbols | tuple[Symbols, Symbols]:
    if dim is None:
        return _amin(x)
    return _amin(x, (dim,), keepdim), _argmax(-x, dim, keepdim)


def _moved_last(x: Symbols, dim: int, new_axis: int) -> Symbols:
    """With `dim` as the last axis, and then a new one of length 1."""
    return x.like(np.expand_dims(np.moveaxis(x.places, dim, -1), new_axis))


def _one_hot(index: Symbols, dim: int, choices: int) -> Symbols:
    """Shaped (..., indices, choices). No instruction can look up a row by a value, so every choice is compared."""
    return _moved_last(index, dim, -1).equals(np.arange(choices))


def _gather(x: Symbols, dim: int, index: Symbols, sparse_grad: bool = False) -> Symbols:
    chosen = _one_hot(index, dim, x.shape[dim])
    picked = _sum(chosen.where(_moved_last(x, dim, -2), 0), -1)
    return x.like(np.moveaxis(picked.places, -1, dim))


def _scatter_add(x: Symbols, dim: int, index: Symbols, values: Symbols) -> Symbols:
    chosen = _one_hot(index, dim, x.shape[dim])
    added = _sum(chosen.where(_moved_last(values, dim, -1), 0), -2)
    return x + x.like(np.moveaxis(added.places, -1, dim))


def _scatter(x: Symbols, dim: int, index: Symbols, values: Operand) -> Symbols:
    if index.shape[dim] != 1:
        raise Untranslatable("it scatters to several places at once")
    return index.equals(_indices(x, dim)).where(values, x)


def _log_sum_exp(x: Symbols, dim: Axes, keepdim: bool = False) -> Symbols:
    greatest = _amax(x, dim, keepdim=True)
    shift = _abs(greatest).equals(math.inf).where(0, greatest)  # infinity less itself would be NaN
    result = _log(_sum(_exp(x - shift), dim, keepdim=True)) + shift
    if keepdim:
        return result
    return _sum(result, dim)  # of one term, which drops the axes


def _log_softmax(x: Symbols, dim: int, half_to_float: bool) -> Symbols:
    lowered = x - _amax(x, dim, keepdim=True)
    return lowered - _log(_sum(_exp(lowered), dim, keepdim=True))


def _power(x: Symbols | float, exponent: Symbols | float) -> Symbols:
    if not isinstance(x, Symbols):
        assert isinstance(exponent, Symbols)
        return exponent.assembler.symbols(x).apply(Operation.POWER, exponent)
    if isinstance(exponent, Symbols) or exponent not in (1, 2, 3, 4):
        return x.apply(Operation.POWER, exponent)
    product = x  # products are vectorised, and POWER is not
    for _ in range(int(exponent) - 1):
        product = product * x
    return product


def _clamp(x: Symbols, low: "Operand | None" = None, high: "Operand | None" = None) -> Symbols:
    if low is not None:
        x = _maximum(x, low)
    if high is not None:
        x = _minimum(x, high)
    return x


def _abs(x: Symbols) -> Symbols:
    return _maximum(x, -x)


def _sign(x: Symbols) -> Symbols:
    return (x > 0) - (x < 0)


def _sigmoid(x: Symbols) -> Symbols:
    return 1 / (1 + _exp(-x))


def _convert(x: Symbols, dtype: torch.dtype | None = None, **placement: object) -> Symbols:
    if dtype is None or dtype.is_floating_point:
        return x
    if dtype == torch.bool:
        return x.where(1, 0)
    return _sign(x) * _floor(_abs(x))  # whole numbers, rounded towards 0


def _reduced(losses: Symbols, reduction: int) -> Symbols:
    if reduction == _NO_REDUCTION:
        return losses
    return _mean(losses) if reduction == _MEAN else _sum(losses)


def _huber(x: Symbols, target: Symbols, reduction: int = _MEAN, delta: float = 1.0) -> Symbols:
    """One formula for both pieces: half the square while `bounded` is the error, and a line beyond."""
    error = x - target
    bounded = _clamp(error, -delta, delta)
    return _reduced(bounded * (error - bounded * 0.5), reduction)


def _huber_backward(gradient: Symbols, x: Symbols, target: Symbols, reduction: int, delta: float) -> Symbols:
    share = 1 / x.places.size if reduction == _MEAN else 1
    return _clamp(x - target, -delta, delta) * gradient * share


def _smooth_l1(x: Symbols, target: Symbols, reduction: int = _MEAN, beta: float = 1.0) -> Symbols:
    return _huber(x, target, reduction, beta) * (1 / beta)


def _smooth_l1_backward(gradient: Symbols, x: Symbols, target: Symbols, reduction: int, beta: float) -> Symbols:
    return _huber_backward(gradient, x, target, reduction, beta) * (1 / beta)


def _squared_error(x: Symbols, target: Symbols, reduction: int = _MEAN) -> Symbols:
    return _reduced(_power(x - target, 2), reduction)


def _squared_error_backward(gradient: Symbols, x: Symbols, target: Symbols, reduction: int) -> Symbols:
    return _huber_backward(gradient, x, target, reduction, math.inf) * 2


def _softplus(x: Symbols, beta: float = 1, threshold: float = 20) -> Symbols:
    is_linear = x * beta > threshold
    return is_linear.where(x, _log1p(_exp(x * beta)) * (1 / beta))


def _softplus_backward(gradient: Symbols, x: Symbols, beta: float, threshold: float) -> Symbols:
    is_linear = x * beta > threshold
    return gradient * is_linear.where(1, _sigmoid(x * beta))


# In a rule for a derivative, `gradient` is that of the result, `x` the input, and `y` the result.
RULES: dict[str, Callable[..., Symbols | tuple[Symbols, ...]]] = {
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
    "softplus_backward": _softplus_backward,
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
    "smooth_l1_loss": _smooth_l1,
    "smooth_l1_loss_backward": _smooth_l1_backward,
    "mse_loss": _squared_error,
    "mse_loss_backward": _squared_error_backward,
}
# For truth values only
ON_BOOLEANS = {"bitwise_not": "logical_not", "bitwise_and": "logical_and", "bitwise_or": "logical_or"}
