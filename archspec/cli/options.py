"""Arguments and options that several commands share."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Exit, Option

from archspec.launch import LAUNCHED, launch, rank_info
from archspec.plugins import load_plugin
from archspec.spec.diagnostics import InputError, Place, shown
from archspec.spec.overrides import Override
lazy from archspec.estimate.devices import Device as Hardware
lazy from archspec.estimate.devices import parse_device

_SPEC_HELP = "A path, a name in ./specs or among the shipped specs, a run, or a model file."

DATA_HELP = (
    "A folder, a tar or zip, parquet, a packed set, a .npz or .npy file, OWNER/NAME on the Hugging "
    "Face Hub, or digits, mnist, fashion-mnist or cifar10."
)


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
        help="Change a parameter (depths=5,2,5), a recipe field (train.lr=1e-3) or nodes "
        "(attn.window=4). Repeatable.",
    ),
]
Plugins = Annotated[
    list[Path] | None,
    Option(
        "--plugin",
        metavar="FILE",
        callback=_load_plugins,
        help="A Python file with your own ops, losses, solvers or processes. Repeatable.",
    ),
]
Device = Annotated[str, Option(help="auto, cuda, cuda:N, mps or cpu.")]
Devices = Annotated[
    int, Option(min=1, max=256, help="How many devices of this machine to use, a process for each.")
]
GpuName = Annotated[
    str | None,
    Option(
        "--device",
        metavar="GPU",
        help="Estimate memory and time on h100, h200, a100, l40s, rtx4090, cpu and others, or on "
        "any GPU of a size such as 24GB. To describe one: memory=24,tflops=165,bandwidth=1008.",
    ),
]
GpuCount = Annotated[
    int, Option("--devices", min=1, max=2**20, help="How many of them share each batch.")
]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A run folder or a .safetensors file.")]
Ema = Annotated[
    str | None, Option(help="One of the run's `train.ema`, or `raw`. [default: the first]")
]
EmaWidth = Annotated[
    float | None, Option(metavar="W", help="A post-hoc EMA of any width, such as 0.07.")
]
Guide = Annotated[
    str | None, Option(metavar="MODEL", help="For autoguidance: a smaller or less trained model.")
]
GuideStep = Annotated[
    int | None, Option(metavar="N", help="For autoguidance: this earlier step of the run.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Force = Annotated[bool, Option("--force", help="Replace the output file if it exists.")]


def overrides(settings: list[str] | None, section: str = "", **flags: Any) -> list[Override]:
    """Each `--set`, then the flags that are short for fields of a recipe section."""
    return [Override.parse(text) for text in settings or []] + [
        Override(f"{section}.{name}", value, Place(f"--{name.replace('_', '-')} {shown(value)}"))
        for name, value in flags.items()
        if value is not None
    ]


def gpu_from_flags(name: str | None, count: int) -> Hardware | None:
    if name is None and count > 1:
        raise BadParameter("name their kind too, as in --device h100", param_hint="--devices")
    return None if name is None else parse_device(name)


def launch_ranks(context: Context, devices: int) -> None:
    """Run this same command once for each device and exit, unless this is one of those."""
    if devices == 1 or LAUNCHED in os.environ:
        return
    if rank_info():
        hint = "leave it out, and have srun or torchrun start a process for each device"
        raise InputError(f"--devices starts ranks, but this process already is one\n  hint: {hint}")
    raise Exit(launch(context.obj, devices))


def model_overrides(settings: list[str] | None, section: str = "", **flags: Any) -> list[Override]:
    changes = overrides(settings, section, **flags)
    for change in changes:
        if not change.name.startswith(("sample.", "score.", "data.")):
            message = "a trained model takes only `sample.`, `score.` and `data.` settings"
            raise InputError(f"{change.place}: {message}")
    return changes


def result(text: object) -> None:
    """Print it once for the whole job."""
    if (rank_info() or (0,))[0] == 0:
        print(text)
