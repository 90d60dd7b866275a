"""What a run depends on, and what a score does. Whatever reuses a stored result asks here.

An identity is plain data that follows from a spec and its `ContentHashes`. A run stores both, and
no hash of its identity, so today's code can compare it with any other.
"""

import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from archspec import InputError, Spec
from archspec.graph.canonical import architecture, digest
from archspec.graph.compare import differences
from archspec.graph.ineffective_settings import unused_fields
from archspec.graph.ir import Graph
from archspec.graph.ties import tied_prefixes
from archspec.plugins import is_plugin
from archspec.spec.processes import SHIPPED_PROCESSES
from archspec.spec.recipe import Role, fields_with
from archspec.spec.values import StrictModel
from archspec_runtime.data.classes import as_text
from archspec_runtime.data.columns import columns_of
from archspec_runtime.data.dataset import Dataset
from archspec_runtime.data.hashes import encoder_hashes, file_hash
from archspec_runtime.store.plugin_sources import source_of
from archspec_runtime.store.schedule import Schedule
lazy from archspec_runtime.diffusion.registry import PROCESSES
lazy from archspec_runtime.store.model_file import open_model

IMAGES, LABELS = "the images", "the labels"
PLUGIN = "the code of "  # begins the name of each input that is a plugin's
_WHY_FIXED = {
    "cosine": "a cosine's length is fixed; only a run begun with a constant rate can grow",
    "cooldown": "another length is a branch: `archspec train RUN --steps N --out NEW` makes it",
}


class ContentHashes(BaseModel):
    """What a result depends on beside its spec. What is missing here is not known."""

    hashes: dict[str, str] = {}
    places: dict[str, str] = {}  # where each was, for messages
    count: int | None = None  # of images
    may_flip: bool | None = None
    first_hash: str | None = None  # all that release 0.1.0 knew of the data
    class_names: str | None = None  # their hash, to go with that

    @classmethod
    def of(cls, spec: Spec, dataset: Dataset | None) -> Self:
        """Those of training."""
        inputs = cls()
        if dataset:
            inputs.count, inputs.may_flip = len(dataset), dataset.may_flip
            inputs.add(IMAGES, dataset.images.content_hash(), spec.train.data)
            names = dataset.class_names if spec.train.init else ()  # which choose their first rows
            labels = digest(dataset.label_hash, names) if spec.classes else ""
            inputs.add(LABELS, labels, spec.train.data)
            for name, column in columns_of(spec, dataset, spec.train.data).items():
                inputs.add(f"the column for `{name}`", column.content_hash(), spec.train.data)
            first = dataset.images.legacy_hashes(dataset.by_number.labels)
            inputs.first_hash = first[0] if first else ""
            inputs.class_names = digest(dataset.class_names[: spec.classes])
        if spec.train.init is not None:
            with suppress(InputError, OSError):  # a run outlives the model that it started from
                inputs.add_file("train.init", open_model(Path(spec.train.init).expanduser()).path)
        for number, loss in enumerate(spec.losses.values()):
            inputs.add_file(f"the weights of loss {number}", getattr(loss, "weights_file", None))
        inputs.add_model(spec)
        inputs.add_plugins(_loss_plugins(spec))
        return inputs

    @classmethod
    def stored(cls, progress: dict[str, Any], class_names: list[str] | None = None) -> Self:
        """From a checkpoint's `progress`, or from a start in record.json."""
        if "inputs" in progress:
            return cls.model_validate(progress["inputs"])
        data = progress.get("data", {})
        names = None if class_names is None else digest(class_names)
        if isinstance(data, str):
            return cls(first_hash=data, class_names=names)
        return cls(first_hash=data.get("fingerprint"), count=data.get("images"))

    def add(self, name: str, content: str, place: object) -> None:
        self.hashes[name], self.places[name] = content, as_text(str(place))

    def add_file(self, name: str, path: str | Path | None) -> None:
        if path is not None and (file := Path(path).expanduser()).is_file():
            self.add(name, file_hash(file), path)

    def add_model(self, spec: Spec) -> None:
        """What the model runs on beside its weights, in training and in sampling."""
        for number, (place, content) in enumerate(encoder_hashes(spec).items()):
            self.add(f"text encoder {number + 1}", content, place)
        self.add_plugins(_model_plugins(spec.graph) | _process_plugin(spec))

    def add_plugins(self, definitions: dict[str, Any]) -> None:
        for name, definition in definitions.items():
            if found := source_of(definition):
                self.add(PLUGIN + name, *found)

    def changed_since(self, old: ContentHashes) -> list[str]:
        """The names of those that both know, and that differ."""
        names = [name for name, now in self.hashes.items() if old.hashes.get(name, now) != now]
        pairs = (old.first_hash, self.first_hash), (old.class_names, self.class_names)
        is_other = any(None not in pair and pair[0] != pair[1] for pair in pairs)
        is_whole = IMAGES in old.hashes.keys() & self.hashes
        return names + [IMAGES] * (is_other and not is_whole)


