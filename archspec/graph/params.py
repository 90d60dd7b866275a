"""Parameters and `require:` rules of a model or a module."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

from pydantic import TypeAdapter, ValidationError

from archspec.graph.choices import Choice, Modules, chosen, definition_of, preset
from archspec.graph.scope import Failed, Scope, Site
from archspec.spec.diagnostics import Fault, listing, shown
from archspec.spec.expressions import MAX_ITEMS, Readable, evaluate, names_in, truth
from archspec.spec.schema import Param, Rule
from archspec.spec.values import Int, OneOrMany, Real, Size, fault_from_pydantic, unquoted

_TYPES: dict[str, Any] = {
    "int": Int,
    "float": Real,
    "bool": bool,
    "word": str,
    "module": str,
    "ints": OneOrMany[Int],
    "floats": OneOrMany[Real],
    "size": Size,
}


def coerce(name: str, kind: Any, value: Any) -> Any:
    """`value` as the annotation `kind`, or a Fault about `name`."""
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        raise fault_from_pydantic(error.errors()[0], name) from None


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def checked(name: str, param: Param, value: Any, modules: Modules) -> Any:
    """`value` as this parameter's type, within its limits and choices."""
    is_module = param.kind == "module" or isinstance(param.choices, dict)
    if any(islice(_items(value), MAX_ITEMS, None)):  # lists nest, as presets do
        raise Fault(f"a list may have {MAX_ITEMS:,} items at most", field=name)
    if is_module and isinstance(value, dict) and "op" in value:
        return preset(value, modules)
    if value is None or isinstance(value, dict | Readable):
        message = f"`{name}` cannot be {shown(value)}"
        if is_module:
            raise Fault(message, "name a module or an op, or write {op: NAME, FIELD: VALUE}", name)
        raise Fault(message, "give it a number, a word, true or false, or a list", name)
    if param.choices is not None:
        return chosen(name, param.choices, value, modules)
    if is_module:
        definition_of(value, modules, f"`{name}`")
    if param.kind and not isinstance(value, Choice):
        typed = coerce(name, _TYPES[param.kind], value)
        is_side = param.kind == "size" and not isinstance(value, tuple) and typed[0] == typed[1]
        value = typed[0] if is_side else typed
    for number in map(unquoted, value if isinstance(value, tuple) else [value]):
        if not isinstance(number, int | float):
            continue
        if param.min is not None and number < param.min:
            raise Fault(f"`{name}` cannot be {shown(value)}", f"the least is {param.min:g}", name)
        if param.max is not None and number > param.max:
            raise Fault(f"`{name}` cannot be {shown(value)}", f"the most is {param.max:g}", name)
    return value


def _items(value: Any) -> Iterator[bool]:
    """One for each item, at any depth."""
    value = tuple(value.values()) if isinstance(value, dict) else value
    for item in value if isinstance(value, tuple) else ():
        yield True
        yield from _items(item)


def default_of(name: str, param: Param, scope: Scope, site: Site, modules: Modules) -> Any:
    with site.at(param.where("default")):
        if param.default is None and "default" not in param.model_fields_set:
            raise Fault(f"the parameter `{name}` has no value", f"set it: --set {name}=...", name)
        return checked(name, param, evaluate(param.default, scope.value), modules)


def enforce(rules: Iterable[Rule], scope: Scope, site: Site) -> None:
    """Report each broken rule, and spoil what it read, so that no consequence is reported too."""
    broken: list[str] = []
    for rule in rules:
        with suppress(Failed), site.at(rule.where("that")):
            if not truth(evaluate(rule.that, scope.value)):
                names = names_in(str(rule.that))
                values = listing([f"`{name}` is {shown(scope.value(name))}" for name in names])
                broken += names
                message = f"{rule.otherwise}, but {values}" if names else rule.otherwise
                raise Fault(message, rule.hint or f"make this true: {rule.that}", *names[:1])
    for name in broken:
        scope.mark_failed(name)
