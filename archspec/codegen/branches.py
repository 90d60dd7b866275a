"""The `if`s of a class whose instances differ, and the graph that its `forward` is written from."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from archspec.codegen.classes import GeneratedClass
from archspec.codegen.merge import Branch, Call, Rows, Source
from archspec.codegen.names import Names, attribute, stem
from archspec.graph.ir import Edge, Graph, Node, Path
from archspec.graph.op import MAIN
from archspec.spec.values import RESERVED_NAMES


def chain(
    branches: list[Rows],
    rest: Rows,
    natural: Callable[[Rows, Rows], str | None],
    flag: Callable[[Rows, Rows], str],
) -> Iterator[tuple[str, Rows]]:
    """Each branch with its condition, in the order of an if-elif. `rest` is left for the `else`.

    Both callables tell some rows from others. A flag is a new argument, so it is the last resort.
    """
    waiting = branches[::-1]  # the first is the plainest, and so the best for an `else`
    while waiting:
        if len(waiting) == 1 and not rest:
            yield "", waiting.pop()
            return
        others = {rows: rest.union(*waiting) - rows for rows in waiting}
        found = ((text, rows) for rows in waiting if (text := natural(rows, others[rows])))
        text, rows = next(found, None) or (flag(waiting[0], others[waiting[0]]), waiting[0])
        waiting.remove(rows)
        yield text, rows


@dataclass(frozen=True)
class Statement:
    """Its texts are templates, with `{0}` for the layer and the node's inputs by name."""

    condition: str  # empty for the last or only one
    value: str
    outputs: tuple[str, ...]
    passes: str = ""  # the input that it only passes on


