"""Loading and saving models. A file brings weights and a spec, and never code."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from archspec import InputError, Spec, build
from archspec.estimate.devices import main_memory
from archspec.graph.stored import stored_text
from archspec.nn.linear import uninitialised
from archspec.spec.diagnostics import listing
from archspec_runtime.data.hashes import encoder_hashes
from archspec_runtime.store.checkpoints import checkpoint_steps, is_run, newest_checkpoint, step_of
from archspec_runtime.store.ema import width_name
from archspec_runtime.store.weight_sets import sampled_weights
from archspec_runtime.store.weights_file import ONLY_SET, Header, WeightsFile


def load_model(
    path: str | os.PathLike[str], ema: float | str | None = None, ema_width: float | None = None
) -> Any:
    """The model in a `.safetensors` file, or in a run's newest checkpoint.

    It is in float32 and eval mode, on the CPU, with `.spec` and `.class_names`. From a run it has
    the first of `train.ema`, unless `ema` is another of them, or "raw" for the trained weights, or
    `ema_width` asks for a post-hoc EMA.
    """
    if ema is not None and ema_width is not None:
        raise InputError("choose an EMA by its decay or by its width, not by both")
    file, chosen = open_model(Path(path)), ema if ema_width is None else width_name(ema_width)
    model = with_weights(file.spec(), sampled_weights(file, chosen), str(file.path))
    model._file = file.path.absolute() if file.step else None  # for `sample.guide_step`
    for name, content in encoder_hashes(model.spec).items():
        if file.header.encoders.get(name, content) != content:
            message = f"{name} is not the encoder that {file.path} was trained with"
            raise InputError(f"{message}\n  hint: put that one back in its place")
    model.class_names = tuple(file.header.class_names)
    return model


def save_model(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Write a model from `archspec.build` or `load_model` as one file that needs nothing else."""
    names: Sequence[str] = getattr(model, "class_names", ())
    spec = spec_of(model)
    header = Header(spec=stored_text(spec), class_names=list(names), encoders=encoder_hashes(spec))
    WeightsFile.write(Path(path), {ONLY_SET: model.state_dict()}, header)


def spec_of(model: nn.Module) -> Spec:
    if not isinstance(spec := getattr(model, "spec", None), Spec):
        raise InputError("this model has no spec: get it from `archspec.build` or `load_model`")
    return spec


def open_model(path: Path) -> WeightsFile:
    if path.is_file():
        return WeightsFile.open(path)
    if file := newest_checkpoint(path, verified=False):  # a set is verified as it is read
        return file
    problem = "holds no checkpoint" if path.is_dir() else "does not exist"
    raise InputError(f"{path} {problem}\n  hint: a model is a run folder or a .safetensors file")


def open_at_step(path: Path, step: int) -> WeightsFile:
    """A checkpoint or a snapshot of the run that `path` is, or lies in."""
    run = next(filter(is_run, (path, *path.parents[:2])), None)
    if not run:
        raise InputError(f"{path} is not in a run, so it has no step {step}")
    snapshots = {own: step_of(own) for own in (run / "snapshots").glob("step-*.safetensors")}
    paths = {own: place for place, own in (snapshots | checkpoint_steps(run)).items()}
    if step not in paths:
        hint = f"it has {listing([str(own) for own in sorted(paths)])}"
        raise InputError(f"{run} has no checkpoint or snapshot of step {step}\n  hint: {hint}")
    return WeightsFile.open(paths[step])


def with_weights(spec: Spec, weights: dict[str, Tensor], source: str) -> Any:
    """The model of `spec` in eval mode, with exactly these weights."""
    held, needed = sum(tensor.numel() for tensor in weights.values()), spec.graph.cost.params
    if held < needed:  # before building, since a small file could describe a vast model
        raise InputError(f"{source} holds {held:,} values, but its spec needs {needed:,}")
    # Fixed tables grow with the image, and not with the file.
    if 8 * spec.graph.max_activation_size > main_memory():
        raise InputError(f"{source} describes images too large for this machine's memory")
    with uninitialised():
        model = build(spec)
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        details = "\n  ".join(line.strip()[:300] for line in str(error).splitlines()[1:6])
        raise InputError(f"{source}: the weights do not fit the spec\n  {details}") from None
    return model.eval()
