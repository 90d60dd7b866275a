"""What is settled before the first step: the data, the classes, and how the model is run."""

import torch

from archspec import InputError, Spec
from archspec.api import load_with
from archspec.spec.diagnostics import Place
from archspec.spec.overrides import Override
from archspec_runtime.data.dataset import Dataset
from archspec_runtime.data.sources import open_data
from archspec_runtime.execution import Execution, can_compile
from archspec_runtime.interop.weights_file import WeightsFile
from archspec_runtime.progress import say
from archspec_runtime.training.schedule import Schedule

_TRIED_IMAGES = 256  # read before training, so that a wholly wrong data set fails at once


def with_data(spec: Spec) -> tuple[Spec, Dataset]:
    """The data sets `classes`, unless an override does, or the model has no labels."""
    if spec.train.data is None:
        raise InputError(
            f"{spec.name} needs data to train on\n"
            "  hint: add --data FOLDER, or try `archspec train pixelu_tiny` on the embedded digits"
        )
    dataset = open_data(spec.train.data)
    for index in range(0, len(dataset), -(-len(dataset) // _TRIED_IMAGES)):
        dataset.pixels(index, spec.image)
    classes, param = len(dataset.class_names), spec.document.params.get("classes")
    if spec.classes not in (0, classes) and param and param.where().line:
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


def execution_for(
    spec: Spec, schedule: Schedule, device: torch.device, checkpoint: WeightsFile | None
) -> Execution:
    """A resumed run keeps its precision and stays compiled, on the same kind of device."""
    precision, compile = spec.train.precision, spec.train.compile
    if checkpoint and (before := checkpoint.header.progress)["device"] == device.type:
        precision = before["precision"]
        if compile == "auto" and before["compiled"] and can_compile(device):
            compile = True
    passes = schedule.steps * spec.train.batch_size
    return Execution.choose(spec.graph, device, precision, compile, passes)
