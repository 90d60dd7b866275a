"""Scoring a set of images, or a model at each of several EMAs and guidance scales."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from archspec import InputError, Spec
from archspec.api import changed, load_with, overrides_of
from archspec.files import cache_folder
from archspec.graph.types import Image
from archspec.outputs import refuse_existing
from archspec.spec.overrides import Override, section_with
from archspec.spec.recipe import Data, Score
from archspec_runtime.data.sources import open_data
from archspec_runtime.data.spec_data import training_data
from archspec_runtime.scoring.model_scores import ModelScores, Result, needed_reference
from archspec_runtime.scoring.reference import Reference
from archspec_runtime.scoring.scorer import Scorer
from archspec_runtime.scoring.statistics import check_sample_count
from archspec_runtime.store.checkpoints import is_run
from archspec_runtime.store.ema import scored_ema, width_name
from archspec_runtime.store.identity import IMAGES, ContentHashes
from archspec_runtime.store.model_file import open_model
from archspec_runtime.store.weight_sets import weight_sets
from archspec_runtime.store.weights_file import WeightsFile
from archspec_runtime.system.ranks import Ranks, process_group


def score(
    source: str | os.PathLike[str],
    reference: str | os.PathLike[str] | None = None,
    *,
    emas: Sequence[float | str] = (),
    ema_widths: Sequence[float] = (),
    cfgs: Sequence[float] = (),
    autoguidances: Sequence[float] = (),
    device: str = "auto",
    **sections: dict[str, Any],
) -> list[Result]:
    """Score a model or a set of images. `score={...}` and `sample={...}` set recipe fields."""
    changes = overrides_of(sections)
    if reference is not None:
        changes.append(Override.of("score.reference", reference))
    with process_group(device) as ranks:
        names = [*map(str, emas), *map(width_name, ema_widths)]
        scales = {"cfg": cfgs, "autoguidance": autoguidances}
        return score_with(os.fspath(source), changes, ranks, names, scales)


def score_with(
    source: str,
    changes: list[Override],
    ranks: Ranks,
    emas: Sequence[str],
    scales: Mapping[str, Sequence[float]],
    save_reference: Path | None = None,
) -> list[Result]:
    """`scales` has the values to try for fields of `sample:`."""
    path, scales = Path(source).expanduser(), {name: own for name, own in scales.items() if own}
    if save_reference:
        ranks.first(lambda: refuse_existing(save_reference, force=False, can_force=False))
    if path.suffix != ".safetensors" and not is_run(path):
        if (
            emas
            or scales
            or any(not change.name.startswith(("score.", "data.")) for change in changes)
        ):
            raise ranks.error(f"{source} is not a model, so it takes no settings for sampling")
        return [ranks.first(lambda: _score_images(source, changes, ranks, save_reference))]
    file = ranks.first(lambda: open_model(path))
    axes = [[Override.of(f"sample.{name}", v) for v in values] for name, values in scales.items()]
    strongest = [max(axis, key=lambda change: abs(change.value - 1)) for axis in axes]
    spec = ranks.each(lambda: load_with(file.spec(), [*changes, *strongest]))
    if spec.score.search in scales or f"sample.{spec.score.search}" in spec.document.changed:
        hint = "leave its value out, or set `score.search` to null"
        raise ranks.error(f"the search chooses `{spec.score.search}`\n  hint: {hint}")
    # A model file has one set of weights, whichever its run's spec would have scored.
    is_stated = file.header.step or any(c.name.startswith("score.ema") for c in changes)
    sets = ranks.each(lambda: weight_sets(file, emas or scored_ema(spec.score) * bool(is_stated)))
    sweeps = list(product(*axes))
    for sweep in sweeps:
        ranks.each(partial(changed, spec, sweep))
    folder = path if path.is_dir() else cache_folder("scores")
    scores = ModelScores(spec, ranks, folder, file.header.class_names)
    if not spec.score.reference and file.header.progress:
        ranks.first(lambda: _check_own_data(spec, file))
    if save_reference:
        ranks.first(lambda: scores.scorer.save_reference(save_reference))
    return [scores.of(file, ema, sweep) for ema in sets for sweep in sweeps]


def _check_own_data(spec: Spec, file: WeightsFile) -> None:
    """From another folder, the path that a run has stored may name other images."""
    then, now = (
        ContentHashes.stored(file.header.progress),
        ContentHashes.of(spec, training_data(spec)),
    )
    if IMAGES in now.changed_since(then):
        message = f"the images in {spec.train.data} are not those that {file.path} was trained on"
        raise InputError(f"{message}\n  hint: say what to compare with: --reference DATA")


def _of(section: str, changes: list[Override]) -> list[Override]:
    return [change for change in changes if change.name.partition(".")[0] == section]


def _score_images(
    source: str, changes: list[Override], ranks: Ranks, save_reference: Path | None
) -> Result:
    settings, reading = (
        section_with(Score, _of("score", changes)),
        section_with(Data, _of("data", changes)),
    )
    if settings.search or scored_ema(settings):
        raise InputError(f"{source} is not a model, so it has no EMA and no guidance")
    images = open_data(source, reading, is_strict=False)
    reference = needed_reference(settings.reference)
    if "samples" in settings.model_fields_set and settings.samples != len(images):
        raise InputError(
            f"--n is for a model; {source} is scored on all its {len(images):,} images"
        )
    count = check_sample_count(len(images), "samples")
    shape = Image(3, *images.images.size(0))
    scorer = Scorer(
        settings, Reference.open(reference, settings.reference_images, reading), shape, ranks.device
    )
    if save_reference:
        scorer.save_reference(save_reference)
    values = scorer(lambda index: images.pixels(index, shape), count)
    return {**values, "protocol": scorer.protocol(count, "given")}
