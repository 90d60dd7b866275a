"""Parameters and `require:` rules of a model or a module."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Annotated, Any

from pydantic import BeforeValidator, TypeAdapter, ValidationError

from archspec.graph.op import OPS, Op
from archspec.graph.scope import Failed, Scope, Site
from archspec.spec.diagnostics import Fault, listing, shown, unknown
from archspec.spec.expressions import MAX_ITEMS, Readable, evaluate, names_in, truth
from archspec.spec.loader import library_with
from archspec.spec.schema import ModuleDecl, Param, Rule
from archspec.spec.values import Int, Real, Several, Size, complaint, unquoted

MAX_PRESET_CHARACTERS = 10_000  # presets nest, so a few lines could make a vast one

Modules = Mapping[str, ModuleDecl]

_TYPES: dict[str, Any] = {
    "int": Int,
    "float": Real,
    "bool": bool,
    "word": Annotated[str, BeforeValidator(lambda v: v if isinstance(v, tuple) else shown(v))],
    "module": str,
    "ints": Several[Int],
    "floats": Several[Real],
    "size": Size,
}


class Choice(str):
    """A word that compares as itself. After `op:` it stands for `target`, with some fields set."""

    target: str
    fields: dict[str, Any]

    @classmethod
    def of(cls, word: str, target: str, fields: dict[str, Any] | None = None) -> "Choice":
        choice = cls(word)
        choice.target, choice.fields = target, fields or {}
        return choice

    def __repr__(self) -> str:
        return repr((str(self), self.target, self.fields))


def callee_name(value: Any) -> Any:
    return value.target if isinstance(value, Choice) else value


def presets(value: Any) -> dict[str, Any]:
    return value.fields if isinstance(value, Choice) else {}


def required_fields(definition: type[Op] | ModuleDecl) -> dict[str, bool]:
    """Each field of an op or a module, and whether a node must set it."""
    if isinstance(definition, ModuleDecl):
        return {name: param.default is None for name, param in definition.params.items()}
    return {name: field.is_required() for name, field in definition.model_fields.items()}


def definition_of(value: Any, modules: Modules, owner: str = "") -> type[Op] | ModuleDecl:
    name = callee_name(value)
    if not isinstance(name, str) or not (definition := modules.get(name) or OPS.get(name)):
        fault = unknown("op", shown(name), [*modules, *OPS], owner, plugin=True)
        if library := library_with(shown(name)):
            fault.hint = f"add `imports: [{library}]`"
        raise fault
    return definition


def _preset(value: dict[str, Any], modules: Modules) -> Choice:
    """`{op: attention, window: 8}`."""
    op, fields = value["op"], {key: item for key, item in value.items() if key != "op"}
    known = required_fields(definition_of(op, modules))
    for key in sorted(fields.keys() - known):
        raise unknown("key", key, known, f"`{callee_name(op)}`")
    fields = presets(op) | fields
    if len(text := shown({"op": callee_name(op), **fields})) > MAX_PRESET_CHARACTERS:
        raise Fault(
            f"a module with its fields may take {MAX_PRESET_CHARACTERS:,} characters at most"
        )
    return Choice.of(text, callee_name(op), fields)


def coerce(name: str, kind: Any, value: Any) -> Any:
    """`value` as the annotation `kind`, or a Fault about `name`."""
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        raise complaint(error.errors()[0], name) from None


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def checked(name: str, param: Param, value: Any, modules: Modules) -> Any:
    """`value` as this parameter's type, within its limits and choices."""
    is_module = param.kind == "module" or isinstance(param.choices, dict)
    if any(islice(_items(value), MAX_ITEMS, None)):  # lists nest, as presets do
        raise Fault(f"a list may have {MAX_ITEMS:,} items at most", field=name)
    if is_module and isinstance(value, dict) and "op" in value:
        return _preset(value, modules)
    if value is None or isinstance(value, dict | Readable):
        message = f"`{name}` cannot be {shown(value)}"
        if is_module:
            raise Fault(message, "name a module or an op, or write {op: NAME, FIELD: VALUE}", name)
        raise Fault(message, "give it a number, a word, true or false, or a list", name)
    if param.choices is not None:
        return _chosen(name, param.choices, value, modules)
    if is_module:
        definition_of(value, modules, f"`{name}`")
    if param.kind and not isinstance(value, Choice):
        typed = coerce(name, _TYPES[param.kind], value)
        is_side = param.kind == "size" and not isinstance(value, tuple) and typed[0] == typed[1]
        value = typed[0] if is_side else typed
    for number in value if isinstance(value, tuple) else [value]:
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


def _chosen(name: str, choices: Collection[str], value: Any, modules: Modules) -> str:
    for word in [word for word in choices if unquoted(word) == value]:
        return Choice.of(word, choices[word]) if isinstance(choices, dict) else word
    if (
        isinstance(choices, dict)
        and isinstance(value, str)
        and (value in modules or presets(value))
    ):
        return value
    fault = unknown("choice", shown(value), choices, f"`{name}`")
    raise Fault(fault.message, f"choose from {', '.join(choices)}", name)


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
        scope.spoil(name)
