"""The form of a study file."""

from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from archspec.spec.diagnostics import Place, Problem, SpecError, unknown
from archspec.spec.loader import LOCAL, SHIPPED, find_file, specs_in
from archspec.spec.overrides import Override
from archspec.spec.recipe import Metric
from archspec.spec.schema import UNITS, Declared, Figure
from archspec.spec.source import MAX_BYTES, Table, read_yaml
from archspec.spec.values import Count, Natural, NonNegative, Several, validate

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


class Solve(Declared):
    param: str
    match: Figure = "macs"
    of: str = Field(coerce_numbers_to_str=True)
    step: Count = 1
    within: NonNegative = 0.05


class RowDecl(Declared):
    """Other keys are settings."""

    model_config = ConfigDict(extra="allow")

    base: str | None = None
    solve: Solve | None = None
    published: dict[str, Printed] = Field(default_factory=dict)

    def overrides(self) -> list[Override]:
        return [
            Override(key, value, self.where(key)) for key, value in (self.model_extra or {}).items()
        ]


class StudyFile(Declared):
    doc: str = ""
    base: str | None = None
    settings: dict[str, Any] = Field(default_factory=dict, alias="set")
    rows: dict[str, RowDecl] = Field(default_factory=dict)
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    seeds: Annotated[Several[Natural], Field(min_length=1)] | None = None
    keep: str | bool = True
    images: Count | None = None

    def overrides(self) -> list[Override]:
        return [
            Override(key, value, self.where("set", key)) for key, value in self.settings.items()
        ]


def read_study(name: str) -> tuple[Path, StudyFile]:
    """By its path, or by its name in `./specs/studies` or among the shipped ones."""
    folders = [Path(), LOCAL / "studies", SHIPPED / "studies"]
    if not (path := find_file(name, folders)):
        raise unknown("study", name, [p.stem for f in folders[1:] for p in specs_in(f)]).alone()
    with path.open("rb") as stream:
        table = read_yaml(stream.read(MAX_BYTES + 1), origin := Place(str(path), 1, 1))
    if not isinstance(table, Table) or not (table.get("rows") or table.get("grid")):
        raise SpecError([Problem(origin, "a study needs `rows:` or a `grid:`")])
    file, known = validate(StudyFile, table), [*get_args(Figure), *_FLOPS, *get_args(Metric)]
    problems = [
        unknown("figure", key, known).at(row.where("published", key, key=True))
        for row in file.rows.values()
        for key in row.published
        if key not in known
    ]
    if problems:
        raise SpecError(problems)
    return path, file
