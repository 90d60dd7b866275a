"""Scoring a set of images, or a model at each of several EMAs and guidance scales."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from archspec import InputError, Spec
from archspec.api import load_with, overrides_of
from archspec.files import cache_folder, locked, read_rows, refuse_existing, write_rows
from archspec.graph.stored import digest
from archspec.graph.types import Image
from archspec.spec.overrides import Override, section_with
from archspec.spec.recipe import Score
from archspec_runtime.data.sources import open_data
from archspec_runtime.interop.checkpoints import is_run
from archspec_runtime.interop.model_file import load_model, open_model, weight_sets
from archspec_runtime.interop.weights_file import WeightsFile
from archspec_runtime.ranks import Ranks, joined
from archspec_runtime.sampling.labels import even_labels, named_classes, random_labels
from archspec_runtime.sampling.shards import Job
from archspec_runtime.scoring.scorer import Scorer
from archspec_runtime.scoring.statistics import enough

Result = dict[str, Any]  # each metric by name, its `protocol`, and for a model how it was sampled


def score(
    source: str | os.PathLike[str],
    reference: str | os.PathLike[str] | None = None,
    *,
    emas: Sequence[float | str] = (),
    cfgs: Sequence[float] = (),
    device: str = "auto",
    **sections: dict[str, Any],
) -> list[Result]:
    """Score a model or a set of images. `score={...}` and `sample={...}` set recipe fields."""
    changes = overrides_of(sections)
    changes += [Override.of("score.reference", reference)] * (reference is not None)
    with joined(device) as ranks:
        return score_with(os.fspath(source), changes, ranks, list(map(str, emas)), cfgs)


def score_with(
    source: str,
    changes: list[Override],
    ranks: Ranks,
    emas: Sequence[str] = (),
    cfgs: Sequence[float] = (),
    save_reference: Path | None = None,
) -> list[Result]:
    path = Path(source).expanduser()
    if save_reference:
        ranks.first(lambda: refuse_existing(save_reference, force=False, can_force=False))
    if path.suffix != ".safetensors" and not is_run(path):
        if emas or cfgs or any(not change.name.startswith("score.") for change in changes):
            raise ranks.error(f"{source} is not a model, so it takes no settings for sampling")
        return [ranks.first(lambda: _score_images(source, changes, ranks, save_reference))]
    file = ranks.first(lambda: open_model(path))
    spec = ranks.each(lambda: load_with(file.spec(), changes))
    sets = ranks.each(lambda: weight_sets(file, emas))
    sweeps = [[*changes, Override.of("sample.cfg", cfg)] for cfg in cfgs] or [changes]
    for sweep in sweeps:
        ranks.each(partial(load_with, spec, sweep))
    scores = ModelScores(spec, ranks, path if path.is_dir() else cache_folder("scores"))
    if save_reference:
        ranks.first(lambda: scores.scorer.save_reference(save_reference))
    return [scores.of(file, ema, sweep) for ema in sets for sweep in sweeps]


def _score_images(
    source: str, changes: list[Override], ranks: Ranks, save_reference: Path | None
) -> Result:
    settings, images = section_with(Score, changes), open_data(source)
    reference = _reference(settings.reference)
    if "samples" in settings.model_fields_set and settings.samples != len(images):
        raise InputError(
            f"--n is for a model; {source} is scored on all its {len(images):,} images"
        )
    count = enough(len(images), "samples")
    shape = Image(3, *images.own_size())
    scorer = Scorer(settings, reference, shape, ranks.device)
    if save_reference:
        scorer.save_reference(save_reference)
    values = scorer(lambda index: images.pixels(index, shape), count)
    return {**values, "protocol": scorer.protocol(count, "given")}


def _reference(source: str | None) -> str:
    if source is None:
        raise InputError("there is nothing to compare with\n  hint: add --reference DATA")
    return source


@dataclass
class ModelScores:
    """Scores checkpoints of one spec. `folder` keeps the results, and unfinished samples."""

    spec: Spec
    ranks: Ranks
    folder: Path
    scorer: Scorer = field(init=False)  # on the first rank only

    def __post_init__(self) -> None:
        self.ranks.first(self._prepare)

    def _prepare(self) -> None:
        settings = self.spec.score
        source = _reference(settings.reference or self.spec.train.data)
        enough(settings.samples, "samples")
        self.scorer = Scorer(settings, source, self.spec.image, self.ranks.device)

    def of(self, file: WeightsFile, ema: str | None, changes: Sequence[Override] = ()) -> Result:
        ranks, settings = self.ranks, self.spec.score
        model = ranks.each(lambda: load_model(file.path, ema))
        is_even = ranks.first(lambda: self.scorer.name == "jit")
        draw = even_labels if is_even else partial(random_labels, seed=settings.seed)
        labels = draw(named_classes(model), settings.samples)
        job = Job(model, load_with(self.spec, changes).sample, labels, settings.seed)
        protocol = ranks.first(
            lambda: self.scorer.protocol(len(labels), "even" if is_even else "random")
        )
        key = ranks.first(lambda: digest(job.identity(), protocol, self.scorer.metrics)[:16])
        work = self.folder / f".shards-{key}"
        with ranks.holding(locked(work / ".lock")):
            if not (result := ranks.first(lambda: self._known(key))):
                images = job.on_disk(work, ranks)
                values = ranks.first(lambda: self.scorer(images.__getitem__, len(labels)))
                sampling = job.recipe.model_dump(mode="json", exclude={"compile", "kernels"})
                how = {"step": file.header.step, "ema": ema, **sampling, "seed": settings.seed}
                result = {**values, "protocol": protocol, "sampled": how, "key": key}
                ranks.first(lambda: self._record(result))
        ranks.first(lambda: shutil.rmtree(work, ignore_errors=True))
        return result

    def _known(self, key: str) -> Result | None:
        return next((r for r in read_rows(self.folder / "scores.jsonl") if r["key"] == key), None)

    def _record(self, result: Result) -> None:
        with locked(self.folder / ".scores.lock"):
            write_rows(
                self.folder / "scores.jsonl", [*read_rows(self.folder / "scores.jsonl"), result]
            )
