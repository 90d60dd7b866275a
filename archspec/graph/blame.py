"""Move a problem that surfaced in a library file to the user's own line.

A parameter is a cause of a problem if giving it back its inherited value changes that problem.
That is found by trying it, so that elaboration itself need not track where values come from.
"""

from collections.abc import Callable
from dataclasses import replace

from archspec.spec.diagnostics import Place, Problem, listing, shown
from archspec.spec.document import Document

MAX_SUSPECTS = 24  # each costs one more elaboration


def blame(
    document: Document, problems: list[Problem], problems_of: Callable[[Document], list[Problem]]
) -> list[Problem]:
    distinct = {_identity(problem): problem for problem in reversed(problems)}
    suspects = {
        name: param.replaced
        for name, param in document.params.items()
        if param.replaced and not param.where().library
    }
    without = {
        name: problems_of(replace(document, params=document.params | {name: inherited}))
        for name, inherited in list(suspects.items())[:MAX_SUSPECTS]
    }
    known = {problem.place for problem in problems}
    located = []
    for identity, problem in reversed(distinct.items()):
        causes = [name for name in without if identity not in map(_identity, without[name])]
        # A problem may also vanish behind a new one upstream, which proves less.
        certain = [name for name in causes if {other.place for other in without[name]} <= known]
        located.append(_located(problem, certain or causes, document))
    return located


def _identity(problem: Problem) -> tuple[Place, str]:
    return problem.place, problem.message


def _located(problem: Problem, causes: list[str], document: Document) -> Problem:
    params = document.params
    # First the latest change, which is the command line's, then the field that the problem names.
    causes = sorted(causes, key=lambda n: (params[n].where().line > 0, n != problem.field))
    cause_places = [params[name].where("default") for name in causes]
    candidates = [problem.place, *problem.callers, *cause_places, document.place]
    place = next((candidate for candidate in candidates if not candidate.library), problem.place)
    origin = f"{problem.place.source}:{problem.place.line}"
    parts = []
    if place != problem.place:
        parts.append(f"in {problem.node} ({origin})" if problem.node else f"at {origin}")
    elif problem.node:
        parts.append(f"in {problem.node}")
    if causes and cause_places != [problem.place]:
        parts.append("from " + listing([f"`{n}: {shown(params[n].default)}`" for n in causes]))
    return replace(problem, place=place, context=", ".join(parts))
