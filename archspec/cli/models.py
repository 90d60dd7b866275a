"""Commands that run models. Each imports the runtime, and so torch, only once it is called."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from archspec.api import load_with
from archspec.cli.options import Device, Force, Plugins, Settings, SpecName, overrides
from archspec.files import refuse_existing
from archspec.spec.diagnostics import InputError

STOPPED = 75  # the exit status of a run that saved and stopped early: EX_TEMPFAIL, "try again"


def train(
    spec: SpecName = "pixelu_tiny",
    data: Annotated[
        str | None, Option(help="`digits`, a folder of images, or a folder of IDX files.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="RUN", help="The run folder, resumed if it exists. [default: runs/NAME-HASH]"
        ),
    ] = None,
    steps: Annotated[int | None, Option(help="Optimiser steps in all.")] = None,
    batch_size: Annotated[int | None, Option(help="Images in each step, in all.")] = None,
    seed: Annotated[int | None, Option(help="For the weights, the order and the noise.")] = None,
    settings: Settings = None,
    plugins: Plugins = None,
    device: Device = "auto",
) -> None:
    """Train a model, or carry on training it. Prints the run folder.

    Example: archspec train pixelu_tiny --data photos --steps 2000
    """
    changes = overrides(settings, "train", data=data, steps=steps, batch_size=batch_size, seed=seed)
    checked = load_with(spec, changes)  # a mistake in the spec need not wait for torch
    from archspec_runtime.training.loop import Stopped
    from archspec_runtime.training.loop import train as train_model

    try:
        print(train_model(checked, out, device))
    except Stopped as stopped:
        print(stopped, file=sys.stderr)
        raise Exit(STOPPED) from None


def sample(
    model: Annotated[Path, Argument(metavar="MODEL", help="A run folder or a .safetensors file.")],
    out: Annotated[Path, Option(help="A .png grid, a folder of PNGs, or ADM's .npz.")],
    n: Annotated[int, Option("--n", min=1, max=10**7, help="How many images.")] = 60,
    classes: Annotated[
        list[str] | None,
        Option("--class", help="A class's name or number. Repeatable. [default: all, in turn]"),
    ] = None,
    solver: Annotated[str | None, Option(help="euler or heun.")] = None,
    steps: Annotated[int | None, Option(help="Solver steps.")] = None,
    cfg: Annotated[float | None, Option(help="The guidance scale; 1 is none.")] = None,
    seed: Annotated[int, Option(min=0, max=2**63 - 1, help="For the noise.")] = 0,
    ema: Annotated[
        str | None, Option(help="One of the run's `train.ema`, or `raw`. [default: the first]")
    ] = None,
    batch_size: Annotated[int | None, Option(min=1, help="Images drawn at a time.")] = None,
    settings: Settings = None,
    plugins: Plugins = None,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Draw images from a model. Settings default to its spec's `sample:` section.

    Example: archspec sample runs/first --out grid.png --cfg 3 --set sample.cfg_interval=0,1
    """
    changes = overrides(settings, "sample", solver=solver, steps=steps, cfg=cfg)
    for change in changes:
        if not change.name.startswith("sample."):
            raise InputError(f"{change.place}: a trained model takes only `sample.` settings")
    from archspec_runtime import load_model
    from archspec_runtime.execution import pick_device
    from archspec_runtime.sampling.labels import even_labels, named_classes
    from archspec_runtime.sampling.sampler import Sampler, sample_recipe
    from archspec_runtime.sampling.writers import write_samples

    refuse_existing(out, force)
    loaded = load_model(model, ema)
    labels = even_labels(named_classes(loaded, classes), n)
    sampler = Sampler(
        loaded, sample_recipe(loaded.spec, changes), pick_device(device), n, batch_size
    )
    write_samples(out, sampler, labels, seed)
    print(out)


def import_jit(
    file: Annotated[Path, Argument(metavar="FILE", help="A checkpoint of the official JiT code.")],
    out: Annotated[Path, Option(metavar="F.safetensors", help="The model file to write.")],
    ema: Annotated[Literal["1", "2", "raw"], Option(help="Which of its weights to take.")] = "1",
    settings: Settings = None,
    force: Force = False,
) -> None:
    """Turn an official JiT checkpoint into a model file.

    Example: archspec import-jit checkpoint-last.pth --out jit_b16.safetensors
    """
    changes = overrides(settings)
    from archspec_runtime import save_model
    from archspec_runtime.interop import jit

    refuse_existing(out, force)
    save_model(jit.import_jit(file, ema, changes), out)
    print(out)
