"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from archspec.plugins import load_plugin
from archspec.spec.diagnostics import Place
from archspec.spec.overrides import Override

_SPEC_HELP = "A path, or the name of a spec in ./specs or among the shipped ones."


def _load_plugins(paths: list[Path] | None) -> list[Path] | None:
    for path in paths or []:
        load_plugin(path)
    return paths


SpecName = Annotated[str, Argument(metavar="SPEC", help=_SPEC_HELP)]
SpecNames = Annotated[
    list[str] | None,
    Argument(metavar="[SPEC]...", help=f"{_SPEC_HELP} Default: ./specs/*.yaml, or those shipped."),
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="NAME=VALUE",
        help="Change a parameter (depths=5,2,5) or a recipe field (train.lr=1e-3). Repeatable.",
    ),
]
Plugins = Annotated[
    list[Path] | None,
    Option(
        "--plugin",
        metavar="FILE",
        callback=_load_plugins,
        help="A Python file with your own ops, losses or solvers. Repeatable.",
    ),
]
Device = Annotated[str, Option(help="auto, cuda, cuda:N, mps or cpu.")]
Force = Annotated[bool, Option("--force", help="Replace the output file if it exists.")]


def overrides(settings: list[str] | None, section: str = "", **flags: Any) -> list[Override]:
    """Each `--set`, then the flags that are short for fields of a recipe section."""
    return [Override.parse(text) for text in settings or []] + [
        Override(f"{section}.{name}", value, Place(f"--{name.replace('_', '-')} {value}"))
        for name, value in flags.items()
        if value is not None
    ]
