"""Move a problem that surfaced in a library file to the user's own line.

A parameter or an edit is a cause of a problem if taking it back changes that problem. That is
found by trying it, so that elaboration itself need not track where values come from.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from archspec.spec.diagnostics import Place, Problem, listing, shown
from archspec.spec.document import Document

MAX_SUSPECTS = 24  # each costs one more elaboration


@dataclass(frozen=True, eq=False)
class _Suspect:
    name: str
    text: str
    place: Place
    without: Document


def relocate_problems(
    document: Document, problems: list[Problem], problems_of: Callable[[Document], list[Problem]]
) -> list[Problem]:
    distinct = {_identity(problem): problem for problem in reversed(problems)}
    without = {s: problems_of(s.without) for s in islice(_suspects(document), MAX_SUSPECTS)}
    known = {problem.place for problem in problems}
    located = []
    for identity, problem in reversed(distinct.items()):
        causes = [s for s in without if identity not in map(_identity, without[s])]
        causes = [s for s in causes if s.name or s is causes[0]]  # of the edits, the last
        # A problem may also vanish behind a new one upstream, which proves less.
        certain = [s for s in causes if {other.place for other in without[s]} <= known]
        if all(s.place.shipped for s in certain):  # which the user has not written
            certain += [s for s in causes if not s.place.shipped]
        located.append(_located(problem, certain or causes, document))
    return located


def _suspects(document: Document) -> Iterator[_Suspect]:
    for number, edit in reversed(list(enumerate(document.edits))):
        if edit.is_own:  # the later ones go too, since they may rest on it
            earlier = replace(document, edits=document.edits[:number])
            yield _Suspect("", edit.summary, edit.place, earlier)
    for name, param in document.params.items():
        if param.replaced and not param.where().library:
            without = replace(document, params=document.params | {name: param.replaced})
            yield _Suspect(name, f"{name}: {shown(param.default)}", param.where("default"), without)


def _identity(problem: Problem) -> tuple[Place, str]:
    return problem.place, problem.message


def _located(problem: Problem, causes: list[_Suspect], document: Document) -> Problem:
    # First the latest change, which is the command line's, then the field that the problem names.
    causes = sorted(
        causes,
        key=lambda s: (s.place.shipped, s.place.line > 0, s.name != (problem.field or None)),
    )
    cause_places = [cause.place for cause in causes]
    candidates = [problem.place, *problem.callers, *cause_places, document.place]
    place = next((candidate for candidate in candidates if not candidate.library), problem.place)
    origin = f"{problem.place.source}:{problem.place.line}"
    parts = []
    if place != problem.place:
        parts.append(f"in {problem.node} ({origin})" if problem.node else f"at {origin}")
    elif problem.node:
        parts.append(f"in {problem.node}")
    if causes and cause_places != [problem.place]:
        parts.append("from " + listing([f"`{cause.text}`" for cause in causes]))
    return replace(problem, place=place, context=", ".join(parts))
