"""Values that stand for an op or a module: a name, a short word, or a name with some fields set."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from archspec.graph.op import OPS, Op
from archspec.spec.diagnostics import Fault, shown, unknown
from archspec.spec.loader import library_with
from archspec.spec.schema import ModuleDecl

MAX_PRESET_CHARACTERS = 10_000  # presets nest, so a few lines could make a vast one

Modules = Mapping[str, ModuleDecl]


class Choice(str):
    """A word that compares as itself. After `op:` it stands for `target`, with some fields set."""

    target: str
    fields: dict[str, Any]

    @classmethod
    def of(cls, word: str, target: str, fields: dict[str, Any] | None = None) -> Choice:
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
    return _required_of_op(definition)


@cache
def _required_of_op(op: type[Op]) -> dict[str, bool]:
    return {name: field.is_required() for name, field in op.model_fields.items()}


def definition_of(value: Any, modules: Modules, owner: str = "") -> type[Op] | ModuleDecl:
    name = callee_name(value)
    if not isinstance(name, str) or not (definition := modules.get(name) or OPS.get(name)):
        fault = unknown("op", shown(name), [*modules, *OPS], owner, plugin=True)
        if library := library_with(shown(name)):
            fault.hint = f"add `imports: [{library}]`"
        raise fault
    return definition


def preset(value: dict[str, Any], modules: Modules) -> Choice:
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


def chosen(name: str, choices: Collection[str], value: Any, modules: Modules) -> str:
    word = value if isinstance(value, str) else shown(value)  # as in --set version=2
    if word in choices:
        return Choice.of(word, choices[word]) if isinstance(choices, dict) else word
    if isinstance(choices, dict) and (word in modules or presets(word)):
        return word
    fault = unknown("choice", shown(value), choices, f"`{name}`")
    raise Fault(fault.message, f"choose from {', '.join(choices)}", name)
