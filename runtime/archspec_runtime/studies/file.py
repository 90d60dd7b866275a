"""The form of a study file."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from archspec.estimate.devices import GIB
from archspec.spec.diagnostics import Place, Problem, SpecError, shown, unknown
from archspec.spec.loader import LOCAL, SHIPPED, find_file, specs_in
from archspec.spec.metrics import Metric
from archspec.spec.overrides import Override
from archspec.spec.schema import UNITS, Declared, Figure
from archspec.spec.source import MAX_BYTES, Table, read_yaml
from archspec.spec.values import Count, Natural, NonNegative, OneOrMany, Positive, validate

MAX_ROWS = 2_000

_FLOPS = ("flops", "flops_without_attention")


def in_units(text: str) -> float:
    """`21.99 G`."""
    try:
        return float(text[:-1]) * UNITS[text[-1]] if text[-1:] in UNITS else float(text)
    except ValueError:
        raise ValueError("write it as 131123712, or as 131.1 M") from None


def _as_printed(text: str) -> str:
    in_units(text)
    return text


Printed = Annotated[str, BeforeValidator(str), AfterValidator(_as_printed)]


def _amount(value: Any) -> Any:
    """`20e9`, `20 G` or `24 GiB`."""
    if isinstance(value, str):
        return float(value[:-3]) * GIB if value.endswith("GiB") else in_units(value)
    return value


def _one_spec(value: Any) -> Any:
    if isinstance(value, list):
        raise ValueError(
            "a base is one spec: write this list under `extends:` in a file of its own"
        )
    return value


Base = Annotated[str | None, BeforeValidator(_one_spec)]


class Solve(Declared):
    param: str
    match: Literal[Figure, "step_seconds", "train_bytes"] = "macs"
    of: str | None = Field(None, coerce_numbers_to_str=True)
    to: Annotated[Positive, BeforeValidator(_amount)] | None = None
    step: Count = 1
    within: NonNegative = 0.05
    device: str | None = None
    devices: Count = 1

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.of is None) == (self.to is None):
            raise ValueError("give either `of`, another row's name, or `to`, a number")
        is_estimated = self.match not in get_args(Figure)
        if is_estimated and not self.device:
            raise ValueError(f"`{self.match}` needs a GPU, as in `device: h100`")
        if not is_estimated and (self.device or self.devices > 1):
            raise ValueError(f"`{self.match}` is the same on every device: leave `device` out")
        return self


class Halving(Declared):
    by: Literal["val_loss", Metric] = "val_loss"
    factor: Annotated[Count, Field(ge=2, le=100)] = 3
    rounds: Annotated[Count, Field(ge=2, le=12)] | None = None


class RowDecl(Declared):
    """Other keys are settings."""

    model_config = ConfigDict(extra="allow")

    base: Base = None
    solve: Solve | None = None
    published: dict[str, Printed] = Field(default_factory=dict)

    def overrides(self) -> list[Override]:
        return [
            Override(key, value, self.where(key)) for key, value in (self.model_extra or {}).items()
        ]


def _switched(value: Any) -> Any:
    return {} if value is True else None if value is False else value


class StudyFile(Declared):
    doc: str = ""
    base: Base = None
    settings: dict[str, Any] = Field(default_factory=dict, alias="set")
    rows: dict[str, RowDecl] = Field(default_factory=dict)
    grid: dict[str, Any] = Field(default_factory=dict)
    halving: Annotated[Halving | None, BeforeValidator(_switched)] = None
    seeds: Annotated[OneOrMany[Natural], Field(min_length=1)] | None = None
    keep: str | bool = True
    images: Count | None = None

    def overrides(self) -> list[Override]:
        return [
            Override(key, value, self.where("set", key)) for key, value in self.settings.items()
        ]

    @cached_property
    def axes(self) -> dict[str, list[tuple[str, RowDecl]]]:
        """The named points of each. An axis lists its setting's values, or names its points."""
        axes = {}
        for name, points in self.grid.items():
            place = self.where("grid", name)
            if not isinstance(points, list | tuple | Table) or not points:
                hint = "write [4, 8], or name each point: {local: {attn.window: 4}, global: {}}"
                raise SpecError([Problem(place, "an axis needs a list of values", hint)])
            if isinstance(points, Table):
                for key in (key for key, point in points.items() if not isinstance(point, Table)):
                    message = "a named point needs settings, such as {width: 512}, or {} for none"
                    raise SpecError([Problem(points.where(key), message)])
                tables = list(points.items())
            else:
                tables = [(shown(value), Table.of(place, {name: value})) for value in points]
            axes[name] = [(label, validate(RowDecl, table)) for label, table in tables]
        return axes


def read_study(name: str) -> tuple[Path, StudyFile]:
    """By its path, or by its name in `./specs/studies` or among the shipped ones."""
    folders = [Path(), LOCAL / "studies", SHIPPED / "studies"]
    if not (path := find_file(name, folders)):
        raise unknown(
            "study", name, [p.stem for f in folders[1:] for p in specs_in(f)]
        ).as_input_error()
    origin = Place(str(path), 1, 1, shipped=path.resolve().is_relative_to(SHIPPED))
    with path.open("rb") as stream:
        table = read_yaml(stream.read(MAX_BYTES + 1), origin)
    if not isinstance(table, Table) or not (table.get("rows") or table.get("grid")):
        raise SpecError([Problem(origin, "a study needs `rows:` or a `grid:`")])
    file, known = validate(StudyFile, table), [*get_args(Figure), *_FLOPS, *get_args(Metric)]
    problems = [
        unknown("figure", key, known).at(row.where("published", key, key=True))
        for row in [*file.rows.values(), *(p for axis in file.axes.values() for _, p in axis)]
        for key in row.published
        if key not in known
    ]
    if problems:
        raise SpecError(problems)
    return path, file
