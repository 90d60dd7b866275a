"""Commands on data."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from archspec.cli.options import DATA_HELP
from archspec.graph.types import Image
from archspec.outputs import refuse_existing
lazy from archspec_runtime.data import packed
lazy from archspec_runtime.data.sources import splits_of


def pack(
    data: Annotated[str, Argument(metavar="DATA", help=DATA_HELP)],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder.")],
    size: Annotated[str, Option(metavar="SIDE", help="In pixels, or HEIGHTxWIDTH.")] = "256",
    channels: Annotated[int, Option(min=1, max=4, help="1 is grey, 3 RGB and 4 RGBA.")] = 3,
    skip_unreadable: Annotated[
        bool, Option("--skip-unreadable", help="Name such images and leave them out.")
    ] = False,
) -> None:
    """Decode and crop a data set once, so that training reads raw pixels.

    Example: archspec pack imagenet --out imagenet-256 --size 256
    """
    if not (sides := re.fullmatch(r"([1-9]\d{0,3})(?:[x,]([1-9]\d{0,3}))?", size)):
        raise BadParameter("write it as 256, or as 192x256", param_hint="--size")
    refuse_existing(out, force=False, is_folder=True)
    shape = Image(channels, int(sides[1]), int(sides[2] or sides[1]))
    packed.pack(splits_of(data), out, shape, skip_unreadable)
    print(out)
