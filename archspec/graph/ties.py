"""Shared weights: several nodes that use the weights of the first among them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

from archspec.graph.ir import Graph, Node, Path, node_key, path_text
from archspec.graph.op import Layer, Op
from archspec.spec.diagnostics import Fault, listing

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


def untied(model: Graph, paths: Sequence[Path]) -> Graph:
    """`model`, in which all inside these nodes or groups has weights of its own."""
    apart, firsts, ties = set(paths), dict[Path, Path](), {}
    for path, _ in model.walk() if apart and model.ties else ():
        is_apart = any(path[:end] in apart for end in range(len(path) + 1))
        if not is_apart and (first := firsts.setdefault(model.ties.get(path, path), path)) != path:
            ties[path] = first
    return replace(model, ties=ties) if apart else model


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


def sources(model: Graph, paths: Iterable[Path]) -> list[str]:
    """The nodes elsewhere whose weights the nodes at these full paths use, in whole or in part."""
    found = _sources(model)
    return list(dict.fromkeys(path_text(first) for path in paths for first in found.get(path, ())))


def sources_text(model: Graph, paths: Iterable[Path]) -> str:
    """`weights of body[0]`, or nothing."""
    names = sources(model, paths)
    names[2:] = [f"{len(names) - 2} more"] if len(names) > 3 else names[2:]
    return f"weights of {listing(names)}" if names else ""


@lru_cache(maxsize=8)
def _sources(model: Graph) -> dict[Path, list[Path]]:
    layers = weighted_layers(model) if model.ties else {}
    whole: dict[Path, Path] = {}
    parts: dict[Path, list[Path]] = {}
    for first, others in sharing(model).items():
        for later in others:
            for inner in {name[:end] for name in layers[later] for end in range(len(name) + 1)}:
                whole[later + inner] = whole.get(first + inner, first + inner)
            for end in range(1, len(later)):
                if first[:end] != later[:end]:
                    parts.setdefault(later[:end], []).append(whole[later])
    return parts | {path: [first] for path, first in whole.items()}


def first_keys(model: Graph) -> dict[str, str]:
    """The ties as starts of checkpoint keys, such as `body.1.mod.` to `body.0.mod.`."""
    return {f"{node_key(path)}.": f"{node_key(first)}." for path, first in model.ties.items()}


def stored_keys(model: Graph, keys: Iterable[str]) -> dict[str, str]:
    """For the key of a parameter in any use, the key under which it is saved."""
    firsts = first_keys(model)

    def stored(key: str) -> str:
        starts = (key[: at + 1] for at, letter in enumerate(key) if letter == ".")
        return next((firsts[s] + key.removeprefix(s) for s in starts if s in firsts), key)

    return {key: stored(key) for key in keys}


def tied_prefixes(model: Graph, nodes: Iterable[Path | str]) -> tuple[str, ...]:
    """The starts of these nodes' keys, and then of each other layer that shares their weights."""
    starts, firsts = tuple(f"{node_key(node)}." for node in nodes), first_keys(model)
    reached = {f for later, f in firsts.items() if later.startswith(starts) or f.startswith(starts)}
    uses = (key for later, first in firsts.items() if first in reached for key in (first, later))
    return *starts, *(key for key in dict.fromkeys(uses) if not key.startswith(starts))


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
