"""Commands on data."""

import json
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from archspec.cli.options import DATA_HELP, Force, Json, overrides
from archspec.graph.types import Image
from archspec.outputs import refuse_existing
from archspec.spec.diagnostics import InputError
from archspec.spec.overrides import section_with
from archspec.spec.recipe import Data
lazy from archspec_runtime.data import packed, summary
lazy from archspec_runtime.data.sources import open_data
lazy from archspec_runtime.system.progress import say

Source = Annotated[str, Argument(metavar="DATA", help=DATA_HELP)]
Choices = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="data.NAME=VALUE", help="data.image, data.label or data.white. Repeatable."
    ),
]


def data(
    source: Source,
    out: Annotated[
        Path | None, Option(help="Also draw a contact sheet: a .png or .pdf file.")
    ] = None,
    settings: Choices = None,
    as_json: Json = False,
    force: Force = False,
) -> None:
    """Show what is understood of a data set: its splits, columns, classes and sizes.

    Example: archspec data photos --out sheet.png
    """
    if out:
        if out.suffix.lower() not in (".png", ".pdf"):
            raise BadParameter("name a .png or .pdf file", param_hint="--out")
        refuse_existing(out, force)
    dataset = open_data(source, _choices(settings))
    print(
        json.dumps(summary.summary(dataset), indent=2) if as_json else summary.summary_text(dataset)
    )
    if out:
        summary.write_contact_sheet(dataset, out)


def pack(
    source: Source,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder.")],
    size: Annotated[str, Option(metavar="SIDE", help="In pixels, or HEIGHTxWIDTH.")] = "256",
    channels: Annotated[int, Option(min=1, max=4, help="1 is grey, 3 RGB and 4 RGBA.")] = 3,
    skip_unreadable: Annotated[
        bool, Option("--skip-unreadable", help="Name such images and leave them out.")
    ] = False,
    settings: Choices = None,
) -> None:
    """Decode and crop a data set once, so that training reads raw pixels.

    Example: archspec pack imagenet --out imagenet-256 --size 256
    """
    if not (sides := re.fullmatch(r"([1-9]\d{0,3})(?:[x,]([1-9]\d{0,3}))?", size)):
        raise BadParameter("write it as 256, or as 192x256", param_hint="--size")
    refuse_existing(out, force=False, is_folder=True)
    shape = Image(channels, int(sides[1]), int(sides[2] or sides[1]))
    dataset = open_data(source, _choices(settings))
    say(summary.brief(source, dataset))
    if dataset.held_out:
        say(f"  validation on {len(dataset.held_out):,} held-out images")
    packed.pack(dataset, out, shape, skip_unreadable)
    print(out)


def _choices(settings: list[str] | None) -> Data:
    changes = overrides(settings)
    if others := [change for change in changes if not change.name.startswith("data.")]:
        raise InputError(f"{others[0].place}: this command takes only `data.` settings")
    return section_with(Data, changes)
