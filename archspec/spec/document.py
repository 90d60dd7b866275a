"""A spec with everything that it extends and imports merged in."""

from dataclasses import dataclass, replace
from typing import Any

from archspec.spec.diagnostics import Place, Problem, SpecError
from archspec.spec.edits import Edit, read_edits
from archspec.spec.expressions import words_in
from archspec.spec.recipe import ALTERNATIVES, SECTIONS
from archspec.spec.schema import (
    Expectation,
    Figure,
    Input,
    ModuleDecl,
    NodeDecl,
    Output,
    Param,
    Rule,
    SpecFile,
    walk,
)
from archspec.spec.source import Table

MAX_EDITS = 500


@dataclass(frozen=True)
class Document:
    name: str
    place: Place
    doc: str
    params: dict[str, Param]
    require: tuple[Rule, ...]
    inputs: dict[str, Input]
    modules: dict[str, ModuleDecl]
    nodes: dict[str, NodeDecl]
    outputs: dict[str, Output]
    recipe: dict[str, Table]  # by section
    expect: dict[Figure, Expectation]
    edits: tuple[Edit, ...] = ()
    sources: tuple[str, ...] = ()  # of its files, in the order in which they were laid
    non_user_sources: frozenset[str] = (
        frozenset()
    )  # those of them that are shipped, or a stored spec
    changed: frozenset[str] = frozenset()  # the names that overrides have set
    unused_declarations: tuple[Problem, ...] = ()  # reported if nothing else is wrong

    def __post_init__(self) -> None:
        if len(self.edits) > MAX_EDITS:
            message = f"a spec may have {MAX_EDITS} edits at most, with those that it inherits"
            hint = "one edit can match many nodes, and its values can depend on $block"
            raise SpecError([Problem(self.edits[MAX_EDITS].place, message, hint)])

    @classmethod
    def empty(cls, place: Place) -> Document:
        recipe = {section: Table(place) for section in SECTIONS}
        return cls("", place, "", {}, (), {}, {}, {}, {}, recipe, {})

    def extended(self, file: SpecFile, name: str, is_shipped: bool = False) -> Document:
        """`file` laid over this document. Its doc and its expectations are not inherited.

        A node that the user replaces is free of the edits that shipped files made to it.
        """
        is_own = not (is_shipped or file.is_stored)
        source, replaced = file.where().source, file.nodes if is_own else {}
        kept = [
            edit for edit in self.edits if not edit.is_shipped or edit.steps[0].word not in replaced
        ]
        edits = read_edits(file.edit, file.where("edit")) if file.edit is not None else ()
        return replace(
            self.with_params(file.params),
            name=file.name or name,
            place=file.where("extends"),
            doc=file.doc,
            require=self.require + file.require,
            inputs=self.inputs | file.inputs,
            modules=self.modules | file.modules,
            nodes=self.nodes | file.nodes,
            outputs=self.outputs | file.outputs,
            recipe={name: merged(table, file.section(name)) for name, table in self.recipe.items()},
            expect=file.expect,
            edits=(
                *kept,
                *(replace(e, is_own=is_own, is_shipped=e.is_shipped or is_shipped) for e in edits),
            ),
            sources=(*self.sources, source),
            non_user_sources=self.non_user_sources if is_own else self.non_user_sources | {source},
        )

    def layer(self, place: Place) -> int:
        """Higher for what was laid on later. Overrides come after every file."""
        return [*self.sources, place.source].index(place.source)

    def up_to(self, place: Place) -> Document:
        """Without the parameters' values and the edits that were laid on after those at `place`."""

        def earlier(param: Param) -> Param:
            is_later = param.replaced and self.layer(param.where("default")) > self.layer(place)
            return earlier(param.replaced) if is_later and param.replaced else param

        params = {name: earlier(param) for name, param in self.params.items()}
        edits = tuple(edit for edit in self.edits if self.layer(edit.place) <= self.layer(place))
        is_same = edits == self.edits and all(params[n] is self.params[n] for n in params)
        return self if is_same else replace(self, params=params, edits=edits)

    def with_params(self, params: dict[str, Param]) -> Document:
        laid = {
            name: param.over(self.params[name]) if name in self.params else param
            for name, param in params.items()
        }
        return replace(self, params=self.params | laid)

    def used_modules(self) -> dict[str, ModuleDecl]:
        """The modules that some choice of parameters can reach from the model's nodes."""
        reached: set[str] = set()
        pending = [*_op_words(self.params, self.nodes), *words_in([e.changes for e in self.edits])]
        while pending:
            if (name := pending.pop()) in self.modules and name not in reached:
                reached.add(name)
                pending += _op_words(self.modules[name].params, self.modules[name].nodes)
        return {name: module for name, module in self.modules.items() if name in reached}


def merged(base: Table, top: Table) -> Table:
    """A recipe section laid over an inherited one, entry by entry at any depth."""
    displaced = {b for pair in ALTERNATIVES for a, b in (pair, pair[::-1]) if a in top}
    result = Table(top.place if top else base.place)
    for key in base:
        if key not in displaced:
            result.copy_from(base, key)
    for key in top:
        result.copy_from(top, key)
        if isinstance(top[key], Table) and isinstance(base.get(key), Table):
            result[key] = merged(base[key], top[key])
    return result


def _op_words(params: dict[str, Param], nodes: dict[str, NodeDecl]) -> set[str]:
    """Every word that may name a module: in an `op:`, a field, a default or a choice."""
    values: list[Any] = [(param.default, param.choices) for param in params.values()]
    values += [(node.op, list(node.fields.values())) for node in walk(nodes)]
    return words_in(values)
