"""The model that a run starts from: new or with another's weights, and with some of it frozen."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor, nn

from archspec import InputError, Spec, build
from archspec.graph.ir import node_key
from archspec.graph.op import Op
from archspec.graph.prune import prune
from archspec.graph.ties import first_keys, stored_keys, tied_prefixes
from archspec.graph.types import Label
from archspec_runtime.data.classes import match_classes
from archspec_runtime.store.model_file import open_model
from archspec_runtime.store.weight_sets import sampled_weights
from archspec_runtime.store.weights_file import Weights, WeightsFile
from archspec_runtime.system.progress import say
from archspec_runtime.system.seeds import Stream, derived_seed

_LISTED = 8  # layers that a report names


def starting_model(spec: Spec, class_names: Sequence[str], is_resumed: bool) -> nn.Module:
    model = new_model(spec)
    if spec.train.init is not None and not is_resumed:
        file = open_model(Path(spec.train.init).expanduser())
        _take_weights(model, spec, file, class_names[: spec.classes])
        if (process := file.spec().train.process) != spec.train.process:
            say(f"  it was trained under {process}, and this model is under {spec.train.process}")
        elif (predicted := file.spec().train.predict) != spec.train.predict:
            say(f"  it predicted {predicted}, and this model predicts {spec.train.predict}")
    elif spec.train.freeze and not is_resumed:
        say("Without --init, the frozen nodes keep their random or zero weights.")
    if others := _frozen(spec)[len(spec.train.freeze) :]:
        say(f"These share the weights of frozen nodes, and so are frozen too: {_layers(others)}")
    return model


def new_model(spec: Spec) -> nn.Module:
    """Only those of its weights need a gradient that a loss reaches and that are not frozen."""
    torch.manual_seed(derived_seed(spec.train.seed, Stream.WEIGHTS))
    model = build(spec)
    needed = prune(spec.graph, {loss.output for loss in spec.losses.values()})
    trained = tied_prefixes(
        spec.graph, (p for p, node in needed.walk() if isinstance(node.callee, Op))
    )
    for key, param in model.named_parameters():
        if not key.startswith(trained) or is_frozen(key, spec):
            param.requires_grad_(False)
    if not any(param.requires_grad for param in model.parameters()):
        raise InputError("no weight is left to train\n  hint: freeze fewer nodes")
    return model


def _take_weights(
    model: nn.Module, spec: Spec, file: WeightsFile, class_names: Sequence[str]
) -> None:
    theirs, ours, source = sampled_weights(file), model.state_dict(), file.spec()
    theirs = _for_each_use(theirs, source)
    uses = stored_keys(spec.graph, (k for k, _ in model.named_parameters(remove_duplicate=False)))
    later = {key: theirs.pop(key) for key, first in uses.items() if key != first and key in theirs}
    lost = [k for k, x in later.items() if uses[k] not in theirs or not x.equal(theirs[uses[k]])]
    shared = [key for key in ours if key in theirs]
    rows, note = _shared_labels(class_names, file.header.class_names, source.classes)
    tables = _label_tables(spec, ours) & _label_tables(source, theirs)
    for key in tables:
        if ours[key].shape[1:] == theirs[key].shape[1:]:
            table = ours[key].clone()
            table[[*rows, spec.classes]] = theirs[key][[*rows.values(), source.classes]].to(table)
            theirs[key] = table
    fitting = {key: theirs[key] for key in shared if theirs[key].shape == ours[key].shape}
    if not fitting:
        hint = f"names and shapes must agree; it has {_layers(theirs)}"
        raise InputError(f"no weight of {file.path} fits {spec.name}\n  hint: {hint}")
    whole = fitting.keys() - (tables if len(rows) < len(class_names) else set())
    if blank := [key for key in ours if is_frozen(key, spec) and key not in whole]:
        message = f"{file.path} has no weights that fit {_layers(blank)}"
        raise InputError(f"{message}\n  hint: do not freeze these, or they stay untrained")
    model.load_state_dict(fitting, strict=False)
    say(f"{file.path}: took {_count(fitting.values()):,} of {_count(ours.values()):,} values")
    for what, keys in {
        "new here, so newly initialised": [key for key in ours if key not in theirs],
        "of another shape, so newly initialised": [k for k in shared if k not in fitting],
        "tied here to an earlier layer, and so their own weights there are not taken": lost,
        "not in this model": [key for key in theirs if key not in ours],
    }.items():
        if keys:
            say(f"  {what}: {_layers(keys)}")
    if class_names and tables & fitting.keys():
        say(f"  {note}")


def _for_each_use(weights: Weights, spec: Spec) -> Weights:
    """As the same model would have them if it shared none. A use's own buffers stay."""
    later: dict[str, list[str]] = {}
    for start, first in first_keys(spec.graph).items():
        later.setdefault(first, []).append(start)
    copies = {
        start + key.removeprefix(first): tensor
        for key, tensor in weights.items()
        for first in later
        if key.startswith(first)
        for start in later[first]
    }
    return weights | {key: tensor for key, tensor in copies.items() if key not in weights}


def _shared_labels(
    ours: Sequence[str], theirs: Sequence[str], classes: int
) -> tuple[dict[int, int], str]:
    """For each of our labels that the other model knows, its own; and that in words."""
    if not theirs and len(ours) == classes:  # as in an imported model
        return {n: n for n in range(classes)}, "its classes have no names, and are taken by number"
    rows = match_classes(ours, theirs or [str(label) for label in range(classes)])
    return (
        rows,
        f"{len(rows):,} of the {len(ours):,} classes were found there by name",
    )


def _label_tables(spec: Spec, weights: Weights) -> set[str]:
    """The weights with a row for each label, in the layers that read one."""
    readers = tuple(
        f"{node_key(path)}."
        for path, node in spec.graph.walk()
        if isinstance(node.callee, Op) and Label(spec.classes) in node.input_types.values()
    )
    return {
        k
        for k, x in weights.items()
        if k.startswith(readers) and x.shape[:1] == (spec.classes + 1,)
    }


def is_frozen(key: str, spec: Spec) -> bool:
    """Shared weights are frozen with any one of their uses."""
    return key.startswith(_frozen(spec))


@lru_cache(maxsize=1)
def _frozen(spec: Spec) -> tuple[str, ...]:
    return tied_prefixes(spec.graph, spec.train.freeze)


def _count(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.numel() for tensor in tensors)


def _layers(keys: Iterable[str]) -> str:
    """The layers that hold these weights; or, if they are many, the nodes around those."""
    names, start = [re.sub(r"\.(\d+)", r"[\1]", key.rpartition(".")[0]) for key in keys], ""
    while len(names := list(dict.fromkeys(names))) > _LISTED:
        if not any(re.search(r"[.[]", name) for name in names):
            return f"{start}{', '.join(names[:_LISTED])} and {len(names) - _LISTED} more"
        depth = max(len(re.split(r"(?=[.[])", name)) for name in names) - 1
        names, start = ["".join(re.split(r"(?=[.[])", n)[:depth]) for n in names], "some layers in "
    return start + ", ".join(names)
