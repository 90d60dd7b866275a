"""Sizes that know how they were worked out, so that an op's own rules give their expressions."""

import ast
import math
import operator
from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Any, Self

from archspec.codegen.names import literal
from archspec.spec.expressions import MAX_CHARACTERS
from archspec.spec.values import MAX_NUMBER

_LONGEST = 60  # characters of an expression that still says more than its number

Terms = dict[tuple[str, ...], Fraction]  # a polynomial: the sorted factors of each term


class CannotEvaluate(Exception):
    """An expression cannot be worked out here, so its number has to do."""


class Size(int):
    """An integer with its expression. Any arithmetic but + - * / // ** gives a plain number."""

    terms: Terms
    ratio: tuple[int, int] | None = None  # that it is exactly, where no polynomial says so

    @classmethod
    def named(cls, text: str, value: int) -> Self:
        size = cls(value)
        size.terms = {(text,): Fraction(1)}
        return size

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        terms = dict(self.terms)
        for factors, times in _terms(other).items():
            terms[factors] = terms.get(factors, 0) + times
        return _size(int(self) + int(other), terms)

    def __sub__(self, other: Any) -> Any:
        return self + other * -1 if isinstance(other, int) else NotImplemented

    def __rsub__(self, other: Any) -> Any:
        return self * -1 + other

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        if self.ratio and _terms(self.ratio[1]) == _terms(other):
            return self.ratio[0]
        terms: Terms = {}
        for these, a in self.terms.items():
            for those, b in _terms(other).items():
                factors = tuple(sorted(these + those))
                terms[factors] = terms.get(factors, 0) + a * b
        return _size(int(self) * int(other), terms)

    __radd__, __rmul__ = __add__, __mul__

    def __pow__(self, other: Any, modulus: Any = None) -> Any:
        if modulus is None and type(other) is int and 0 < other <= 4:
            return math.prod([self] * other)
        return pow(int(self), other, modulus)

    def __floordiv__(self, other: Any) -> Any:
        return _quotient(self, other) if isinstance(other, int) else NotImplemented

    def __rfloordiv__(self, other: Any) -> Any:
        return _quotient(other, self) if isinstance(other, int) else NotImplemented


def text_of(value: object) -> str:
    """The expression of a size, or of a tuple of them; anything else as a literal."""
    if isinstance(value, Size):
        return _text(value.terms)
    if isinstance(value, tuple) and is_traced(value):
        texts = [text_of(item) for item in value]
        whole = texts[0].removesuffix("[0]")
        if whole.isidentifier() and texts == [f"{whole}[0]", f"{whole}[1]"]:
            return whole
        return f"({', '.join(texts)}{',' * (len(texts) == 1)})"
    return literal(value)


def is_traced(value: object) -> bool:
    return any(map(is_traced, value)) if isinstance(value, tuple) else isinstance(value, Size)


@lru_cache(maxsize=4096)
def parse(text: str) -> ast.expr:
    """One of our expressions, or one of a spec's, whose `$name` becomes `_name`."""
    if len(text) > MAX_CHARACTERS:
        raise CannotEvaluate
    try:
        return ast.parse(" ".join(text.split()).replace("$", "_"), mode="eval").body
    except SyntaxError, ValueError:
        raise CannotEvaluate from None


def eval_traced(node: ast.expr, lookup: Callable[[str], Any]) -> Any:
    """The value of an expression: a number from numbers, and a `Size` from sizes."""

    def value(child: ast.expr) -> Any:
        return eval_traced(child, lookup)

    try:
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name):
                return lookup(name)
            case ast.Tuple(items) | ast.List(items):
                return tuple(map(value, items))
            case ast.Attribute(owner, name):
                return getattr(value(owner), name)
            case ast.Subscript(owner, position):
                return value(owner)[value(position)]
            case ast.UnaryOp(ast.USub(), operand):
                return _whole(value(operand)) * -1
            case ast.UnaryOp(ast.Not(), operand):
                return not value(operand)
            case ast.BinOp(left, ast.Mult(), right):
                return _product(value(left), value(right))
            case ast.BinOp(left, op, right):
                return _ARITHMETIC[type(op)](_whole(value(left)), _whole(value(right)))
            case ast.IfExp(test, body, otherwise):
                return value(body if value(test) else otherwise)
            case ast.BoolOp(op, operands):
                return (all if isinstance(op, ast.And) else any)(map(value, operands))
            case ast.Call(ast.Name("min" | "max" as name), [_, _, *_] as operands):
                return (min if name == "min" else max)(map(value, operands))
            case ast.Compare(left, [comparison], [right]):
                return COMPARISONS[type(comparison)][1](value(left), value(right))
    except ArithmeticError, AttributeError, LookupError, TypeError, ValueError:
        pass
    raise CannotEvaluate


