"""A spec together with its data, which sets its classes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from archspec import InputError, Spec
from archspec.api import load_with
from archspec.spec.diagnostics import Place
from archspec.spec.overrides import Override
from archspec_runtime.data.classes import match_classes
from archspec_runtime.data.columns import columns_of
from archspec_runtime.data.dataset import Dataset
from archspec_runtime.data.sources import NoSuchData, open_data


def training_data(spec: Spec) -> Dataset:
    if spec.train.data is None:
        raise InputError(
            f"{spec.name} needs data to train on\n"
            "  hint: add --data FOLDER, or try `archspec train pixelu_tiny` on the embedded digits"
        )
    try:
        return open_data(spec.train.data, spec.data)
    except NoSuchData as error:
        place = spec.document.recipe["train"].where("data")
        if not place.line:  # it was typed on the command line
            raise
        note = f"{place} names it. A relative path starts at the working folder; --data replaces it"
        raise InputError(f"{error}\n  note: {note}") from None


def held_out_data(spec: Spec, training: Dataset) -> Dataset | None:
    if spec.train.val_data is not None:
        return open_data(spec.train.val_data, spec.data, is_strict=False)
    return training.held_out if spec.train.val_every else None


def with_data(spec: Spec, dataset: Dataset, keeps_classes: bool = False) -> tuple[Spec, Dataset]:
    """The data sets `classes`, unless an override does, or the model has no labels.

    Labels that are numbers stay those numbers where the classes are fixed and enough for them.
    """
    columns = columns_of(spec, dataset, spec.train.data)
    if dataset.may_flip and any(column.kind != "image" for column in columns.values()):
        dataset = replace(dataset, may_flip=False)  # a caption may say "left"
    is_free = has_free_classes(spec) and not keeps_classes
    if not is_free and spec.classes >= len(dataset.by_number.class_names):
        dataset = dataset.by_number
    classes = len(dataset.class_names)
    spec = with_classes(spec, classes) if is_free else spec
    if 0 < spec.classes < classes:
        raise InputError(
            f"the model has {spec.classes} classes, but {spec.train.data} has {classes}\n"
            f"  hint: give it {classes} or more, or 0 to train without labels"
        )
    if spec.classes and not classes:
        message = f"the model has {spec.classes} classes, but {spec.train.data} has no labels"
        raise InputError(f"{message}\n  hint: put each class in a subfolder, or set classes to 0")
    return spec, dataset


def has_free_classes(spec: Spec) -> bool:
    return bool(spec.classes) and "classes" in spec.document.params.keys() - spec.document.changed


def with_classes(spec: Spec, classes: int) -> Spec:
    if classes == spec.classes:
        return spec
    return load_with(spec, [Override("classes", classes, Place(str(spec.train.data)))])


def with_labels_of(data: Dataset, class_names: Sequence[str]) -> tuple[Dataset, list[str]]:
    """`data` with its labels as a model of these classes counts them; and those it lacks."""
    names, numbers = data.class_names or ("no class",), match_classes(data.class_names, class_names)
    labels = np.array([numbers.get(label, 0) for label in range(len(names))])
    lacking = [names[label] for label in np.unique(data.labels) if label not in numbers]
    return replace(data, labels=labels[data.labels]), lacking
