"""Functions of one float32 that LLVM can vectorise, as it cannot those of the C library. They err by a bit or two."""

import math

import numba
import numpy as np

Float = np.float32
_ROUNDER = Float(1.5 * 2**23)  # adding it leaves the nearest whole number in the lowest bits
_LOG_2_HIGH = Float(round(math.log(2) * 2**12) / 2**12)  # so short that its multiples are exact
_LOG_2_LOW = Float(math.log(2) - float(_LOG_2_HIGH))
_ROOT_HALF_BITS = Float(math.sqrt(0.5)).view(np.int32)
_EXP_SERIES = tuple(Float(1 / math.factorial(order)) for order in range(7, -1, -1))
_ATANH_SERIES = tuple(Float(1 / order) for order in range(9, 0, -2))


@numba.njit(cache=True)
def either(condition: bool, first: Float, second: Float) -> Float:
    return first if condition else second


@numba.njit(cache=True, fastmath={"contract"})
def exp(value: Float) -> Float:
    """2 ** n times Taylor's series for the rest."""
    value = either(value < -110, Float(-110), either(value > 90, Float(90), value))
    rounded = Float(value * Float(1 / math.log(2)) + _ROUNDER)
    rest = value - (rounded - _ROUNDER) * _LOG_2_HIGH - (rounded - _ROUNDER) * _LOG_2_LOW
    series = Float(0)
    for coefficient in _EXP_SERIES:
        series = series * rest + coefficient
    power = np.int32(rounded.view(np.int32) - Float(_ROUNDER).view(np.int32))
    half = power >> 1  # 2 ** n itself may lie outside a float's range
    return series * np.int32((half + 127) << 23).view(Float) * np.int32((power - half + 127) << 23).view(Float)


@numba.njit(cache=True, error_model="numpy", fastmath={"contract"})
def log(value: Float) -> Float:
    """n log 2, and for the factor m that is left near 1, the series of 2 atanh((m - 1) / (m + 1))."""
    tiny = value < Float(2**-100)  # a denormal number has no power of two in its bits
    bits = Float(either(tiny, value * Float(2**32), value)).view(np.int32)
    power = np.int32(bits - _ROOT_HALF_BITS) >> 23
    factor = np.int32(bits - (power << 23)).view(Float)
    ratio, series = (factor - Float(1)) / (factor + Float(1)), Float(0)
    for coefficient in _ATANH_SERIES:
        series = series * ratio * ratio + coefficient
    twos = Float(np.int32(power - 32 * tiny))
    result = Float(2) * ratio * series + twos * _LOG_2_LOW + twos * _LOG_2_HIGH
    unusual = either(value == 0, Float(-np.inf), either(value > 0, value, Float(np.nan)))
    return either((value > 0) & (value < np.inf), result, unusual)
