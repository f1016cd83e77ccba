"""Reward expressions: arithmetic over columns, turned into numpy calls and never run as Python."""

import ast
import re
from collections.abc import Callable, Collection, Sequence
from functools import reduce
from typing import Any

import numpy as np

from raycal.errors import InputError, unknown
from raycal.logs.names import find_column, without_unit

Term = Callable[[np.ndarray, np.ndarray], Any]
MAX_LENGTH = 4000
_QUOTED = r"`[^`]*`|'[^']*'|\"[^\"]*\""
_WORD = r"(?<![\w.])(?!(?:and|or|not|if|else)\b)[^\W\d]\w*(?:\.[^\W\d]\w*)*\b(?!\s*\()"
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.Mod: np.mod,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    **{name: (getattr(np, name), 1) for name in ("abs", "sqrt", "square", "exp", "log", "sign")},
    **{name: (getattr(np, name), 1) for name in ("sin", "cos", "tanh")},
    "min": (np.minimum, 2),
    "max": (np.maximum, 2),
    "clip": (np.clip, 3),
    "where": (np.where, 3),
}


def qualify_columns(text: str, columns: Collection[str]) -> str:
    """The expression with each column under its full name, in backticks."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"The reward expression is longer than {MAX_LENGTH} characters. Log it as a column.")
    spellings = {*columns, *map(without_unit, columns)}
    phrases = [name for name in spellings if re.match(r"[^\W\d]", name) and not name.isidentifier()]
    bare = [rf"(?<![\w.]){re.escape(name)}(?!\w)" for name in sorted(phrases, key=len, reverse=True)]

    def quote(match: re.Match[str]) -> str:
        name = match[0][1:-1] if match[0][0] in "`'\"" else match[0]
        try:
            return f"`{find_column(name, columns)}`"
        except InputError as error:
            raise InputError(f"In the reward: {error} Put a name with spaces in `backticks`.") from None

    return re.sub("|".join([_QUOTED, *bare, _WORD]), quote, text.strip())


def columns_in(expression: str | None) -> list[str]:
    return list(dict.fromkeys((expression or "").split("`")[1::2]))


def parse(expression: str) -> tuple[ast.expr, dict[str, str]]:
    """The syntax tree of a qualified expression, and the column behind each of its variables."""
    parts = expression.split("`")
    source = "".join(f" _{i} " if i % 2 else part.replace("^", "**") for i, part in enumerate(parts))
    names = {f"_{i}": parts[i] for i in range(1, len(parts), 2)}
    return ast.parse(" ".join(source.split()), mode="eval").body, names


def compile_reward(expression: str, columns: Sequence[str], action_columns: Sequence[str]) -> Term:
    """A qualified expression as (next states [n, columns], action values [n, action columns]) -> [n]."""
    try:
        tree, names = parse(expression)
        term = _term(tree, {key: _column(name, columns, action_columns) for key, name in names.items()})
    except InputError:
        raise
    except (SyntaxError, ValueError, RecursionError, OverflowError, MemoryError):
        raise InputError(
            f"Cannot read the reward {expression!r}. It may hold columns, numbers, + - * / ** %, "
            f"comparisons, and, or, not, if-else and the functions {', '.join(_FUNCTIONS)}."
        ) from None

    def reward(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        rewards = np.empty(len(states), np.float32)
        with np.errstate(all="ignore"):
            rewards[:] = term(states, actions)
        return rewards

    return reward


def _column(name: str, columns: Sequence[str], action_columns: Sequence[str]) -> Term:
    if name in action_columns:
        action = action_columns.index(name)
        return lambda _, actions: actions[:, action].astype(float)
    if name not in columns:
        raise InputError(f"The reward uses {name!r}, which is neither an observation nor an action.")
    state = columns.index(name)
    return lambda states, _: states[:, state].astype(float)


def _term(node: ast.expr, variables: dict[str, Term]) -> Term:
    def call(function: Callable[..., Any], *nodes: ast.expr) -> Term:
        return _apply(function, *(_term(child, variables) for child in nodes))

    def fold(function: Callable[..., Any], terms: list[Term]) -> Term:
        return reduce(lambda left, right: _apply(function, left, right), terms)

    match node:
        case ast.Constant(value=int() | float() as value):
            number = float(value)
            return lambda *_: number
        case ast.Name(id=name) if name in variables:
            return variables[name]
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return call(_OPERATORS[type(op)], operand)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return call(_OPERATORS[type(op)], left, right)
        case ast.BoolOp(op, values):
            return fold(_OPERATORS[type(op)], [_term(value, variables) for value in values])
        case ast.Compare(left, ops, rights) if all(type(op) in _OPERATORS for op in ops):
            pairs = zip(ops, [left, *rights], rights, strict=False)
            return fold(np.logical_and, [call(_compare(_OPERATORS[type(op)]), a, b) for op, a, b in pairs])
        case ast.IfExp(test, body, orelse):
            return call(np.where, test, body, orelse)
        case ast.Call(ast.Name(id=name), arguments, []) if name not in variables:
            if name not in _FUNCTIONS:
                raise unknown("function", name, _FUNCTIONS)
            function, count = _FUNCTIONS[name]
            if count == 2 and len(arguments) >= 2:
                return fold(function, [_term(argument, variables) for argument in arguments])
            if len(arguments) != count:
                raise InputError(f"In the reward, {name}() takes {count} value(s), not {len(arguments)}.")
            return call(function, *arguments)
    raise SyntaxError


def _compare(operator: Callable[..., Any]) -> Callable[..., Any]:
    """Compares in the log's own precision, so that a logged 0.1 equals 0.1."""
    return lambda left, right: operator(np.float32(left), np.float32(right))


def _apply(function: Callable[..., Any], *terms: Term) -> Term:
    # A truth value becomes 0 or 1, so that it can be negated and added.
    return lambda states, actions: np.asarray(function(*[term(states, actions) for term in terms]), float)