class ForwardPlan:
    """One graph with every node, input and output that any instance has, and what each node does.

    A node's inputs are all that its statements and their conditions read, so a variable lives as
    long as any instance needs it.
    """

    def __init__(self, cls: GeneratedClass, call: Callable[[Node], Call]) -> None:
        self.cls, self.merged, self.call = cls, cls.merged, call
        self.statements: dict[Path, list[Statement]] = {}
        self._attributes = Names([*RESERVED_NAMES, *(str(path[0]) for path in self.merged.nodes)])
        self._above: dict[str, Rows] = {}  # the condition of the node above, and where it holds
        self._edges: dict[Source, Edge] = {}
        for graph in self.merged.instances:
            for edge in [Edge((), port, kind) for port, kind in graph.inputs.items()]:
                self._edges.setdefault(((), edge.port), edge)
        nodes = [self._node(path, twins) for path, twins in self.merged.nodes.items()]
        outputs: dict[str, Edge] = {}
        self.returns = self._statements((), self.merged.returns, outputs)
        inputs = {port: self._edges[(), port].type for port in cls.inputs}
        self.graph: Graph = replace(
            self.merged.instances[0], inputs=inputs, nodes=tuple(nodes), outputs=outputs
        )

    def _node(self, path: Path, twins: dict[int, Node]) -> Node:
        for edge in (edge for node in twins.values() for edge in node.edges):
            self._edges.setdefault((path, edge.port), edge)
        ports = dict.fromkeys(port for node in twins.values() for port in node.outputs)
        outputs = {port: self._edges[path, port].type for port in ports}
        inputs: dict[str, Edge] = {}
        self.statements[path] = self._statements(path, self.merged.branches[path], inputs)
        return replace(next(iter(twins.values())), inputs=inputs, outputs=outputs)

    def _statements(
        self, path: Path, branches: list[Branch], inputs: dict[str, Edge]
    ) -> list[Statement]:
        def read(port: str, source: Source) -> str:
            while inputs.setdefault(port, self._edges[source]) != self._edges[source]:
                port += "_"
            return port

        values: dict[Rows, Statement] = {}
        for branch in branches:
            keys = {port: read(port, source) for port, source in branch.reads.items()}
            marks = {port: f"{{{key}}}" for port, key in keys.items()}
            if branch.call:
                value = branch.call.template(list(keys), self._constants(path, branch))
                if any(port != key for port, key in keys.items()):
                    value = value.replace("{{", "{{{{").replace("}}", "}}}}").format("{0}", **marks)
            else:
                value = ", ".join(marks[port] for port in branch.outputs)
            passes = keys[branch.outputs[0]] if path and not branch.call else ""
            values[branch.rows] = Statement("", value, branch.outputs, passes)
        if self.merged.rows in values:
            self._above = {}
            return list(values.values())

        by_rows = {branch.rows: branch for branch in branches}
        around = [rows for rows, statement in values.items() if statement.passes]
        idle = self.merged.rows.difference(*values)
        if len(around) == 1 and all(
            self._is_bound(s, idle) for s in by_rows[around[0]].reads.values()
        ):
            values[around[0] | idle] = values.pop(around[0])
            around, idle = [around[0] | idle], frozenset()
        last = around if len(around) == 1 and not idle else []

        def natural(rows: Rows, others: Rows) -> str | None:
            return self._natural(path, by_rows[rows], others)

        def flag(rows: Rows, others: Rows) -> str:
            return self._flag(
                path, by_rows[rows], [by_rows[r] for r in by_rows if r <= others], others
            )

        plainest_first = sorted(
            set(values) - set(last), key=lambda r: (len(values[r].outputs), min(r))
        )
        statements: list[Statement] = []
        for text, rows in chain(plainest_first, idle.union(*last), natural, flag):
            if not statements:
                self._above = {text: rows}
            for port in [port for port in self.cls.inputs if f"{{{port}}}" in text]:
                text = text.replace(f"{{{port}}}", f"{{{read(port, ((), port))}}}")
            statements.append(replace(values[rows], condition=text))
        return statements + [values[rows] for rows in last]

    def _is_bound(self, source: Source, rows: Rows) -> bool:
        """Whether these rows have assigned to its variable, if only None."""
        path, port = source
        made = [b.rows for b in self.merged.branches[path] if port in b.outputs] if path else [rows]
        return not rows.difference(*made)

    def _natural(self, path: Path, branch: Branch, others: Rows) -> str | None:
        """A condition that needs no argument of its own."""
        rows, merged, instances = branch.rows, self.merged, self.merged.instances
        known = {text: true for text, true in self._above.items() if true == rows}
        if path in self.cls.layers:
            known[f"{attribute(path)} is not None"] = self.cls.layers[path]
        for port in [port for source, port in branch.reads.values() if not source]:
            known[f"{{{port}}} is not None"] = merged.rows_with(port)
        for port in self.cls.inputs if branch.call and branch.call.pieces else ():
            if merged.rows_with(port) == merged.rows:  # a vector needs a token axis to meet tokens
                axes = [len(graph.inputs[port].shape) + 1 for graph in instances]
                same = frozenset(row for row in merged.rows if axes[row] == axes[min(rows)])
                known[f"{{{port}}}.ndim == {axes[min(rows)]}"] = same
        for other, having in self.cls.layers.items():
            if having == rows:
                known.setdefault(f"{attribute(other)} is not None", having)
        for text, true in known.items():
            if rows <= true and not others & true:
                return text
        whens = [text for row in sorted(rows) for text in self.cls.traces[row].when(path)]
        found = self.cls.arguments.condition(rows, others, [*whens, *self.cls.arguments.flags()])
        return found and self._stored(found, f"has_{stem(path)}" if path else "returns_more")

    def _flag(self, path: Path, branch: Branch, rivals: list[Branch], others: Rows) -> str:
        usual = {port for rival in rivals for port in rival.outputs}
        extra = [port for port in branch.outputs if port not in usual and port != MAIN]
        declared, is_usual = self.cls.traces[0].declared(path), False
        if not path or (extra and rivals):
            name = f"gives_{(extra or branch.outputs)[-1]}"
        elif not branch.call:
            name = f"skips_{stem(path)}"
        elif not any(rival.call for rival in rivals):
            name, is_usual = f"has_{stem(path)}", bool(declared and declared.when is True)
        elif any(rival.call == branch.call for rival in rivals):
            name = f"rewires_{stem(path)}"
        else:
            name = f"use_{self.merged.nodes[path][min(branch.rows)].callee.name}"
        return self._stored(self.cls.arguments.add_flag(name, branch.rows, others, is_usual), name)

    def _constants(self, path: Path, branch: Branch) -> list[str]:
        """A formula's constants. One that differs between instances is an attribute."""
        nodes = {row: self.merged.nodes[path][row] for row in sorted(branch.rows)}
        texts, (first, node) = [], next(iter(nodes.items()))
        for column in zip(*(self.call(each).constants for each in nodes.values()), strict=True):
            if len(set(column)) == 1:
                texts.append(column[0])
                continue
            values = dict(zip(nodes, map(ast.literal_eval, column), strict=True))
            fields = [
                k for k, value in vars(node.callee).items() if repr(value) == repr(values[first])
            ]
            key = (fields or ["constant"])[0]
            names = [key, f"{stem(path)}_{key}"]
            text = self.cls.arguments.text(values, [], self.cls.hints(path, first, key), names)
            texts.append(self._stored(text, key))
        return texts

    def _stored(self, text: str, name: str) -> str:
        if text not in self.cls.attributes:
            self.cls.arguments.use(text)
            self.cls.attributes[text] = self._attributes.fresh(
                text if text.isidentifier() else name
            )
        return f"self.{self.cls.attributes[text]}"
