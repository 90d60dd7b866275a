"""The score of a checkpoint: its samples, and the record that spares drawing them twice."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from archspec import InputError, Spec
from archspec.api import changed
from archspec.files import locked, read_rows, write_rows
from archspec.spec.overrides import Override
from archspec_runtime.data.columns import has_conditions
from archspec_runtime.data.sources import open_data
from archspec_runtime.sampling.condition_sources import DatasetConditions
from archspec_runtime.sampling.guide import guide_file
from archspec_runtime.sampling.labels import even_labels, named_classes, random_labels
from archspec_runtime.sampling.shards import SamplingJob
from archspec_runtime.scoring.display import (
    NAMES,
    as_loss,
    primary_metric,
    sampler_of,
    summary_line,
)
from archspec_runtime.scoring.metrics import NEEDS
from archspec_runtime.scoring.reference import Reference
from archspec_runtime.scoring.scorer import Scorer
from archspec_runtime.scoring.search import best_scale
from archspec_runtime.scoring.statistics import check_sample_count
from archspec_runtime.store.ema import scored_ema
from archspec_runtime.store.identity import sampling_hashes
from archspec_runtime.store.model_file import load_model
from archspec_runtime.store.weight_sets import weight_sets
from archspec_runtime.store.weights_file import WeightsFile
from archspec_runtime.system.progress import say
from archspec_runtime.system.ranks import Ranks

Result = dict[str, Any]  # each metric by name, its `protocol`, and for a model how it was sampled


def needed_reference(source: str | None) -> str:
    if source is None:
        raise InputError("there is nothing to compare with\n  hint: add --reference DATA")
    return source


@dataclass
class ModelScores:
    """Scores checkpoints of one spec. `folder` keeps the results, and unfinished samples."""

    spec: Spec
    ranks: Ranks
    folder: Path
    class_names: Sequence[str]  # the model's

    @cached_property
    def given(self) -> DatasetConditions | None:
        """For a model with inputs beside a label: those of the reference, or else held-out ones."""
        spec, source = self.spec, self.spec.score.reference
        if not has_conditions(spec):
            return None
        if source is None or not Reference.open(source, None, spec.data).images:
            return DatasetConditions.held_out(spec, self.class_names)
        return DatasetConditions.of(
            spec, open_data(source, spec.data, False), source, self.class_names
        )

    @cached_property
    def scorer(self) -> Scorer:
        """On the first rank only."""
        spec, settings = self.spec, self.spec.score
        source = needed_reference(settings.reference or spec.train.data)
        check_sample_count(settings.samples, "samples")
        reference = Reference.open(
            source, settings.reference_images, spec.data, spec.train.skip_unreadable
        )
        if self.given:
            say(f"Samples take their inputs from {self.given.source}.")
        ground_truths = (
            self.given.ground_truth if self.given and self.given.has_ground_truth else None
        )
        return Scorer(settings, reference, spec.image, self.ranks.device, ground_truths)

    def check(self, with_statistics: bool = False) -> None:
        """Fail now, and not after the training or the sampling."""
        if self.spec.needs_guide and self.spec.sample.guide:
            self.ranks.first(lambda: guide_file(self.spec.sample))
        self.ranks.first(lambda: bool(self.scorer.real if with_statistics else self.scorer))

    def of(self, file: WeightsFile, ema: str | None, changes: Sequence[Override] = ()) -> Result:
        """With `score.search`, at the best scale, which is chosen on other noise than is scored."""
        settings, tried = self.spec.score, {}
        if not (field := settings.search):
            return self._of(file, ema, changes, settings.seed)

        def at(scale: float, seed: int) -> Result:
            return self._of(file, ema, [*changes, Override.of(f"sample.{field}", scale)], seed)

        def loss(scale: float) -> float:
            result = at(scale, settings.seed + 1)
            metric = primary_metric([*settings.metrics[:1]] or [m for m in NAMES if m in result])
            say(f"Trying {field} {scale:g}: {summary_line(result)}")
            tried[scale] = result[metric]
            return as_loss(metric, result[metric])

        best = best_scale(loss, *settings.search_range)
        if best in settings.search_range and best != 1:
            say(f"{best:g} is the best, at an end of `score.search_range`. Try a wider one.")
        search = {"field": field, "best": best, "tried": sorted(map(list, tried.items()))}
        return at(best, settings.seed) | {"search": search}

    def score_configured_ema(self, file: WeightsFile) -> Result:
        """Of the weights that the `score:` section names."""
        return self.of(file, weight_sets(file, scored_ema(self.spec.score))[0])

    def _of(
        self, file: WeightsFile, ema: str | None, changes: Sequence[Override], seed: int
    ) -> Result:
        ranks, settings = self.ranks, self.spec.score
        model = ranks.each(lambda: load_model(file.path, ema))
        is_even = ranks.first(lambda: self.scorer.name == "jit")
        draw = even_labels if is_even else partial(random_labels, seed=seed)
        given, count = ranks.each(lambda: self.given), settings.samples
        labels = ranks.each(
            lambda: given.labels(count) if given else draw(named_classes(model), count)
        )
        job = SamplingJob(model, changed(self.spec, changes).sample, labels, seed, given=given)
        kind = "given" if given else "even" if is_even else "random"
        protocol = ranks.first(lambda: self.scorer.protocol(count, kind))
        protocol |= {"inputs": ranks.first(given.content_hash)[:12]} if given else {}
        measures = ranks.first(
            lambda: self.scorer.metrics + ["psnr"] * bool(self.scorer.ground_truths)
        )
        key = ranks.first(lambda: job.identity([protocol, measures]))
        how = {"step": file.header.step, "ema": ema, **sampler_of(job.recipe), "seed": seed}
        work = self.folder / f".shards-{key}"
        with ranks.holding(locked(work / ".lock")):
            if not (
                result := ranks.first(
                    lambda: self._known(key) or self._legacy_result(file, how, protocol)
                )
            ):
                self.check(with_statistics=True)
                images = job.on_disk(work, ranks)
                values = ranks.first(lambda: self.scorer(images.__getitem__, len(labels)))
                result = {**values, "protocol": protocol, "sampled": how, "key": key}
                ranks.first(lambda: self._record(result))
        if ranks.is_main:
            shutil.rmtree(work, ignore_errors=True)
        return result

    def _known(self, key: str) -> Result | None:
        return next((r for r in read_rows(self.folder / "scores.jsonl") if r["key"] == key), None)

    def _legacy_result(self, file: WeightsFile, how: Result, protocol: Result) -> Result | None:
        """Release 0.1.0's scores of its own checkpoints, by what they say. They knew no plugin."""
        is_own = file.path.is_relative_to(self.folder)
        if file.header.checksums or not is_own or sampling_hashes(self.spec).hashes:
            return None
        rows = read_rows(self.folder / "scores.jsonl")
        alike = (row for row in rows if (row["sampled"], row["protocol"]) == (how, protocol))
        return next((row for row in alike if row.keys() & NEEDS == {*self.scorer.metrics}), None)

    def _record(self, result: Result) -> None:
        path = self.folder / "scores.jsonl"
        with locked(self.folder / ".scores.lock"):
            write_rows(path, [*read_rows(path), result])