def run_identity(spec: Spec, inputs: ContentHashes) -> dict[str, Any]:
    """All that the trained weights follow from."""
    recipe, train = spec.train, _identity_fields(spec.train)
    if inputs.count:
        schedule = Schedule.of(recipe, inputs.count)
        train |= {"steps": schedule.steps, "warmup_steps": schedule.warmup_steps}
    else:
        train |= recipe.model_dump(
            include=fields_with(type(recipe), Role.LENGTH), exclude_none=True
        )
    is_settled = recipe.flip == "auto" and inputs.may_flip is not None
    train["flip"] = inputs.may_flip if is_settled else recipe.flip
    if recipe.tracked_widths:
        train |= {"ema_widths": recipe.tracked_widths, "snapshot_every": recipe.snapshot_interval}
    if recipe.init is not None:
        train["init"] = "train.init" in inputs.hashes or recipe.init
    train["losses"] = {
        str(number): _identity_fields(loss)
        | {"kind": loss.name}
        | ({"weights_file": True} if f"the weights of loss {number}" in inputs.hashes else {})
        for number, loss in enumerate(spec.losses.values())
    }
    frozen = tied_prefixes(spec.graph, recipe.freeze)
    keys = (step.get("key", "") for step in _architecture(spec.graph) if frozen)
    train["freeze"] = [key for key in keys if f"{key}.".startswith(frozen)]
    if recipe.optimizer == "muon":
        train["optimizer"] = ["muon", *(block.key for block in spec.graph.blocks)]
    unused = unused_fields(spec, "train") | (set() if spec.is_droppable else {"label_dropout"})
    return {
        "model": _model_hash(spec.graph),
        "data": _identity_fields(spec.data),
        "train": {name: value for name, value in train.items() if name not in unused},
        "inputs": inputs.hashes,
    }


def score_identity(spec: Spec, weights: object, protocol: object) -> str:
    """A hash of all that samples follow from, and that is done with them.

    `weights` stands for one set of them at one step, and `protocol` for the rest: plain data both.
    """
    sample, recipe = _identity_fields(spec.sample), spec.sample
    unused = unused_fields(spec, "sample")
    is_guided = spec.learns_guidance or (recipe.cfg != 1 and spec.is_droppable)
    is_guided |= spec.score.search == "cfg"
    unused |= set() if is_guided else {"cfg_interval"}
    unused |= set() if recipe.internal else {"internal_output"}
    sampler = {name: value for name, value in sample.items() if name not in unused}
    process = spec.train.model_dump(include={"predict", "noise_scale", "floor"})
    if spec.train.process != "flow":  # a plugin's may read any field
        process = _identity_fields(spec.train)
    return digest(_model_hash(spec.graph), weights, process, sampler, protocol)[:16]


