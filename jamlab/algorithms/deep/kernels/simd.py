"""A few vector registers of floats as one value in numba, and the pointers that they are loaded through.

Numba vectorises loops, but cannot keep a tile of a matrix product in registers. LLVM maps this type to any CPU.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

# Floats in a register, and registers in a value. Four values and their operands must fit the CPU's 32 or 16 registers.
WIDTH, REGISTERS = (16, 4) if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else (8, 2)
LANES = WIDTH * REGISTERS

Lanes = Any
Pointer = Any  # to float32


class _LanesType(types.Type):
    pass


_LANES, _POINTER, _VECTOR = _LanesType("lanes"), types.CPointer(types.float32), ir.VectorType(ir.FloatType(), LANES)
_ZEROS = ir.Constant(_VECTOR, None)


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _instruction(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes a function for compiled code of one that takes LLVM's builder and the arguments."""

    def wrap(emit: Callable[..., Any]) -> Any:
        typed = signature, lambda context, builder, _, arguments: emit(builder, *arguments)
        by_count = [lambda _, a: typed, lambda _, a, b: typed, lambda _, a, b, c: typed]
        return intrinsic(by_count[len(signature.args) - 1])  # numba takes no `*arguments` here

    return wrap


def _pick(builder: Any, first: Any, second: Any, places: Any) -> Any:
    places = list(places)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(ir.IntType(32), len(places)), places))


def _read(builder: Any, start: Any, count: int) -> Any:
    return builder.load(builder.bitcast(start, ir.VectorType(ir.FloatType(), count).as_pointer()), align=4)


def _write(builder: Any, start: Any, values: Any) -> None:
    builder.store(values, builder.bitcast(start, values.type.as_pointer()), align=4)


def _call(builder: Any, name: str, *values: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(values))
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32"), values)


@_instruction(_POINTER(types.int64))
def pointer(builder: Any, address: Any) -> Pointer:
    return builder.inttoptr(address, ir.FloatType().as_pointer())


@_instruction(_POINTER(_POINTER, types.int64))
def moved(builder: Any, start: Pointer, floats: Any) -> Pointer:
    return builder.gep(start, [floats])


@_instruction(_LANES(_POINTER, types.int64))
def load(builder: Any, start: Pointer, index: Any) -> Lanes:
    return _read(builder, builder.gep(start, [index]), LANES)


@_instruction(types.void(_POINTER, types.int64, _LANES))
def store(builder: Any, start: Pointer, index: Any, values: Lanes) -> None:
    _write(builder, builder.gep(start, [index]), values)


@_instruction(_LANES(types.UniTuple(_POINTER, 4), types.int64))
def load_each(builder: Any, starts: Any, index: Any) -> Lanes:
    """One register from each of the first `REGISTERS` pointers."""
    parts = [_read(builder, builder.gep(each, [index]), WIDTH) for each in cgutils.unpack_tuple(builder, starts)]
    parts = parts[:REGISTERS]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [_pick(builder, first, second, range(2 * first.type.count)) for first, second in pairs]
    return parts[0]


@_instruction(_LANES(_POINTER, types.int64))
def load_repeated(builder: Any, start: Pointer, index: Any) -> Lanes:
    """The same `WIDTH` floats in every register."""
    part = _read(builder, builder.gep(start, [index]), WIDTH)
    return _pick(builder, part, part, list(range(WIDTH)) * REGISTERS)


@_instruction(_LANES(types.float32))
def spread(builder: Any, number: Any) -> Lanes:
    return _pick(builder, builder.insert_element(_ZEROS, number, ir.IntType(32)(0)), _ZEROS, [0] * LANES)


@_instruction(_LANES(_LANES, _LANES, _LANES))
def multiply_add(builder: Any, first: Lanes, second: Lanes, total: Lanes) -> Lanes:
    return _call(builder, "fmuladd", first, second, total)


@_instruction(_LANES(_LANES))
def square_root(builder: Any, values: Lanes) -> Lanes:
    return _call(builder, "sqrt", values)


@_instruction(_LANES(_LANES))
def rectified(builder: Any, values: Lanes) -> Lanes:
    """NaN stays NaN, so that a run that diverges shows it."""
    return builder.select(builder.fcmp_ordered(">", _ZEROS, values), _ZEROS, values)


@_instruction(_LANES(_LANES, _LANES))
def gated(builder: Any, values: Lanes, gates: Lanes) -> Lanes:
    """0 wherever the gate is not positive."""
    return builder.select(builder.fcmp_ordered(">", gates, _ZEROS), values, _ZEROS)


@_instruction(types.boolean(_LANES))
def any_set(builder: Any, values: Lanes) -> Any:
    flags = builder.bitcast(builder.fcmp_unordered("!=", values, _ZEROS), ir.IntType(LANES))
    return builder.icmp_unsigned("!=", flags, flags.type(0))


@_instruction(types.void(types.UniTuple(_POINTER, 4), types.int64, types.UniTuple(_LANES, 4)))
def store_sums(builder: Any, starts: Any, index: Any, four: Any) -> None:
    """At each pointer, the sum of each register of one value."""
    values = cgutils.unpack_tuple(builder, four)
    parts = [_pick(builder, each, each, range(at, at + WIDTH)) for each in values for at in range(0, LANES, WIDTH)]
    run = WIDTH  # lanes that still belong to one sum
    while run > 1:
        run //= 2
        lower = [place for place in range(2 * WIDTH) if place // run % 2 == 0]
        parts = [
            builder.fadd(_pick(builder, *pair, lower), _pick(builder, *pair, [place + run for place in lower]))
            for pair in zip(parts[::2], parts[1::2], strict=True)
        ]
    for at, start in zip(range(0, WIDTH, REGISTERS), cgutils.unpack_tuple(builder, starts), strict=True):
        _write(builder, builder.gep(start, [index]), _pick(builder, parts[0], parts[0], range(at, at + REGISTERS)))


def _give_operator(function: Any, name: str) -> None:
    apply = _instruction(_LANES(_LANES, _LANES))(lambda builder, first, second: getattr(builder, name)(first, second))
    overload(function)(lambda first, second: (lambda first, second: apply(first, second)) if first == _LANES else None)


for _pair in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul"), (operator.truediv, "fdiv")):
    _give_operator(*_pair)
