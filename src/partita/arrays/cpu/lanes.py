"""Arithmetic on LLVM vectors, which LLVM lowers to whatever vectors the CPU has.

A function under ``@lanewise`` runs once, at compile time: its operators emit instructions.
"""

import inspect
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 64
I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()


def _binary(on_floats: str, on_integers: str) -> Callable[["Lanes", Any], "Lanes"]:
    def apply(self: "Lanes", other: Any) -> "Lanes":
        left, right = self.matched(other)
        if self.is_float:
            return self.wrap(getattr(self.builder, on_floats)(left, right, flags=["contract"]))
        return self.wrap(getattr(self.builder, on_integers)(left, right))

    return apply


class Lanes:
    """A scalar or vector value. Scalars and Python numbers are broadcast."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value
        self.count = getattr(value.type, "count", 0)
        self.element = value.type.element if self.count else value.type
        self.is_float = self.element in (F32, F64)
        self.shape, self.dtype = (self.count,), self.element

    __add__ = __radd__ = _binary("fadd", "add")
    __mul__ = __rmul__ = _binary("fmul", "mul")
    __sub__ = _binary("fsub", "sub")
    __truediv__ = _binary("fdiv", "")
    __xor__ = _binary("", "xor")
    __and__ = _binary("", "and_")
    __or__ = _binary("", "or_")
    __lshift__ = _binary("", "shl")
    __rshift__ = _binary("", "lshr")
    signed_shift = _binary("", "ashr")

    def __neg__(self) -> "Lanes":
        return self.wrap(self.builder.fneg(self.value))

    def __rsub__(self, other: Any) -> "Lanes":
        return self.like(other) - self

    def __rtruediv__(self, other: Any) -> "Lanes":
        return self.like(other) / self

    def __pow__(self, power: float) -> "Lanes":
        return {2: lambda: self * self, -0.5: lambda: 1 / self.sqrt()}[power]()

    def __lt__(self, other: Any) -> "Lanes":
        return self.wrap(self.builder.fcmp_ordered("<", *self.matched(other)))

    def __gt__(self, other: Any) -> "Lanes":
        return self.wrap(self.builder.fcmp_ordered(">", *self.matched(other)))

    def is_nonzero(self) -> "Lanes":
        return self.wrap(self.builder.icmp_unsigned("!=", *self.matched(0)))

    def wrap(self, value: ir.Value) -> "Lanes":
        return Lanes(self.builder, value)

    def like(self, other: Any) -> "Lanes":
        """A number or scalar in this value's type and shape."""
        if not isinstance(other, Lanes):
            other = self.wrap(self.element(other))
        return other.to(self.element).spread(self.count)

    def matched(self, other: Any) -> tuple[ir.Value, ir.Value]:
        if isinstance(other, Lanes) and other.count > self.count:
            return other.like(self).value, other.value
        return self.value, self.like(other).value

    def spread(self, count: int = LANES) -> "Lanes":
        """A scalar in every lane."""
        if self.count or not count:
            return self
        empty = ir.VectorType(self.element, count)(ir.Undefined)
        return self.wrap(self.builder.insert_element(empty, self.value, I32(0))).shuffle(
            [0] * count
        )

    def shuffle(self, order: list[int], other: "Lanes | None" = None) -> "Lanes":
        """The lanes named by ``order``, counting through this vector and then ``other``."""
        mask = ir.VectorType(I32, len(order))(order)
        return self.wrap(self.builder.shuffle_vector(self.value, (other or self).value, mask))

    def halves(self) -> tuple["Lanes", "Lanes"]:
        half = self.count // 2
        return self.shuffle(list(range(half))), self.shuffle(list(range(half, self.count)))

    def joined(self, other: "Lanes") -> "Lanes":
        return self.shuffle(list(range(2 * self.count)), other)

    def to(self, element: ir.Type) -> "Lanes":
        """The same numbers in another type; integers count as signed."""
        if element == self.element:
            return self
        if self.is_float:
            convert = self.builder.fpext if element == F64 else self.builder.fptrunc
        elif element in (F32, F64):
            convert = self.builder.sitofp
        else:
            convert = (
                self.builder.sext if element.width > self.element.width else self.builder.trunc
            )
        return self.wrap(convert(self.value, self._shaped(element)))

    def viewed(self, element: ir.Type) -> "Lanes":
        """The same bits in another type of the same size."""
        return self.wrap(self.builder.bitcast(self.value, self._shaped(element)))

    def packed(self) -> "Lanes":
        """Comparisons as the bits of one word."""
        return self.wrap(self.builder.bitcast(self.value, ir.IntType(self.count)))

    def unpacked(self, count: int = LANES) -> "Lanes":
        """The low bits of a word as comparisons."""
        word = self.to(ir.IntType(count)).value
        return self.wrap(self.builder.bitcast(word, ir.VectorType(ir.IntType(1), count)))

    def lowest_bit(self) -> "Lanes":
        return self.wrap(self.builder.cttz(self.value, ir.IntType(1)(0))).to(I64)

    def count_bits(self) -> "Lanes":
        return self.wrap(self.builder.ctpop(self.value))

    def call(self, name: str) -> "Lanes":
        """An LLVM intrinsic of one floating-point argument."""
        kind = self.value.type
        shape = f"v{self.count}" if self.count else ""
        full_name = f"llvm.{name}.{shape}f{32 if self.element == F32 else 64}"
        function = cgutils.get_or_insert_function(
            self.builder.module, ir.FunctionType(kind, [kind]), full_name
        )
        return self.wrap(self.builder.call(function, [self.value]))

    def select(self, chosen: "Lanes", otherwise: Any) -> "Lanes":
        return self.wrap(self.builder.select(self.value, *chosen.matched(otherwise)))

    def at_least(self, floor: Any) -> "Lanes":
        return (self < floor).select(self.like(floor), self)

    def at_most(self, ceiling: "Lanes") -> "Lanes":
        """The smaller of two integers."""
        is_less = self.wrap(self.builder.icmp_signed("<", *self.matched(ceiling)))
        return is_less.select(self, ceiling)

    def total(self, combine: Callable[..., "Lanes"] = operator.add) -> "Lanes":
        """The sum of the lanes, or another combination, in a fixed order."""
        vector = self
        while vector.count > 1:
            vector = combine(*vector.halves())
        return self.wrap(self.builder.extract_element(vector.value, I32(0)))

    def sqrt(self) -> "Lanes":
        return self.call("sqrt")

    def sign(self) -> "Lanes":
        return (self > 0).select(self.like(1), (self < 0).select(self.like(-1), 0))

    def _shaped(self, element: ir.Type) -> ir.Type:
        return ir.VectorType(element, self.count) if self.count else element


