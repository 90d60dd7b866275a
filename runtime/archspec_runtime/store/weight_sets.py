"""Choosing among a checkpoint's weights: the trained ones, an EMA, or a post-hoc EMA."""

from collections.abc import Sequence

from torch import Tensor

from archspec import InputError
from archspec.spec.diagnostics import Place
from archspec.spec.overrides import Override, section_with
from archspec.spec.recipe import Score
from archspec_runtime.store.ema import EMA_SET, WIDTH
from archspec_runtime.store.snapshots import reconstructed, tracked_widths
from archspec_runtime.store.weights_file import ONLY_SET, WeightsFile


def sampled_weights(file: WeightsFile, ema: float | str | None = None) -> dict[str, Tensor]:
    name, *others = weight_sets(file, [] if ema is None else [str(ema)])
    if others:
        raise InputError(f"only `score` takes all EMAs\n  hint: choose one, such as {name}")
    if name and name.startswith(WIDTH) and f"{EMA_SET}{name}" not in file.header.sets:
        return reconstructed(file, float(name.removeprefix(WIDTH)))
    return file.read(ONLY_SET if name is None else name if name == "raw" else f"{EMA_SET}{name}")


def weight_sets(file: WeightsFile, wanted: Sequence[str]) -> list[str | None]:
    """The EMAs that `wanted` names: by default the first, and None if the file has just one set."""
    held = [
        name.removeprefix(EMA_SET) for name in file.header.sets if name.startswith((EMA_SET, "raw"))
    ]
    widths = [name for name in wanted if name.startswith(WIDTH)]
    for name in widths:
        width = name.removeprefix(WIDTH)
        section_with(Score, [Override("score.ema_width", width, Place(f"--ema-width {width}"))])
        if not tracked_widths(file):
            hint = "a run has one if it was trained with `train.snapshot_every`"
            raise InputError(f"{file.path} has no post-hoc EMA\n  hint: {hint}")
    if missing := [name for name in wanted if name not in (*held, *widths, "all")]:
        hint = f"it holds {', '.join(held) or 'one set of weights only'}"
        hint += "; --ema-width gives any other width" * bool(tracked_widths(file))
        raise InputError(f"{file.path} has no EMA `{missing[0]}`\n  hint: {hint}")
    names = [*held, *widths] if "all" in wanted else wanted or held[:1]
    return [*dict.fromkeys(names)] or [None]
