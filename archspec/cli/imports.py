"""Commands that turn official checkpoints into model files."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from archspec.cli.options import Force, Settings, overrides
from archspec.outputs import refuse_existing
lazy from archspec_runtime import save_model
lazy from archspec_runtime.convert.importing import CheckpointFormat, import_model
lazy from archspec_runtime.convert.jit import JIT
lazy from archspec_runtime.convert.minit2i import MINIT2I
lazy from archspec_runtime.convert.pmf import PMF

Out = Annotated[Path, Option(metavar="F.safetensors", help="The model file to write.")]


def import_jit(
    file: Annotated[Path, Argument(metavar="FILE", help="A checkpoint of the official JiT code.")],
    out: Out,
    ema: Annotated[Literal["1", "2", "raw"], Option(help="Which of its weights to take.")] = "1",
    settings: Settings = None,
    force: Force = False,
) -> None:
    """Turn an official JiT checkpoint into a model file.

    Example: archspec import-jit checkpoint-last.pth --out jit_b16.safetensors
    """
    _convert(lambda: JIT, file, out, ema, settings, force)


def import_pmf(
    file: Annotated[Path, Argument(metavar="FILE", help="Official pMF weights for PyTorch.")],
    out: Out,
    settings: Settings = None,
    force: Force = False,
) -> None:
    """Turn an official pMF checkpoint into a model file.

    Example: archspec import-pmf pMF-B-16.pt --out pmf_b16.safetensors
    """
    _convert(lambda: PMF, file, out, "1", settings, force)


def import_minit2i(
    file: Annotated[
        Path, Argument(metavar="FILE", help="Official weights, or their `transformer` folder.")
    ],
    out: Out,
    ema: Annotated[Literal["1", "raw"], Option(help="Which of its weights to take.")] = "1",
    settings: Settings = None,
    force: Force = False,
) -> None:
    """Turn an official MiniT2I checkpoint into a model file.

    Example: archspec import-minit2i minit2i-b-16/transformer --out minit2i_b16.safetensors
    """
    _convert(lambda: MINIT2I, file, out, ema, settings, force)


def _convert(
    layout: Callable[[], CheckpointFormat],
    file: Path,
    out: Path,
    ema: str,
    settings: Settings,
    force: bool,
) -> None:
    """`layout` is a function, so that a mistake in the command line need not wait for torch."""
    changes = overrides(settings)
    refuse_existing(out, force)
    save_model(import_model(layout(), file, ema, changes), out)
    print(out)