class Memory:
    """A contiguous array, addressed by flat position."""

    def __init__(self, builder: ir.IRBuilder, data: ir.Value, element: ir.Type) -> None:
        self.builder, self.data, self.element = builder, data, element

    def pointer(self, position: "Lanes | int", kind: ir.Type) -> ir.Value:
        offset = I64(position) if isinstance(position, int) else position.to(I64).value
        return self.builder.bitcast(self.builder.gep(self.data, [offset]), kind.as_pointer())

    def prefetch(self, position: Lanes, to_write: bool) -> None:
        pointer = self.pointer(position, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, I32, I32, I32])
        function = cgutils.get_or_insert_function(self.builder.module, kind, "llvm.prefetch.p0")
        self.builder.call(function, [pointer, I32(int(to_write)), I32(2), I32(1)])

    def scalar(self, position: "Lanes | int") -> Lanes:
        return Lanes(self.builder, self.builder.load(self.pointer(position, self.element)))

    def load(self, position: "Lanes | int", count: int = LANES, element: Any = None) -> Lanes:
        pointer = self.pointer(position, ir.VectorType(element or self.element, count))
        return Lanes(self.builder, self.builder.load(pointer, align=4))

    def store(self, position: "Lanes | int", lanes: Lanes) -> None:
        self.builder.store(lanes.value, self.pointer(position, lanes.value.type), align=4)

    def load_where(self, position: Lanes, mask: Lanes) -> Lanes:
        """Other lanes hold 1, and their memory is not touched."""
        ones = mask.wrap(self.element(1)).spread(mask.count).value
        arguments = self.pointer(position, ones.type), I32(4), mask.value, ones
        return mask.wrap(self._masked("load", ones.type, mask.count, arguments))

    def store_where(self, position: Lanes, lanes: Lanes, mask: Lanes) -> None:
        arguments = lanes.value, self.pointer(position, lanes.value.type), I32(4), mask.value
        self._masked("store", ir.VoidType(), mask.count, arguments)

    def _masked(self, verb: str, result: ir.Type, count: int, arguments: Any) -> ir.Value:
        name = f"llvm.masked.{verb}.v{count}f{32 if self.element == F32 else 64}.p0"
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, arguments)


class Accumulator:
    """A value that a loop changes; LLVM keeps it in registers."""

    def __init__(self, start: Lanes) -> None:
        self.builder = start.builder
        self.slot = cgutils.alloca_once_value(start.builder, start.value)

    @property
    def lanes(self) -> Lanes:
        return Lanes(self.builder, self.builder.load(self.slot))

    @lanes.setter
    def lanes(self, lanes: Lanes) -> None:
        self.builder.store(lanes.value, self.slot)


