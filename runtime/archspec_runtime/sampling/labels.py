"""Which class each sample is generated for."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from archspec import InputError, Spec
from archspec.spec.diagnostics import unknown
from archspec_runtime.data.classes import labels_named, plain
from archspec_runtime.store.model_file import spec_of
from archspec_runtime.system.seeds import Stream, random_bits


def named_classes(model: nn.Module, wanted: Sequence[str | int] | None = None) -> list[int]:
    """The labels that these names or numbers stand for; by default each class that was trained."""
    spec = spec_of(model)
    names = list(getattr(model, "class_names", ())) or [str(n) for n in range(spec.classes)]
    if not wanted:
        return list(range(len(names)))
    labels = [_label(name, names) if isinstance(name, str) else name for name in wanted]
    return checked_labels(torch.tensor(labels), spec).tolist()


def _label(name: str, names: Sequence[str]) -> int:
    match labels_named(names).get(plain(name), []):
        case [label]:
            return label
        case [] if name.isdecimal():
            return int(name[:18])
        case []:
            raise unknown("class", name, names).as_input_error()
        case labels:
            hint = f"say which by its number: {' or '.join(map(str, labels))}"
            raise InputError(f"{len(labels)} classes are named `{name}`\n  hint: {hint}")


def null_label(spec: Spec) -> int:
    """For samples that are given no class."""
    if spec.classes and not spec.train.label_dropout:
        message = "this model was trained without label dropout, so each sample needs a class"
        raise InputError(f"{message}\n  hint: give --class, or `labels` in Python")
    return spec.classes


def even_labels(classes: Sequence[int], count: int) -> list[int]:
    """The classes in turn. Without any, the null label, which is then 0."""
    return [classes[index % len(classes)] if classes else 0 for index in range(count)]


def random_labels(classes: Sequence[int], count: int, seed: int) -> list[int]:
    bits = random_bits(seed, Stream.SAMPLES, range(count))[:, 1].tolist()
    return [classes[number % len(classes)] if classes else 0 for number in bits]


def checked_labels(labels: Tensor, spec: Spec) -> Tensor:
    if labels.ndim != 1 or not len(labels) or labels.is_floating_point():
        raise InputError("labels are a list of whole numbers, one for each image")
    if outside := [label for label in labels.tolist() if not 0 <= label <= spec.classes]:
        if not spec.classes:
            raise InputError(
                "this model has no classes\n  hint: leave out --class, or `labels` in Python"
            )
        message = f"there is no label {outside[0]}: the model has {spec.classes} classes, from 0"
        raise InputError(f"{message}, and {spec.classes} is the null label")
    return labels.long()
