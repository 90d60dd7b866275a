"""The form of a spec file. Values may still be expressions; elaboration works them out."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    TypeAdapter,
    model_validator,
)

from archspec.spec.diagnostics import Place
from archspec.spec.source import Table
from archspec.spec.values import Name, NonNegative, OneOrMany, Real, StrictModel, unquoted

FORMAT = 1
UNITS = {"K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}

ParamType = Literal["int", "float", "bool", "word", "ints", "floats", "size", "module"]
Figure = Literal["params", "macs", "attention_macs", "macs_without_attention"]


class Declared(StrictModel):
    """A part of a file, which knows where it was written."""

    _source: Table = PrivateAttr()

    @model_validator(mode="wrap")
    @classmethod
    def _keep_source(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        declared = handler(data)
        if isinstance(data, Table):
            declared._source = data
        return declared

    @property
    def table(self) -> Table:
        """As it was written."""
        return self.__pydantic_private__["_source"]  # type: ignore[index]  # far quicker than by name

    def where(self, *path: str | int, key: bool = False) -> Place:
        return self.table.where(*path, key=key)


def _shorthand(
    expand: Callable[[Any], dict[str, Any]], is_full: Callable[[Table], bool] = lambda _: True
) -> BeforeValidator:
    """In a table of declarations, let a bare value stand for the mapping `expand` makes of it."""

    def validator(entries: Any) -> Any:
        if not isinstance(entries, Table):
            return entries
        return {
            name: value
            if isinstance(value, Table) and is_full(value)
            else Table.of(entries.where(name), expand(value))
            for name, value in entries.items()
        }

    return BeforeValidator(validator)


class Param(Declared):
    type: ParamType | None = None
    default: Any = None
    min: Real | None = None
    max: Real | None = None
    choices: list[str] | dict[str, str] | None = None  # words, or words that stand for modules
    doc: str = ""
    _replaced: Param | None = PrivateAttr(None)

    @property
    def replaced(self) -> Param | None:
        """The inherited declaration that this one overrides."""
        return self._replaced

    @property
    def is_bare(self) -> bool:
        """Whether it was written as `name: value`, and not as a declaration with a `default`."""
        return self.where("default", key=True) == self.where("default")

    def over(self, base: Param) -> Param:
        """This declaration laid over an inherited one, which keeps its type, limits and doc."""
        changes = {name: getattr(self, name) for name in self.model_fields_set}
        merged = base.model_copy(update={"type": base.kind, **changes})
        merged._source = self._source if "default" in changes else base._source
        merged._replaced = base
        return merged

    @property
    def kind(self) -> ParamType | None:
        """The declared type, or else that of a literal default."""
        if self.type or self.choices:
            return self.type
        match self.default:
            case bool():
                return "bool"
            case int():
                return "int"
            case float():
                return "float"
            case {"op": _}:
                return "module"
            case [_, *_] if all(type(item) in (int, float) for item in self.default):
                return "ints" if all(type(item) is int for item in self.default) else "floats"
        return None


class Rule(Declared):
    that: str | bool
    otherwise: str = Field(alias="else")
    hint: str = ""


class Input(Declared):
    type: Literal["image", "time", "label", "scalar", "vector", "text"]
    size: Any = None
    channels: Any = None
    classes: Any = None
    width: Any = None
    tokens: Any = None
    encoder: Any = None
    source: Any = Field(None, alias="from")
    factor: Any = None
    column: Any = None
    droppable: Any = None


class Output(Declared):
    source: str = Field(alias="from")
    when: Any = True


class Expectation(Declared):
    value: NonNegative
    within: NonNegative = 0


def _expectation(value: Any) -> dict[str, Any]:
    """`25.223 G` is met by whatever rounds to it."""
    if isinstance(value, str) and value[-1:] in UNITS:
        digits, unit = value[:-1].strip(), UNITS[value[-1]]
        if digits.replace(".", "", 1).isdecimal():
            last_digit = unit / 10 ** len(digits.partition(".")[2])
            return {"value": float(digits) * unit, "within": last_digit / 2}
    return {"value": value}


Params = Annotated[
    dict[Name, Param],
    _shorthand(
        lambda value: {"type" if value in get_args(ParamType) else "default": value},
        is_full=lambda table: "op" not in table,
    ),
]
Outputs = Annotated[dict[Name, Output], _shorthand(lambda value: {"from": value})]
Nodes = Annotated[dict[Name, "NodeDecl"], _shorthand(lambda value: {"op": value})]


class NodeDecl(Declared):
    """A use of an op or a module, or a group of nodes. Other keys are the op's fields."""

    model_config = ConfigDict(extra="allow")

    op: str | None = None
    inputs: Any = Field(None, alias="in")
    when: Any = True
    repeat: Any = None
    before_block: Any = None
    nodes: Nodes | None = None
    outputs: Outputs | None = None

    @property
    def fields(self) -> dict[str, Any]:
        return self.model_extra or {}

    @model_validator(mode="after")
    def _is_well_formed(self) -> Self:
        if (self.op is None) == (not self.nodes):
            raise ValueError("a node needs either `op:` or, for a group, `nodes:`")
        if self.op and self.outputs:
            raise ValueError("only a group or a module has `outputs:`")
        if not all(isinstance(text, str) for text in self.references.values()):
            raise ValueError("`in:` takes a node's name, a list of names, or a mapping to names")
        if isinstance(self.repeat, dict) and len(self.repeat) != 1:
            raise ValueError("`repeat:` takes a count, or one index and its count: {level: 3}")
        if self.before_block is not None and self.repeat is not None:
            raise ValueError("a node with `before_block:` cannot also have `repeat:`")
        return self

    @property
    def references(self) -> dict[str | int, str]:
        """What `in:` names, by port or by position."""
        if isinstance(self.inputs, dict) and self.inputs:
            return dict(self.inputs)
        if isinstance(self.inputs, list) and self.inputs:
            return dict(enumerate(self.inputs))
        return {0: "_" if self.inputs is None else self.inputs}


