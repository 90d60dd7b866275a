"""Expressions (`3 * $x.width`) and references (`down[0].stage[-1 - $i]?`).

Both are parsed with `ast` and walked here against a whitelist. Nothing is handed to `eval`.
"""

import ast
import math
import operator
import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic import BaseModel

from archspec.spec.diagnostics import Fault, shown, unknown
from archspec.spec.values import MAX_NUMBER, comma_hint, unquoted

MAX_CHARACTERS = 500
MAX_ITEMS = 10_000

Lookup = Callable[[str], Any]
_SIGIL = "_dollar_"  # stands for `$`, which Python cannot parse
_NAME, _WORD = re.compile(r"\$(\w+)"), re.compile(r"(?<![$\w])\w+")


class Readable(ABC):
    """A value with parts that an expression may read."""

    @abstractmethod
    def attribute(self, name: str) -> Any: ...

    @abstractmethod
    def item(self, index: int) -> Any: ...


@dataclass(frozen=True)
class Reference:
    """A node's name, then attribute names and index expressions."""

    root: str
    steps: tuple[str | ast.expr, ...]
    optional: bool


def is_expression(value: object) -> bool:
    return isinstance(value, str) and "$" in value


def texts_in(value: Any) -> Iterator[str]:
    """Each text among the values of lists, mappings and declarations, at any depth."""
    pending = [value]
    while pending:
        if isinstance(item := pending.pop(), str):
            yield item
        elif isinstance(item, (list, tuple)):
            pending += reversed(item)
        elif isinstance(item, (dict, BaseModel)):
            pending += reversed(dict(item).values())


def names_in(value: Any) -> list[str]:
    """The names that the expressions in `value` read with `$`."""
    return list(dict.fromkeys(name for text in texts_in(value) for name in _NAME.findall(text)))


def words_in(value: Any) -> set[str]:
    """The words in `value` that have no `$`: literals, and the names in references."""
    return {word for text in texts_in(value) for word in _WORD.findall(text)}


def evaluate(value: Any, lookup: Lookup) -> Any:
    """`value` with its expressions worked out, and its lists as tuples."""
    if isinstance(value, list | tuple):
        return tuple(evaluate(item, lookup) for item in value)
    if isinstance(value, dict):
        return {key: evaluate(item, lookup) for key, item in value.items()}
    return _walk(_parse(value), lookup) if is_expression(value) else value


def evaluate_index(step: ast.expr, lookup: Lookup) -> int:
    return _integer(_walk(step, lookup))


