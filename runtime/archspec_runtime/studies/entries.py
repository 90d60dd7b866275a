"""A trial's result as it is stored, and all that such a result depends on."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from archspec import InputError, Spec
from archspec.graph.canonical import digest
from archspec.spec.recipe import Data, Role, Score, fields_with
from archspec_runtime.data.columns import examples_content, has_conditions
from archspec_runtime.data.dataset import Dataset
from archspec_runtime.data.hashes import file_hash
from archspec_runtime.data.sources import open_data
from archspec_runtime.data.spec_data import with_data
from archspec_runtime.scoring.display import NAMES, protocol_text
from archspec_runtime.store.identity import (
    IMAGES,
    ContentHashes,
    run_identity,
    sampling_hashes,
    score_identity,
)
lazy from archspec_runtime.sampling.guide import guide_file

FORMAT = 2
_UNREADABLE = "there, but refused"
VALIDATION = "the validation set"


class Entry(BaseModel):
    """It holds all that its row of the table needs, and so outlives its run."""

    format: int = FORMAT
    run: str = ""  # its folder's name, once it has started
    steps: int = 0
    classes: int = 0
    spec: str = ""  # as it was trained and scored
    pause: str = ""  # for a round of halving before the last
    macs_and_seed: tuple[int, int] = (0, 0)  # which spare loading most other specs
    inputs: ContentHashes = ContentHashes()
    score: dict[str, Any] | None = None
    val_loss: float | None = None
    yardstick: str = ""  # validation losses can be compared if this is the same
    is_held_out: bool = True  # whether those images are, and not the training set's
    is_released: bool = False  # by 0.1.0, whose validation loss was each row's own objective
    keeps_floor: bool = False  # whether its sampler has the floor of such results
    error: str = ""
    stale: str = ""  # why a stored result no longer counts

    @property
    def measures(self) -> dict[str, float]:
        found = {name: value for name, value in (self.score or {}).items() if name in NAMES}
        return found | ({} if self.val_loss is None else {"val_loss": self.val_loss})

    @property
    def is_done(self) -> bool:
        return bool(self.measures)

    def comparison_key(self, measure: str) -> str:
        """Equal for entries whose values of this measure can be compared."""
        if self.score and measure != "val_loss":
            return protocol_text(self.score["protocol"])
        return self.yardstick


class DatasetCache:
    """Today's inputs of trials. Each data set is opened once."""

    def __init__(self) -> None:
        self._opened: dict[tuple[str, Data, bool], Dataset | None] = {}

    def data(self, source: str | None, settings: Data, is_strict: bool = True) -> Dataset | None:
        """None if it cannot be read now, and so is not known to differ."""
        if source is not None and (key := (source, settings, is_strict)) not in self._opened:
            self._opened[key] = None
            with suppress(InputError, OSError):
                self._opened[key] = open_data(source, settings, is_strict)
        return None if source is None else self._opened[source, settings, is_strict]

    def of(self, spec: Spec) -> tuple[Spec, ContentHashes]:
        """With the classes of its data."""
        if dataset := self.data(spec.train.data, spec.data):
            with suppress(InputError):  # which its run will report
                spec, dataset = with_data(spec, dataset)
        inputs = self.inputs(spec, dataset)
        if not dataset and spec.train.data and Path(spec.train.data).expanduser().exists():
            inputs.add(IMAGES, _UNREADABLE, spec.train.data)
        return spec, inputs

    def inputs(self, spec: Spec, dataset: Dataset | None) -> ContentHashes:
        inputs, score, sampling = ContentHashes.of(spec, dataset), spec.score, sampling_hashes(spec)
        inputs.hashes |= sampling.hashes
        inputs.places |= sampling.places
        for field in ("inception_weights", "dinov2_weights"):
            inputs.add_file(f"score.{field}", getattr(score, field))
        if spec.needs_guide and spec.sample.guide:
            with suppress(InputError, OSError):  # which its score will report
                inputs.add("the guide", file_hash(guide_file(spec.sample).path), spec.sample.guide)
        if str(score.reference).lower().endswith(".npz"):
            inputs.add_file("the reference", score.reference)
        elif reference := self.data(score.reference, spec.data, is_strict=False):
            inputs.add("the reference", reference.images.content_hash(), score.reference)
        is_conditioned = has_conditions(spec)
        if is_conditioned and (reference := self.data(score.reference, spec.data, False)):
            with suppress(InputError):  # which its score will report
                splits = [examples_content(spec, split) for split in reference.splits.values()]
                inputs.add("the scored inputs", digest(splits), score.reference)
        if dataset and (spec.train.val_every or is_conditioned):
            place = spec.train.val_data or spec.train.data
            if spec.train.val_data is None or Path(spec.train.val_data).expanduser().exists():
                inputs.add(VALIDATION, _UNREADABLE, place)
            with suppress(InputError, OSError):
                own = self.data(spec.train.val_data, spec.data, is_strict=False)
                if held_out := dataset.held_out if spec.train.val_data is None else own:
                    inputs.add(VALIDATION, examples_content(spec, held_out), place)
                elif spec.train.val_data is None:
                    inputs.add(VALIDATION, digest(None), place)
        return inputs


def trial_identity(spec: Spec, inputs: ContentHashes, pause: str) -> str:
    """Of its run at the last step, its score and its validation loss."""
    paths = fields_with(Score, Role.CONTENT)
    settings = spec.score.model_dump(mode="json", exclude=paths, exclude_defaults=True)
    given = sorted(name for name in paths if getattr(spec.score, name) is not None)
    given += ["guide"] * bool(spec.needs_guide and spec.sample.guide)
    validation = bool(spec.train.val_every) and [spec.train.val_images, bool(spec.train.val_data)]
    protocol = [settings, given, validation, *filter(None, [pause])]
    return score_identity(spec, run_identity(spec, inputs), protocol)


def validation_set_hash(spec: Spec, inputs: ContentHashes) -> str:
    """The images of the validation loss. Its times, noise and weighting are the same for all."""
    images = inputs.hashes.get(VALIDATION), spec.train.val_images
    is_held_out = images[0] != digest(None)
    return digest(images, None if is_held_out else inputs.hashes.get(IMAGES))[:12]
