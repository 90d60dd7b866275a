"""The weaker model that autoguidance steers away from."""

from pathlib import Path
from typing import Any

from torch import nn

from archspec import InputError
from archspec.spec.recipe import Sample
from archspec_runtime.diffusion.guidance import GuidedDenoiser
from archspec_runtime.diffusion.registry import process_of, signature_of
from archspec_runtime.store.model_file import load_model, open_at_step, open_model, spec_of
from archspec_runtime.store.snapshots import tracked_widths
from archspec_runtime.store.weights_file import WeightsFile


def guide_file(recipe: Sample, own: Path | None = None) -> WeightsFile:
    """`own` is the file of the model that is guided."""
    if not (path := Path(recipe.guide).expanduser() if recipe.guide else own):
        raise InputError("this model is not from a run\n  hint: name a model with `sample.guide`")
    return open_at_step(path, recipe.guide_step) if recipe.guide_step else open_model(path)


def load_guide(model: nn.Module, recipe: Sample) -> Any:
    """None where the recipe has no autoguidance."""
    if recipe.autoguidance == 1:
        return None
    file = guide_file(recipe, getattr(model, "_file", None))
    # A step may outlive its checkpoint as a snapshot, and must give the same guide from both.
    usual = tracked_widths(file)[:1] if recipe.guide_step else []
    return load_model(file.path, ema_width=recipe.guide_ema_width or next(iter(usual), None))


def guided_by(model: nn.Module, recipe: Sample, guide: nn.Module | None) -> GuidedDenoiser:
    weaker = None
    if guide is not None:
        ours, theirs = _what_it_reads(model), _what_it_reads(guide)
        if other := [name for name in ours.keys() & theirs if ours[name] != theirs[name]]:
            message = f"the guide differs from the model in its {min(other)}"
            raise InputError(f"{message}\n  hint: train both on the same data and noise")
        weaker = GuidedDenoiser(guide, process_of(spec_of(guide)), recipe)
    return GuidedDenoiser(model, process_of(spec_of(model)), recipe, weaker)


def _what_it_reads(model: nn.Module) -> dict[str, object]:
    spec, names = spec_of(model), getattr(model, "class_names", ())
    input_specs = {
        input_spec._replace(column="", droppable=False)
        for input_spec in signature_of(spec).conditions
    }
    return {
        "image size": spec.image,
        "inputs": input_specs,
        "noise scale": spec.train.noise_scale,
        "process": spec.train.process,
        "learned guidance": spec.learns_guidance,
        **({"class names": tuple(names)} if names else {}),
    }
