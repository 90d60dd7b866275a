"""Shared weights: several nodes that use the weights of the first among them."""

from collections.abc import Sequence
from dataclasses import replace

from archspec.graph.ir import Graph, Node, Path, path_text
from archspec.graph.op import Layer, Op
from archspec.spec.diagnostics import Fault

Layers = dict[Path, Node]  # primitives with weights, by their paths below some node or group


def tied(model: Graph, paths: Sequence[Path]) -> Graph:
    """`model`, in which these nodes or groups all use the weights of the one that runs first.

    Weights correspond by their names below each path. Earlier ties stay, and join the new ones.
    """
    wanted = set(paths)
    uses = [(path, layers) for path, layers in weighted_layers(model).items() if path in wanted]
    if len(uses) < 2:
        return model
    order = {path: place for place, (path, _) in enumerate(model.walk())}
    ties = dict(model.ties)

    def first_use(path: Path) -> Path:
        while path in ties:
            path = ties[path]
        return path

    (first, theirs), *others = uses
    for path, layers in others:
        _check(first, theirs, path, layers)
        for name in layers:
            ends = {first_use(first + name), first_use(path + name)}
            earlier, *later = sorted(ends, key=lambda end: order.get(end, -1))
            ties |= dict.fromkeys(later, earlier)
    return replace(model, ties={path: first_use(path) for path in order if path in ties})


def sharing(model: Graph) -> dict[Path, list[Path]]:
    """The ties between the largest nodes and groups: each first use, with the later ones.

    Whatever is tied inside a first use comes before it.
    """
    layers = weighted_layers(model) if model.ties else {}
    firsts: dict[Path, Path] = {}  # for the name of some weights, their first use in this graph
    passed: dict[Path, Path] = {}  # for each primitive so far, the name of its weights
    done: set[Path] = set()
    found: dict[Path, list[Path]] = {}

    def largest(first: Path, path: Path) -> tuple[Path, Path]:
        best = first, path
        while first[-1] == path[-1] and (first := first[:-1]) and (path := path[:-1]):
            if layers[first].keys() == layers[path].keys() and all(
                path + name not in done
                and passed.get(first + name) == model.ties.get(path + name, path + name)
                for name in layers[path]
            ):
                best = first, path
        return best

    for path in (path for path, inside in layers.items() if () in inside):
        name = model.ties.get(path, path)
        if firsts.setdefault(name, path) != path and path not in done:
            first, later = largest(firsts[name], path)
            found.setdefault(first, []).append(later)
            done.update(later + inner for inner in layers[later])
        passed[path] = name
    return found


def weighted_layers(model: Graph) -> dict[Path, Layers]:
    """For each node and group that has weights, in running order."""
    found: dict[Path, Layers] = {}
    for path, node in model.walk():
        if isinstance(node.callee, Op) and node.cost.params:
            for end in range(1, len(path) + 1):
                found.setdefault(path[:end], {})[path[end:]] = node
    return found


def _check(first: Path, theirs: Layers, path: Path, ours: Layers) -> None:
    start = f"`{path_text(path)}` cannot share the weights of `{path_text(first)}`"
    for name in theirs | ours:
        if name not in ours or name not in theirs:
            has, lacks = (first, path) if name in theirs else (path, first)
            message = f"`{path_text(has + name)}` has no counterpart in `{path_text(lacks)}`"
            hint = "select only the parts that all of them have, or only those that are alike"
            raise Fault(f"{start}: {message}", hint)
    for name, node in ours.items():
        if (here := _weights(node)) != (there := _weights(theirs[name])):
            where = f"`{path_text(name)}`" if name else "it"
            hint = "give them the same sizes, or select only those that are alike"
            raise Fault(f"{start}: {where} is {here} here, and {there} there", hint)


def _weights(node: Node) -> str:
    """In words, which are the same for two layers if one can use the other's weights."""
    op, inputs = node.callee, node.input_types
    assert isinstance(op, Op)
    if shapes := op.weight_shapes(**inputs):
        parts = [f"{name} {'x'.join(map(str, shape))}" for name, shape in shapes.items()]
    else:
        layer = op.emit(**inputs)
        arguments = layer.arguments.items() if isinstance(layer, Layer) else ()
        parts = [f"{v!r}" if isinstance(key, int) else f"{key}={v!r}" for key, v in arguments]
        parts.append(f"{node.cost.params:,} parameters")
    return f"{op.name} ({', '.join(parts)})"
