"""Lengths that only the running graph knows, such as a batch's rows, as products of symbols.

A rule must be sure that an axis holds whole rows, or that two shapes line up. With symbols it can
be, for all the batches that one trace serves.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

TYPICAL_LENGTH = 16  # of an axis about which nothing is known


class Symbol(NamedTuple):
    key: tuple[int, ...]  # Two symbols with the same key are the same number.
    typical: int = TYPICAL_LENGTH  # It only chooses between two ways that are both right.
    is_steady: bool = False  # It is an input's, and so the same in every iteration of a loop.
    is_rows: bool = False  # A batch that is shared has two rows or more.


@dataclass(frozen=True)
class Product:
    """A whole number times one or more symbols."""

    factor: int
    symbols: tuple[Symbol, ...]

    def __mul__(self, other: "Size") -> "Size":
        factor, symbols = _parts(other)
        return _size(self.factor * factor, self.symbols + symbols)

    __rmul__ = __mul__


Size: TypeAlias = int | Product
Shape: TypeAlias = tuple[Size, ...]


def symbol(owner: int, axis: int) -> Product:
    return Product(1, (Symbol((owner, axis)),))


def input_symbol(owner: int, axis: int, typical: int) -> Product:
    return Product(1, (Symbol((owner, axis), typical, is_steady=True),))


def rows_symbol(typical: int) -> Product:
    return Product(1, (Symbol((), typical, is_steady=True, is_rows=True),))


def is_steady(size: Size) -> bool:
    return all(each.is_steady for each in _parts(size)[1])


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def quotient(size: Size, divisor: Size) -> Size | None:
    """Return `size / divisor`, or None unless that is sure to be a whole number."""
    factor, symbols = _parts(size)
    their_factor, their_symbols = _parts(divisor)
    if not their_factor or factor % their_factor or Counter(their_symbols) - Counter(symbols):
        return None
    return _size(factor // their_factor, (Counter(symbols) - Counter(their_symbols)).elements())


def divides(divisor: Size, size: Size) -> bool:
    return quotient(size, divisor) is not None


def add(size: Size, other: Size) -> Size | None:
    """Return their sum, or None if that is no product."""
    if size == 0 or other == 0:
        return other if size == 0 else size
    factor, symbols = _parts(size)
    their_factor, their_symbols = _parts(other)
    return _size(factor + their_factor, symbols) if symbols == their_symbols else None


def may_be_one(size: Size) -> bool:
    """Return whether an axis of this length might be broadcast."""
    factor, symbols = _parts(size)
    return factor == 1 and not any(each.is_rows for each in symbols)


def broadcast(sizes: Iterable[Size]) -> Size | None:
    """Return the length that axes of these lengths broadcast to, or None if it is unknown."""
    distinct = list(dict.fromkeys(sizes))
    certain = [size for size in distinct if not may_be_one(size)]
    if certain:
        return min(certain, key=lambda size: len(_parts(size)[1]))
    return distinct[0] if len(distinct) == 1 else None


def typical(size: Size) -> int:
    factor, symbols = _parts(size)
    return factor * math.prod(each.typical for each in symbols)


def _parts(size: Size) -> tuple[int, tuple[Symbol, ...]]:
    return (size.factor, size.symbols) if isinstance(size, Product) else (size, ())


def _size(factor: int, symbols: Iterable[Symbol]) -> Size:
    ordered = tuple(sorted(symbols))
    return Product(factor, ordered) if factor and ordered else factor