def _ports(names: tuple[str, ...]) -> tuple[str, ...]:
    bare = [TypeAdapter(Name).validate_python(name.removesuffix("?")) for name in names]
    if not names or names[0].endswith("?") or len(set(bare)) < len(bare):
        raise ValueError("a module's inputs are distinct names, and the first is not optional")
    return names


class ModuleDecl(Declared):
    doc: str = ""
    params: Params = Field(default_factory=dict)
    inputs: Annotated[OneOrMany[str], AfterValidator(_ports)] = ("x",)
    offers: OneOrMany[str] = ()  # parameters that go to whichever of its nodes take them
    require: tuple[Rule, ...] = ()
    nodes: Nodes = Field(min_length=1)
    outputs: Outputs | None = None


class SpecFile(Declared):
    format: Annotated[Literal[1], BeforeValidator(unquoted)] = 1
    name: str | None = Field(None, coerce_numbers_to_str=True)
    doc: str = ""
    extends: OneOrMany[str] = ()
    imports: OneOrMany[str] = ()
    params: Params = Field(default_factory=dict)
    require: tuple[Rule, ...] = ()
    inputs: Annotated[dict[Name, Input], _shorthand(lambda value: {"type": value})] = Field(
        default_factory=dict
    )
    modules: dict[Name, ModuleDecl] = Field(default_factory=dict)
    nodes: Nodes = Field(default_factory=dict)
    outputs: Outputs = Field(default_factory=dict)
    edit: Any = None
    data: dict[str, Any] = Field(default_factory=dict)
    train: dict[str, Any] = Field(default_factory=dict)
    sample: dict[str, Any] = Field(default_factory=dict)
    score: dict[str, Any] = Field(default_factory=dict)
    expect: Annotated[dict[Figure, Expectation], _shorthand(_expectation)] = Field(
        default_factory=dict
    )

    @property
    def is_stored(self) -> bool:
        """Only the spec of a run or a model file has a format."""
        return "format" in self.model_fields_set

    def section(self, name: str) -> Table:
        """A recipe section with its places."""
        return self._source.get(name) or Table(self.where())


def is_offer(key: str) -> bool:
    """Whether a node's key, such as `dropout?`, is for whichever nodes inside take that field."""
    return key.endswith("?")


def walk(nodes: dict[str, NodeDecl]) -> Iterator[NodeDecl]:
    """Each node, and those inside groups."""
    for node in nodes.values():
        yield node
        yield from walk(node.nodes or {})