def _whole(value: Any) -> int:
    if not isinstance(value, int | float) or value != int(value) or abs(value) > MAX_NUMBER:
        raise CannotEvaluate
    return value if isinstance(value, Size) else int(value)


def _product(a: Any, b: Any) -> Any:
    """`2.5 * width` is `5 * width // 2`, since a size is whole."""
    a, b = (b, a) if isinstance(b, float) else (a, b)
    share = Fraction(a).limit_denominator(64) if isinstance(a, float) else _whole(a)
    if isinstance(share, Fraction):
        return _exact_quotient(share.numerator * _whole(b), share.denominator)
    return share * _whole(b)


def _exact_quotient(a: int, b: int) -> int:
    if a % b:
        raise CannotEvaluate
    return _quotient(a, b, is_exact=True)


def _power(base: int, exponent: int) -> Any:
    if not 0 <= exponent < 64:
        raise CannotEvaluate
    return base**exponent


_ARITHMETIC: dict[type[ast.AST], Callable[[int, int], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Div: _exact_quotient,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
}
COMPARISONS: dict[type[ast.AST], tuple[str, Callable[[Any, Any], bool]]] = {
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
}


def _terms(value: int) -> Terms:
    return value.terms if isinstance(value, Size) else {(): Fraction(value)}


def _size(value: int, terms: Terms) -> int:
    terms = {factors: times for factors, times in terms.items() if times}
    if not any(terms) or len(_text(terms)) > _LONGEST:
        return value
    size = Size(value)
    size.terms = terms
    return size


def _quotient(a: int, b: int, is_exact: bool = False) -> int:
    value = int(a) // int(b)
    terms = _divided(a, b)
    if terms and (is_exact or all(times.denominator == 1 for times in terms.values())):
        return _size(value, terms)
    if isinstance(a, Size) and a.ratio and not a % b and (terms := _divided(a.ratio[0], b)):
        return _quotient(_size(value * int(a.ratio[1]), terms), a.ratio[1], is_exact=True)
    above, below = _text(_terms(a)), _text(_terms(b))
    above = f"({above})" if len(_terms(a)) > 1 else above
    below = f"({below})" if " " in below else below
    size = _size(value, {(f"{above} // {below}",): Fraction(1)})
    if is_exact and isinstance(size, Size):
        size.ratio = a, b
    return size


def _divided(a: int, b: int) -> Terms | None:
    """a / b, if b or the result is a single term."""

    def over(terms: Terms, common: tuple[str, ...], by: Fraction) -> Terms | None:
        if not all(Counter(common) <= Counter(factors) for factors in terms):
            return None
        return {tuple((Counter(f) - Counter(common)).elements()): n / by for f, n in terms.items()}

    first, *others = _terms(b).items()
    if not others:
        return over(_terms(a), *first)
    for factors, times in _terms(a).items():
        guess = over({factors: times}, *first)
        if guess and over(_terms(a), *next(iter(guess.items()))) == _terms(b):
            return guess
    return None


def _text(terms: Terms) -> str:
    below = math.lcm(*(times.denominator for times in terms.values()))
    text = ""
    for factors, times in sorted(terms.items(), key=lambda term: (term[1] < 0, not term[0])):
        count = int(abs(times) * below)
        is_alone = count == len(factors) == 1 and (times > 0 or bool(text))
        parts = [str(count)] * (count != 1 or not factors)
        for factor, power in Counter(factors).items():
            factor = f"({factor})" if " " in factor and not is_alone else factor
            parts.append(factor if power == 1 else f"{factor}**{power}")
        sign = (" - " if text else "-") if times < 0 else " + " * bool(text)
        text += sign + " * ".join(parts)
    if below == 1:
        return text
    return f"({text}) // {below}" if len(terms) > 1 else f"{text} // {below}"