def sampling_hashes(spec: Spec) -> ContentHashes:
    inputs = ContentHashes()
    solvers = sys.modules.get("archspec_runtime.diffusion.solvers")  # which a plugin's has imported
    solver = solvers.SOLVERS.get(spec.sample.solver) if solvers else None
    own = {f"the solver `{spec.sample.solver}`": solver} if solver and is_plugin(solver) else {}
    inputs.add_model(spec)
    inputs.add_plugins(own)
    return inputs


def run_changes(
    old: Spec, then: ContentHashes, new: Spec, now: ContentHashes, step: int
) -> list[str]:
    """In words, why the first `step` steps of `old` are not those of `new`."""
    known, count = then.hashes.keys() & now.hashes, then.count or now.count
    may_flip = now.may_flip if then.may_flip is None else then.may_flip
    facts = ContentHashes(hashes=dict.fromkeys(known, ""), count=count, may_flip=may_flip)
    before, after = run_identity(old, facts), run_identity(new, facts)
    schedules = [Schedule.of(spec.train, count or 1) for spec in (new, old)]
    if schedules[0].continues(schedules[1], step):
        before, after = without_length(before), without_length(after)
    changes = []
    if before["model"] != after["model"]:
        changes += _in_words(old.graph.params, new.graph.params) or ["the model's nodes"]
    for section in ("data", "train"):
        was, now_is = before[section], after[section]
        fields = {name for name in was | now_is if was.get(name) != now_is.get(name)}
        fields |= {"epochs"} if "steps" in fields else set()
        written = [{section: getattr(s, section).model_dump(include=fields)} for s in (old, new)]
        changes += _in_words(*written) or [f"{section}.{name}" for name in sorted(fields)]
    is_resized = before["train"].get("steps") != after["train"].get("steps")
    if is_resized and old.train.schedule == new.train.schedule:
        changes.append(_WHY_FIXED[new.train.schedule])
    return changes + [changed_text(name, now) for name in now.changed_since(then)]


def without_length(identity: dict[str, Any]) -> dict[str, Any]:
    train = {name: v for name, v in identity["train"].items() if name not in ("steps", "epochs")}
    return identity | {"train": train}


def changed_text(name: str, now: ContentHashes) -> str:
    place = now.places.get(name)
    if name in (IMAGES, LABELS):
        return f"{name} in {place} are not those it was trained on"
    return f"{name}, in {place}, has changed"


def _identity_fields(section: StrictModel) -> dict[str, Any]:
    """The fields that matter by their value, and are not at their default."""
    others = fields_with(type(section), *Role)
    return section.model_dump(mode="json", exclude=others, exclude_defaults=True)


@lru_cache(maxsize=64)
def _architecture(graph: Graph) -> list[dict[str, Any]]:
    return architecture(graph)


@lru_cache(maxsize=64)
def _model_hash(graph: Graph) -> str:
    return digest(_architecture(graph))


def _model_plugins(graph: Graph) -> dict[str, Any]:
    kinds = {type(op) for node in graph.nodes for _, op in node.primitives()}
    return {f"the op `{kind.name}`": kind for kind in kinds if is_plugin(kind)}


def _process_plugin(spec: Spec) -> dict[str, Any]:
    if (name := spec.train.process) in SHIPPED_PROCESSES:
        return {}
    return {f"the process `{name}`": PROCESSES[name]}


def _loss_plugins(spec: Spec) -> dict[str, Any]:
    terms = sys.modules.get("archspec_runtime.training.terms")  # which a plugin's has imported
    found = {}
    for loss in spec.losses.values():
        found[f"the fields of the loss `{loss.name}`"] = type(loss)
        if terms:
            found[f"the loss `{loss.name}`"] = terms.loss_term.dispatch(type(loss))
    return {name: definition for name, definition in found.items() if is_plugin(definition)}


def _in_words(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [f"{name}: {was} then, {now} now" for name, (was, now) in differences(old, new).items()]
