"""What a file declares and nothing uses. It is a slip that would quietly give another model."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import Any

from archspec.spec.diagnostics import OTHER_NAMES, Fault, Problem, listing, shown, unknown
from archspec.spec.document import Document
from archspec.spec.expressions import names_in, texts_in, words_in
from archspec.spec.recipe import SECTIONS
from archspec.spec.schema import NodeDecl, Output, SpecFile, walk


def unknown_parameter(name: str, params: Collection[str]) -> Fault:
    """It may be a recipe's field, or have `params.` in front."""
    fault, bare = unknown("parameter", name, params), name.removeprefix("params.")
    field = OTHER_NAMES.get(name, name)
    meant = [f"{section}.{field}" for section, cls in SECTIONS.items() if field in cls.model_fields]
    if "." in bare:
        fields = [
            f"{section}.{key}" for section, cls in SECTIONS.items() for key in cls.model_fields
        ]
        meant = get_close_matches(name, fields, n=1)
    if meant or bare in params:
        fault.hint = f"did you mean `{[*meant, bare][0]}`?"
    return fault


def misspellings(file: SpecFile, base: Document, whole: Document) -> Iterator[Problem]:
    """What `file` adds to the spec that it extends, though nothing uses it: a misspelt override."""
    parts = [*whole.params.values(), *whole.require, *whole.inputs.values()]
    parts += [*whole.nodes.values(), *whole.outputs.values()]
    read = names_in([parts, whole.recipe, [edit.changes for edit in whole.edits]])
    for name, param in file.params.items():
        if name not in (*base.params, *read) and param.model_fields_set == {"default"}:
            yield unknown_parameter(name, base.params).at(file.where("params", name, key=True))
    for name in file.modules.keys() - base.modules.keys() - whole.used_modules().keys():
        if get_close_matches(name, base.modules, cutoff=0.8):
            yield unknown("module", name, base.modules).at(file.where("modules", name, key=True))


def partial_groups(file: SpecFile, base: Document) -> Iterator[Problem]:
    """Groups of `file` that restate part of the group that they replace, and so drop the rest."""

    def visit(name: str, new: NodeDecl, old: NodeDecl | None) -> Iterator[Problem]:
        if not (old and old.nodes and new.nodes):
            return
        kept = [n for n in old.nodes if n in new.nodes]
        lost = [n for n, node in old.nodes.items() if n not in kept and node.when is True]
        is_patch = len(kept) == len(new.nodes) or (old.inputs and not new.inputs)
        if lost and kept and is_patch:
            message = f"this replaces the whole of `{name}`, and so drops "
            message += listing([f"`{other}`" for other in lost])
            meant = {f"{name}.{n}": _changes(new.nodes[n], old.nodes[n]) for n in kept}
            yield Problem(new.where(), message, f"to change a part, write `edit: {shown(meant)}`")
            return
        for inner in kept:
            yield from visit(f"{name}.{inner}", new.nodes[inner], old.nodes[inner])

    for name, node in file.nodes.items():
        yield from visit(name, node, base.nodes.get(name))


def _changes(new: NodeDecl, old: NodeDecl) -> dict[str, Any] | str:
    changes = {key: value for key, value in new.table.items() if value != old.table.get(key)}
    return changes if changes and "nodes" not in changes else "{...}"


def unused_nodes(file: SpecFile, whole: Document) -> Iterator[Problem]:
    """The nodes of `file` that nothing could read, whatever the parameters are."""
    changes = [edit.changes for edit in whole.edits]
    edited = words_in(changes) | set(names_in(changes))
    words = _words(whole.nodes, whole.outputs) | {*names_in([whole.params, whole.recipe]), *edited}
    yield from _unread(whole.nodes, file.nodes, words, is_last_read=False)
    for module in file.modules.values():
        words = _words(module.nodes, module.outputs or {}) | edited
        yield from _unread(module.nodes, module.nodes, words, is_last_read=not module.outputs)


def _unread(
    nodes: dict[str, NodeDecl], own: dict[str, NodeDecl], words: set[str], is_last_read: bool
) -> Iterator[Problem]:
    names = [name for name, node in nodes.items() if node.before_block is None]
    for name, after in zip(names, [*names[1:], None], strict=False):
        if name not in own:
            continue
        node = nodes[name]
        is_chained = "_" in _own_words(nodes[after]) if after else is_last_read
        is_tapped = "blocks" in words and any(n.repeat is not None for n in walk({name: node}))
        if not (is_chained or is_tapped or name in words or node.when is False):
            close = get_close_matches(name, nodes.keys() - own.keys(), n=1, cutoff=0.7)
            hint = f"did you mean `{close[0]}`?" if close else "name it in an `in:`, or remove it"
            yield Problem(node.where(), f"nothing reads the node `{name}`", hint)
        yield from _unread(node.nodes or {}, node.nodes or {}, words, not node.outputs)


def _own_words(node: NodeDecl) -> set[str]:
    return words_in(node.references) | {
        *names_in([node.op, node.when, node.repeat, node.fields, node.references])
    }


def _words(nodes: dict[str, NodeDecl], outputs: dict[str, Output]) -> set[str]:
    """Every word in a reference or an expression."""
    ends = [*outputs.values(), *(o for node in walk(nodes) for o in (node.outputs or {}).values())]
    texts = [(end.source, end.when) for end in ends]
    expressions = [t for node in walk(nodes) for t in texts_in(node.fields) if "$" in t]
    words = words_in([texts, expressions]) | set(names_in(texts))
    return words.union(*map(_own_words, walk(nodes)))
