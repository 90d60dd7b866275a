"""Commands that run models. Each imports the runtime, and so torch, only once it is called."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from archspec.api import load_with
from archspec.cli.options import (
    DATA_HELP,
    Device,
    Devices,
    Ema,
    EmaWidth,
    Force,
    Guide,
    GuideStep,
    ModelPath,
    Plugins,
    Settings,
    SpecName,
    launch_ranks,
    model_overrides,
    overrides,
    result,
)
from archspec.outputs import refuse_existing
from archspec.spec.diagnostics import InputError
lazy from archspec_runtime import load_model
lazy from archspec_runtime import train as train_model
lazy from archspec_runtime.convert.export import export_model
lazy from archspec_runtime.sampling.condition_sources import FileConditions
lazy from archspec_runtime.sampling.input_files import read_prompts
lazy from archspec_runtime.sampling.labels import even_labels, named_classes, null_label
lazy from archspec_runtime.sampling.shards import SamplingJob
lazy from archspec_runtime.sampling.writers import write_samples
lazy from archspec_runtime.system.ranks import process_group


def train(
    context: Context,
    spec: SpecName = "pixelu_tiny",
    data: Annotated[str | None, Option(help=DATA_HELP)] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="RUN", help="The run folder, resumed if it exists. [default: runs/NAME-HASH]"
        ),
    ] = None,
    steps: Annotated[int | None, Option(help="Optimiser steps in all.")] = None,
    batch_size: Annotated[int | None, Option(help="Images in each step, on all devices.")] = None,
    seed: Annotated[int | None, Option(help="For the weights, the order and the noise.")] = None,
    init: Annotated[
        str | None, Option(metavar="MODEL", help="Start from whichever of its weights fit.")
    ] = None,
    freeze: Annotated[
        list[str] | None, Option(metavar="NODE", help="Leave this node as it is. Repeatable.")
    ] = None,
    max_minutes: Annotated[float | None, Option(help="Save and stop within this time.")] = None,
    settings: Settings = None,
    plugins: Plugins = None,
    device: Device = "auto",
    devices: Devices = 1,
) -> None:
    """Train a model, or resume its training. Prints the run folder.

    The same command resumes a run, and so does `archspec train RUN`. Other settings go through
    --set, as in --set train.lr=1e-3 or --set train.epochs=100.

    Example: archspec train pixelu_tiny --data photos --steps 2000
    """
    changes = overrides(settings, "train", data=data, steps=steps, batch_size=batch_size, seed=seed)
    changes += overrides(None, "train", init=init, freeze=freeze, max_minutes=max_minutes)
    checked = load_with(spec, changes)  # a mistake in the spec need not wait for torch
    out = out or (Path(spec) if Path(spec, "spec.yaml").is_file() else None)
    launch_ranks(context, devices)
    result(train_model(checked, out, device))


def sample(
    context: Context,
    model: ModelPath,
    out: Annotated[Path, Option(help="A .png grid, a folder of PNGs, or ADM's .npz.")],
    n: Annotated[
        int | None,
        Option("--n", min=1, max=10**7, help="How many. [default: 60, or one for each input]"),
    ] = None,
    classes: Annotated[
        list[str] | None,
        Option("--class", help="A class's name or number. Repeatable. [default: all, in turn]"),
    ] = None,
    prompt: Annotated[
        list[str] | None, Option(metavar="TEXT", help="For a model with text. Repeatable.")
    ] = None,
    prompts: Annotated[Path | None, Option(metavar="FILE", help="A prompt on each line.")] = None,
    inputs: Annotated[
        list[str] | None,
        Option("--input", metavar="NAME=PATH", help="An image, a folder or a .npy. Repeatable."),
    ] = None,
    solver: Annotated[str | None, Option(help="adams, dpmpp_2m, euler or heun.")] = None,
    steps: Annotated[int | None, Option(help="Solver steps.")] = None,
    cfg: Annotated[float | None, Option(help="The guidance scale; 1 is none.")] = None,
    autoguidance: Annotated[float | None, Option(help="Its scale; it needs a guide.")] = None,
    guide: Guide = None,
    guide_step: GuideStep = None,
    seed: Annotated[int, Option(min=0, max=2**63 - 1, help="For the noise.")] = 0,
    ema: Ema = None,
    ema_width: EmaWidth = None,
    batch_size: Annotated[int | None, Option(min=1, help="Images sampled at a time.")] = None,
    settings: Settings = None,
    plugins: Plugins = None,
    device: Device = "auto",
    devices: Devices = 1,
    force: Force = False,
) -> None:
    """Sample images from a model, or resume sampling. Its spec's `sample:` gives the defaults.

    Example: archspec sample runs/first --out grid.png --cfg 3 --set sample.cfg_interval=0,1
    """
    changes = model_overrides(settings, "sample", solver=solver, steps=steps, cfg=cfg)
    changes += overrides(
        None, "sample", autoguidance=autoguidance, guide=guide, guide_step=guide_step
    )
    files = _input_files(inputs or [])
    if out.is_file():  # say so before a large model is loaded
        refuse_existing(out, force)
    launch_ranks(context, devices)
    with process_group(device) as ranks:
        loaded = ranks.each(lambda: load_model(model, ema, ema_width))
        recipe = ranks.each(lambda: load_with(loaded.spec, changes).sample)

        def job() -> SamplingJob:
            texts = [*(prompt or []), *(read_prompts(prompts) if prompts else [])]
            given = FileConditions(loaded.spec, texts, files, ranks.device)
            is_unlabelled = given.count and not classes
            is_guided = any(input_spec.droppable for input_spec in given.input_specs)
            if is_unlabelled and cfg not in (None, 1) and not is_guided:
                raise InputError("--cfg has nothing to guide toward\n  hint: give --class")
            wanted = [null_label(loaded.spec)] if is_unlabelled else named_classes(loaded, classes)
            labels = even_labels(
                wanted, n or (max(given.count, len(wanted)) if given.count else 60)
            )
            return SamplingJob(
                loaded, recipe, labels, seed, batch_size, given if given.count else None
            )

        write_samples(out, ranks.each(job), ranks, force)
    result(out)


def _input_files(inputs: list[str]) -> dict[str, Path]:
    files = {}
    for text in inputs:
        name, _, path = text.partition("=")
        if not path or name in files:
            raise InputError(f"--input {text}: give each input once, as NAME=PATH")
        files[name] = Path(path)
    return files


def export(
    model: ModelPath,
    out: Annotated[
        Path,
        Option(
            help="A .safetensors file; a .py file that needs only torch; or a diffusers folder."
        ),
    ],
    ema: Ema = None,
    ema_width: EmaWidth = None,
    settings: Settings = None,
    plugins: Plugins = None,
    force: Force = False,
) -> None:
    """Write a model in a form that can leave its run. --set changes its `sample:` defaults.

    Example: archspec export runs/first --out first.safetensors
    """
    changes = model_overrides(settings)
    loaded = load_model(model, ema, ema_width)
    loaded.spec = load_with(loaded.spec, changes)
    print(*export_model(loaded, out, force), sep="\n")
