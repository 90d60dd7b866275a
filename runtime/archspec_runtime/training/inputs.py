"""A spec together with its data, which sets its classes."""

from archspec import InputError, Spec
from archspec.api import load_with
from archspec.spec.diagnostics import Place
from archspec.spec.overrides import Override
from archspec_runtime.data.batches import Examples
from archspec_runtime.data.dataset import Dataset, spot_checks
from archspec_runtime.data.sources import open_data
from archspec_runtime.progress import say


def with_data(spec: Spec, keeps_classes: bool = False) -> tuple[Spec, Dataset]:
    """The data sets `classes`, unless an override does, or the model has no labels."""
    if spec.train.data is None:
        raise InputError(
            f"{spec.name} needs data to train on\n"
            "  hint: add --data FOLDER, or try `archspec train pixelu_tiny` on the embedded digits"
        )
    dataset = open_data(spec.train.data)
    examples = Examples(dataset, spec)
    for index in spot_checks(len(dataset)):
        examples.read(index)
    classes = len(dataset.class_names)
    is_free = "classes" in spec.document.params.keys() - spec.document.changed and not keeps_classes
    if spec.classes not in (0, classes) and is_free:
        found = f"The data has {classes or 'no'} classes"
        say(f"{found}, so `classes` is {classes}, not {spec.classes}.")
        spec = load_with(spec, [Override("classes", classes, Place(spec.train.data))])
    if 0 < spec.classes < classes:
        raise InputError(
            f"the model has {spec.classes} classes, but {spec.train.data} has {classes}\n"
            f"  hint: give it {classes} or more, or 0 to train without labels"
        )
    if spec.classes and not classes:
        message = f"the model has {spec.classes} classes, but {spec.train.data} has no labels"
        raise InputError(f"{message}\n  hint: put each class in a subfolder, or set classes to 0")
    return spec, dataset
