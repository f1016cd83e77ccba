"""What a reward expression compares: a column with another, or with a number."""

import ast
from collections.abc import Iterator
from enum import IntEnum
from itertools import combinations
from typing import NamedTuple

from raycal.logs.expression import parse

Summand = tuple[float, str | ast.expr | None]  # a coefficient and a column, a nonlinear part, or the number 1


class Context(IntEnum):
    BARE = 0  # a summand of the reward itself, as in `Sold - Bought`, where more is simply better
    WRAPPED = 1  # within a function, a product or an inequality
    ERROR = 2  # within abs or a square


class Comparison(NamedTuple):
    left: str
    right: str | float
    context: Context


def comparisons(expression: str | None) -> list[Comparison]:
    """The differences, ratios and inequalities of a qualified expression, errors first."""
    if expression is None:
        return []
    tree, names = parse(expression)
    found = _in_sum(_summands(tree, names), names, Context.BARE)
    return sorted(found, key=lambda comparison: -comparison.context)


def _summands(node: ast.expr, names: dict[str, str], scale: float = 1.0) -> list[Summand]:
    match node:
        case ast.Constant(value=int() | float() as value):
            return [(scale * value, None)]
        case ast.Name(id=name) if name in names:
            return [(scale, names[name])]
        case ast.UnaryOp(ast.USub() | ast.UAdd() as op, operand):
            return _summands(operand, names, -scale if isinstance(op, ast.USub) else scale)
        case ast.BinOp(left, ast.Add() | ast.Sub() as op, right):
            sign = -1 if isinstance(op, ast.Sub) else 1
            return _summands(left, names, scale) + _summands(right, names, sign * scale)
        case ast.BinOp(left, ast.Mult() | ast.Div() as op, right):
            is_product = isinstance(op, ast.Mult)
            match _summands(left, names, scale), _summands(right, names):
                case terms, [(factor, None)] if factor:
                    return [(c * factor if is_product else c / factor, part) for c, part in terms]
                case [(factor, None)], terms if is_product:
                    return [(c * factor, part) for c, part in terms]
    return [(scale, node)]


def _in_sum(terms: list[Summand], names: dict[str, str], context: Context) -> Iterator[Comparison]:
    columns = [(c, part) for c, part in terms if isinstance(part, str) and c]
    constants = [c for c, part in terms if part is None]
    for (a, left), (b, right) in combinations(columns, 2):
        if left != right and (a == -b or (a * b < 0 and context == Context.ERROR)):
            yield Comparison(left, right, context)
    if context == Context.ERROR and len(columns) == 1 and len(terms) == len(constants) + 1 > 1:
        yield Comparison(columns[0][1], float(f"{-sum(constants) / columns[0][0]:.12g}") + 0.0, context)
    for _, part in terms:
        if isinstance(part, ast.expr):
            yield from _in_nonlinear(part, names, context)


def _in_nonlinear(node: ast.expr, names: dict[str, str], context: Context) -> Iterator[Comparison]:
    inner = Context.WRAPPED
    match node:
        case ast.Compare(left, _, rights):
            for a, b in zip([left, *rights], rights, strict=False):
                yield from _in_sum(_summands(a, names) + _summands(b, names, -1), names, inner)
            return
        case ast.BinOp(left, ast.Div(), right):
            match _summands(left, names), _summands(right, names):
                case [(_, str() as above)], [(_, str() as below)] if above != below:
                    yield Comparison(above, below, context)
        case ast.Call(ast.Name(id="abs" | "square")) | ast.BinOp(_, ast.Pow(), ast.Constant(value=2 | 4)):
            inner = Context.ERROR
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr):
            yield from _in_sum(_summands(child, names), names, inner)