@contextmanager
def loop(start: Lanes | int, stop: Lanes, stride: int = 1) -> Iterator[Lanes]:
    """Emit the body once for each of ``range(start, stop, stride)``."""
    stop = stop.to(I64)
    first = stop.like(start).value
    with cgutils.for_range_slice(stop.builder, first, stop.value, I64(stride)) as (index, _):
        yield stop.wrap(index)


def lanewise(result: Any = types.void) -> Callable[[Callable[..., Any]], Any]:
    """Make a function on ``Lanes`` and ``Memory`` callable from Numba code, inlined."""

    def decorate(function: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
            def wrapped(kind: Any, value: ir.Value) -> Any:
                if kind == types.none:
                    return None
                if isinstance(kind, types.StringLiteral):
                    return kind.literal_value
                if isinstance(kind, types.BaseTuple):
                    return list(map(wrapped, kind.types, cgutils.unpack_tuple(builder, value)))  # type: ignore[attr-defined]
                if not isinstance(kind, types.Array):
                    return Lanes(builder, value)
                data = context.make_array(kind)(context, builder, value).data
                return Memory(builder, data, context.get_data_type(kind.dtype))

            returned = function(*map(wrapped, signature.args, values))
            return context.get_dummy_value() if returned is None else returned.value

        def typer(_context: Any, *kinds: Any) -> Any:
            return result(*kinds), generate

        own = inspect.signature(function)
        first = inspect.Parameter("_context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        typer.__signature__ = own.replace(parameters=[first, *own.parameters.values()])  # type: ignore[attr-defined]
        typer.__name__ = function.__name__
        return intrinsic(prefer_literal=str in function.__annotations__.values())(typer)

    return decorate


def _layout(x: Lanes) -> tuple[ir.Type, int, int]:
    """The integer type, the mantissa's bits and the exponent's bias of a float."""
    return (I32, 23, 127) if x.element == F32 else (I64, 52, 1023)


def polynomial(x: Lanes, coefficients: list[float]) -> Lanes:
    value = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = value * x + coefficient
    return value


def exp_of_minus_abs(x: Lanes) -> Lanes:
    """exp(-|x|) to rounding error, and exactly 0 past the smallest float."""
    integer, mantissa_bits, bias = _layout(x)
    power = (x.call("fabs") * -math.log2(math.e)).at_least(-bias)
    # Adding a huge number rounds the power, and leaves its biased form in the low bits.
    rounder = 1.5 * 2**mantissa_bits + bias
    rounded = power + rounder
    degree = 6 if x.element == F32 else 12
    taylor = [math.log(2) ** n / math.factorial(n) for n in range(degree + 1)]
    scale = (rounded.viewed(integer) << mantissa_bits).viewed(x.element)
    return polynomial(power - (rounded - rounder), taylor) * scale


def log1p(x: Lanes) -> Lanes:
    """log(1 + x) for x in [0, 1], by the series of artanh."""
    ratio = x / (x + 2)
    terms = 7 if x.element == F32 else 16
    return ratio * polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(terms)])


def frexp(x: Lanes) -> tuple[Lanes, Lanes]:
    """The mantissa in [1, 2) and the integer exponent of a positive float."""
    integer, mantissa_bits, bias = _layout(x)
    bits = x.viewed(integer)
    mantissa = bits & ((1 << mantissa_bits) - 1) | (bias << mantissa_bits)
    return mantissa.viewed(x.element), (bits >> mantissa_bits) - bias


def log(x: Lanes) -> Lanes:
    mantissa, exponent = frexp(x)
    return exponent.to(x.element) * math.log(2) + log1p(mantissa - 1)


def softplus(x: Lanes) -> Lanes:
    return x.at_least(0) + log1p(exp_of_minus_abs(x))


def sigmoid(x: Lanes) -> Lanes:
    odds = exp_of_minus_abs(x)
    return (x < 0).select(odds, 1) / (odds + 1)


def uniform(key: Lanes, count: int = LANES) -> Lanes:
    """Draws from (0, 1]: a keyed hash of the lane number, so streams need no state."""
    spread = [lane * 0x9E3779B9 % 2**32 for lane in range(count)]
    bits = key.wrap(ir.VectorType(I32, count)(spread)) + key.to(I32)
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13) ^ (key >> 32).to(I32)) * 0xC2B2AE35
    bits = (bits ^ (bits >> 16)) * 0x7FEB352D
    return ((bits >> 1).to(F32) + 0.5) * 2.0**-31