def equal(a: Any, b: Any) -> bool:
    """A number in quotes equals that number. Two words are equal only as they are written."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(equal, a, b, strict=True))
    return bool(a == b if isinstance(a, str) and isinstance(b, str) else unquoted(a) == unquoted(b))


def truth(value: Any) -> bool:
    value = unquoted(value)
    if not isinstance(value, int):
        raise Fault(f"expected true or false, not {shown(value)}", "compare it, as in $n > 0")
    return bool(value)


@lru_cache(maxsize=4096)
def parse_reference(text: str) -> Reference:
    node = _parse(text.strip().removesuffix("?"))
    steps: list[str | ast.expr] = []
    while isinstance(node, ast.Attribute | ast.Subscript):
        steps.insert(0, node.attr if isinstance(node, ast.Attribute) else node.slice)
        node = node.value
    if not isinstance(node, ast.Name) or node.id.startswith(_SIGIL):
        hint = "name a node without $, as in `embed`, `stage[2]` or `attn.scores`"
        raise Fault(f"`{text}` is not a reference to a node", hint)
    return Reference(node.id, tuple(steps), text.strip().endswith("?"))


@lru_cache(maxsize=4096)
def _parse(text: str) -> ast.expr:
    if len(text) > MAX_CHARACTERS:
        raise Fault(f"an expression may have {MAX_CHARACTERS} characters at most")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(" ".join(text.split()).replace("$", _SIGIL), mode="eval").body
    except SyntaxError, ValueError:
        hint = "expressions follow Python's syntax; quote one that holds a comma or a bracket"
        raise Fault(f"cannot read `{text}`", hint) from None


def _number(value: Any) -> int | float:
    value = unquoted(value)
    if not isinstance(value, int | float):
        hint = "read a size from it, such as .width" if isinstance(value, Readable) else ""
        raise Fault(f"expected a number, not {shown(value)}", comma_hint(value) or hint)
    if not abs(value) <= MAX_NUMBER:
        raise Fault("a number in this expression is too large", "the limit is 2 ** 63 - 1")
    return value


def _integer(value: Any) -> int:
    if (value := _number(value)) != int(value):
        raise Fault(f"expected a whole number, not {value:g}", "round down with //")
    return int(value)


def _items(value: Any) -> tuple[Any, ...]:
    if not isinstance(value, tuple):
        raise Fault(f"expected a list, not {shown(value)}")
    return value


def _is_in(value: Any, items: Any) -> bool:
    if str not in map(type, _items(items)):  # the usual case, which a long list needs to be quick
        return value in items or unquoted(value) in items
    return any(equal(value, item) for item in items)


def _numbers(*values: Any) -> list[int | float]:
    return [_number(n) for value in values for n in (value if type(value) is tuple else [value])]


def _exact(value: float) -> int | float:
    return int(value) if _number(value) == int(value) else value


def _power(base: float, exponent: float) -> float:
    _number(math.pow(base, exponent))  # refuse a huge power before computing it exactly
    return base**exponent


def _range(*bounds: Any) -> tuple[int, ...]:
    numbers = range(*map(_integer, bounds))
    if len(numbers) > MAX_ITEMS:
        raise Fault(f"a list may have {MAX_ITEMS:,} items at most")
    return tuple(numbers)


_ARITHMETIC: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: _exact(a / b),
    ast.FloorDiv: lambda a, b: _exact(a // b),
    ast.Mod: operator.mod,
    ast.Pow: _power,
}
_COMPARISONS: dict[type[ast.AST], Callable[[Any, Any], bool]] = {
    ast.Eq: equal,
    ast.NotEq: lambda a, b: not equal(a, b),
    ast.Lt: lambda a, b: _number(a) < _number(b),
    ast.LtE: lambda a, b: _number(a) <= _number(b),
    ast.Gt: lambda a, b: _number(a) > _number(b),
    ast.GtE: lambda a, b: _number(a) >= _number(b),
    ast.In: _is_in,
    ast.NotIn: lambda a, b: not _is_in(a, b),
}
FUNCTIONS: dict[str, Any] = {
    "len": lambda items: len(_items(items)),
    "sum": lambda items: sum(_numbers(items)),
    "min": lambda *values: min(_numbers(*values)),
    "max": lambda *values: max(_numbers(*values)),
    "range": _range,
    "abs": lambda value: abs(_number(value)),
    "round": lambda value: round(_number(value)),
    "ceil": lambda value: math.ceil(_number(value)),
    "sqrt": lambda value: _exact(math.sqrt(_number(value))),
    "exp": lambda value: math.exp(_number(value)),
    "log2": lambda value: _exact(math.log2(_number(value))),
}


def _text(node: ast.AST) -> str:
    return ast.unparse(node).replace(_SIGIL, "$")


def _apply(node: ast.expr, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Fault:
        raise
    except ArithmeticError, ValueError, TypeError:
        values = ", ".join(map(shown, arguments)) or "no values"
        raise Fault(f"cannot work out `{_text(node)}` from {values}") from None


def _walk(node: ast.expr, lookup: Lookup) -> Any:
    def value(child: ast.expr) -> Any:
        return _walk(child, lookup)

    match node:
        case ast.Constant(int() | float() as number):
            return _number(number)
        case ast.Constant(str() as word):
            return word
        case ast.Name(name) if name.startswith(_SIGIL):
            return lookup(name.removeprefix(_SIGIL))
        case ast.Name("true" | "false" as name):
            return name == "true"
        case ast.Name(name):
            hint = f"write ${name} for a parameter or a node, or '{name}' for the word"
            raise Fault(f"`{name}` has neither a $ nor quotes", hint)
        case ast.List(items) | ast.Tuple(items):
            return tuple(map(value, items))
        case ast.UnaryOp(ast.USub(), operand):
            return -_number(value(operand))
        case ast.UnaryOp(ast.Not(), operand):
            return not truth(value(operand))
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            operands = _number(value(left)), _number(value(right))
            return _number(_apply(node, _ARITHMETIC[type(op)], *operands))
        case ast.BoolOp(op, operands_):
            combine = all if isinstance(op, ast.And) else any
            return combine(truth(value(operand)) for operand in operands_)
        case ast.Compare(left, ops, rights) if all(type(op) in _COMPARISONS for op in ops):
            sides = [value(side) for side in (left, *rights)]
            return all(_COMPARISONS[type(op)](*sides[i : i + 2]) for i, op in enumerate(ops))
        case ast.IfExp(test, body, otherwise):
            return value(body if truth(value(test)) else otherwise)
        case ast.Call(ast.Name(name), arguments, []):
            if name not in FUNCTIONS:
                raise unknown("function", name.replace(_SIGIL, "$"), FUNCTIONS)
            return _apply(node, FUNCTIONS[name], *map(value, arguments))
        case ast.Attribute(owner, name):
            if not isinstance(found := value(owner), Readable):
                raise Fault(f"`{_text(owner)}` is {shown(found)}, which has no `.{name}`")
            return found.attribute(name)
        case ast.Subscript(owner, ast.Slice(start, stop, step)):
            bounds = [part and _integer(value(part)) for part in (start, stop, step)]
            return _apply(node, lambda items, *b: items[slice(*b)], _items(value(owner)), *bounds)
        case ast.Subscript(owner, position):
            found, index = value(owner), _integer(value(position))
            if isinstance(found, Readable):
                return found.item(index)
            if not -len(_items(found)) <= index < len(found):
                message = f"`{_text(owner)}` is {shown(found)}, which has no item {index}"
                raise Fault(message, "items are counted from 0")
            return found[index]
    hint = f"there is arithmetic, comparison, `a if c else b`, indexing, and {', '.join(FUNCTIONS)}"
    raise Fault(f"`{_text(node)}` is not allowed in an expression", hint)
