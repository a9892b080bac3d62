"""Index tables for polynomials. A monomial is a sorted tuple of variables: (0, 0, 1) is u0^2 u1."""

import functools
import itertools
import math
from typing import NamedTuple

Monomial = tuple[int, ...]
Table = tuple[int, ...]


def coefficient_count(dim: int, degree: int) -> int:
    return math.comb(dim + degree, degree)


def of_degree(dim: int, degree: int) -> list[Monomial]:
    return list(itertools.combinations_with_replacement(range(dim), degree))


def symmetric_pairs(dim: int) -> list[Monomial]:
    """The entries ``a <= b`` of a symmetric matrix, in the order that packs them."""
    return of_degree(dim, 2)


def up_to(dim: int, degree: int) -> list[Monomial]:
    return [monomial for order in range(degree + 1) for monomial in of_degree(dim, order)]


@functools.cache
def raising(dim: int, degree: int) -> tuple[Table, Table]:
    """Each monomial of this degree as one of the degree below, times a variable."""
    below = {monomial: i for i, monomial in enumerate(of_degree(dim, degree - 1))}
    monomials = of_degree(dim, degree)
    return tuple(below[m[:-1]] for m in monomials), tuple(m[-1] for m in monomials)


@functools.cache
def equal_moments(dim: int, degree: int) -> Table:
    """For each entry of the flattened Gram matrix, the first entry with the same product."""
    first: dict[Monomial, int] = {}
    products = itertools.product(up_to(dim, degree), repeat=2)
    return tuple(first.setdefault(tuple(sorted(a + b)), i) for i, (a, b) in enumerate(products))


@functools.cache
def unpacking(dim: int) -> Table:
    """For each entry of a flattened symmetric matrix, its place among the packed pairs."""
    place = {pair: i for i, pair in enumerate(symmetric_pairs(dim))}
    return tuple(place[min(a, b), max(a, b)] for a in range(dim) for b in range(dim))


class Derivatives(NamedTuple):
    """A flattened (derivative, monomial) matrix: each entry is a factor times a monomial."""

    factors: tuple[float, ...]
    monomials: Table


@functools.cache
def derivatives(dim: int, degree: int, order: int) -> Derivatives:
    """All partial derivatives of one order, of all monomials up to ``degree``."""
    place = {monomial: i for i, monomial in enumerate(up_to(dim, degree))}
    factors, lowered = [], []
    for variables, monomial in itertools.product(of_degree(dim, order), place):
        factor, rest = 1.0, list(monomial)
        for variable in variables:
            factor *= rest.count(variable)
            if factor:
                rest.remove(variable)
        factors.append(factor)
        lowered.append(place[tuple(rest)])
    return Derivatives(tuple(factors), tuple(lowered))
