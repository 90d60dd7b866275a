"""From a document to a checked spec, or to every problem in it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from archspec.graph.edit_effects import effects_by_edit, unmatched, unused_edit_fields
from archspec.graph.elaborate import elaborate, model_scope
from archspec.graph.error_places import relocate_problems
from archspec.graph.recipe_checks import (
    recipe_faults,
    with_usable_defaults,
)
from archspec.graph.scope import Failed, Scope, Site, each, each_of
from archspec.graph.spec import Spec
from archspec.spec.diagnostics import Problem, SpecError
from archspec.spec.document import Document
from archspec.spec.expressions import evaluate
from archspec.spec.recipe import SECTIONS
from archspec.spec.source import PATHS, Table
from archspec.spec.values import StrictModel, validate

_MAX_UNUSED_EDITS = 10  # to report: finding each takes another pass over the model


def check(document: Document) -> Spec:
    """Elaborate `document`, or raise a SpecError with every problem at the user's own line."""
    spec, problems = _attempt(document)
    if problems or not spec:
        raise SpecError(relocate_problems(document, problems, lambda other: _attempt(other)[1]))
    if problems := [*document.unused_declarations, *islice(_unused_edits(spec), _MAX_UNUSED_EDITS)]:
        raise SpecError(problems)
    return spec


def checked_or_none(document: Document) -> Spec | None:
    """For a search, which has no use for the reasons."""
    spec, problems = _attempt(document)
    return None if problems else spec


def _unused_edits(spec: Spec) -> Iterator[Problem]:
    document = spec.document
    done = effects_by_edit(spec.graph)
    for number, edit in enumerate(document.edits):
        if edit in done or (edit.only_offers and edit.is_shipped):
            continue
        # What it matched may have been left out or replaced by a later edit.
        then = checked_or_none(replace(document, edits=document.edits[: number + 1]))
        if not then or edit not in effects_by_edit(then.graph):
            yield unmatched(edit, spec.graph)
    yield from unused_edit_fields(spec.graph)


def _attempt(document: Document) -> tuple[Spec | None, list[Problem]]:
    site = Site([])
    scope = model_scope(document, site)
    try:
        graph, recipe = each(
            lambda: elaborate(document, scope, site),
            lambda: each_of(
                SECTIONS, lambda n: _recipe(SECTIONS[n], document.recipe[n], scope, site)
            ),
        )
    except Failed:
        return None, site.problems
    except RecursionError:
        hint = "write each node and parameter below the ones that it reads"
        return None, [Problem(document.place, "too long a chain of forward references", hint)]
    spec = with_usable_defaults(Spec(document, graph, **recipe))
    for fault, place in recipe_faults(spec):
        site.report(fault, place)
    return spec, site.problems


def _recipe[M: StrictModel](section: type[M], table: Table, scope: Scope, site: Site) -> M:
    try:
        return validate(section, _evaluated(table, scope, site))
    except SpecError as error:
        site.problems.extend(error.problems)
        raise Failed from None


def _evaluated(table: Table, scope: Scope, site: Site) -> Table:
    result = Table(table.place)

    def fill(key: str) -> None:
        result.copy_from(table, key)
        if isinstance(table[key], Table):
            result[key] = _evaluated(table[key], scope, site)
        elif key not in PATHS:
            with site.at(table.where(key)):
                result[key] = evaluate(table[key], scope.value)

    each_of(table, fill)
    return result
