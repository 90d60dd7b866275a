"""What each edit has done to the model, and the edits that have done nothing."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher, get_close_matches

from archspec.graph.ir import EditEffect, Graph, Path, path_text
from archspec.graph.scope import Site
from archspec.graph.ties import tied, untied, weighted_layers
from archspec.spec.diagnostics import Fault, Problem, listing
from archspec.spec.edits import Edit
from archspec.spec.schema import is_offer
from archspec.spec.selectors import BLOCKS, op_word


def with_edits(model: Graph, edits: Sequence[Edit], effects: list[EditEffect], site: Site) -> Graph:
    """The pruned `model`, with the effects of nodes that it still has, and its weights tied."""
    if not effects:
        return model
    there = model.paths
    kept = [effect for effect in effects if effect.is_left_out or effect.path in there]
    model = replace(model, edits=tuple(sorted(kept, key=lambda effect: edits.index(effect.edit))))
    for edit, its in effects_by_edit(model).items():
        sharing = [effect.path for effect in its if effect.is_shared]
        with site.at(edit.changes.where("shared")):
            if sharing and len(weighted_layers(model).keys() & sharing) < 2:
                message = f"`{edit.selector}` matches no two nodes with weights, so none are shared"
                raise Fault(message, "select a repeat, or a node inside each of its iterations")
            model = untied(model, [effect.path for effect in its if effect.is_shared is False])
            model = tied(model, sharing) if sharing else model
    return model


def effects_by_edit(model: Graph) -> dict[Edit, list[EditEffect]]:
    by_edit: dict[Edit, list[EditEffect]] = {}
    for effect in model.edits:
        by_edit.setdefault(effect.edit, []).append(effect)
    return by_edit


def edit_locations(model: Graph) -> dict[str, list[str]]:
    """The edits that are no shipped file's, each with where it acts."""
    found: dict[str, list[Path]] = {}
    for edit, effects in effects_by_edit(model).items():
        if not edit.is_shipped:
            found.setdefault(str(edit), []).extend(effect.path for effect in effects)
    return {text: folded(paths) for text, paths in found.items()}


def edits_inside(model: Graph) -> dict[Path, set[Edit]]:
    """For each node and group, those of the same edits that act on it or inside it."""
    found: dict[Path, set[Edit]] = {}
    for effect in model.edits:
        for end in range(1, len(effect.path) + 1) if not effect.edit.is_shipped else ():
            found.setdefault(effect.path[:end], set()).add(effect.edit)
    return found


def folded(paths: list[Path]) -> list[str]:
    """Paths that differ only in their last index as one: `body[2,5].attn`, or `body[0:4]`."""
    groups: dict[tuple[Path, Path], list[int]] = {}
    for path in dict.fromkeys(paths):
        at = max((n for n, step in enumerate(path) if isinstance(step, int)), default=len(path))
        groups.setdefault((path[:at], path[at + 1 :]), []).extend(map(int, path[at : at + 1]))
    texts = []
    for (head, tail), indices in groups.items():
        is_run = len(indices) > 2 and indices == list(range(indices[0], indices[-1] + 1))
        part = f"{indices[0]}:{indices[-1] + 1}" if is_run else ",".join(map(str, indices))
        inner = "".join(f".{step}" for step in tail)
        texts.append(path_text(head) + f"[{part}]" * bool(part) + inner)
    return texts


def unused_edit_fields(model: Graph) -> Iterator[Problem]:
    """Parameters that the edited modules never read, and offers that no node takes."""
    for edit, effects in effects_by_edit(model).items():
        own = [effect for effect in effects if not effect.offer]
        for key in edit.node_keys if edit.is_own else ():
            if is_offer(key) and all(effect.offer != key for effect in effects):
                reason = "no node there takes it and leaves it at its default"
            elif own and all(key in effect.unread for effect in own):
                reason = f"{path_text(own[0].path)} does not read it"
            else:
                continue
            place = edit.changes.where(key, key=True)
            yield Problem(place, f"`{key}` changes nothing: {reason}", "check it, or remove it")


def unmatched(edit: Edit, model: Graph) -> Problem:
    message = f"`{edit.selector}` matches no node"
    if edit.only_offers:
        fields = listing([f"`{key.removesuffix('?')}`" for key in edit.changes])
        message += f" that takes {fields} and does not set it itself"
    selector = _respelled(edit, model)
    hint = "`archspec info --depth 2` lists the nodes"
    if selector != edit.selector:
        hint = f"did you mean `{selector}`?"
    for step in (step for step in edit.steps if step.word == BLOCKS):
        if not any(step.takes(node.block, len(model.blocks)) for node in model.blocks):
            hint = f"the model has {len(model.blocks)} blocks, counted from 0"
    context = f"the nearest paths are {listing(_nearest(selector, model))}"
    return Problem(edit.place, message, hint, context=context)


def _respelled(edit: Edit, model: Graph) -> str:
    """The selector, with the nearest known word for each that no node answers to."""
    ops = {op_word(node.callee.name) for _, node in model.walk()}
    names = {step for path in model.paths for step in path if isinstance(step, str)}
    words, selector = sorted({*names, *ops, BLOCKS}), edit.selector
    for word in {step.word for step in edit.steps}.difference(words):
        for near in ops & {op_word(word)} or get_close_matches(word, words, n=1):
            selector = re.sub(rf"(?<![\w(]){re.escape(word)}(?![\w)])", near, selector)
    return selector


def _nearest(selector: str, model: Graph) -> list[str]:
    """Those that end as the selector does, and then those that share the most names with it."""
    words = re.sub(r"\[.*?\]", "", selector).split(".")
    by_names: dict[tuple[str, ...], list[Path]] = {}
    for path, _ in model.walk():
        by_names.setdefault(tuple(step for step in path if isinstance(step, str)), []).append(path)

    def likeness(names: tuple[str, ...]) -> tuple[float, int]:
        return SequenceMatcher(None, words[-1], names[-1]).ratio(), len({*names} & {*words})

    return [folded(by_names[n])[0] for n in sorted(by_names, key=likeness, reverse=True)[:3]]
