"""The body of a class's `forward`: variables, loops, and shapes in comments."""

import ast
from collections import Counter
from dataclasses import dataclass, replace
from itertools import groupby

from archspec.codegen.branches import ForwardPlan, Statement
from archspec.codegen.classes import GeneratedClass, GeneratedClasses
from archspec.codegen.imports import Imports
from archspec.codegen.layout import INDENT, fits
from archspec.codegen.names import attribute, literal, stem
from archspec.codegen.schedule import Read, Schedule, Step, carried
from archspec.codegen.sizes import is_traced, text_of
from archspec.graph.ir import PREDICTION, Edge, Node, Path
from archspec.graph.op import MAIN
from archspec.graph.types import Image, Keys, Label, Scores, Tokens, Vector, dimensions

_LONGEST_NESTED = 44  # characters of a call that is written inside the next one
_AXES: dict[type, str] = {Tokens: "NC", Vector: "C", Image: "CHW"}


@dataclass
class _Line:
    text: str
    comment: str = ""
    depth: int = 0

    def __str__(self) -> str:
        code = "    " * self.depth + self.text
        commented = f"{code}  # {self.comment}"
        return commented if self.comment and fits(commented) else code


class Forward:
    """Writes one `forward`. A model's takes `outputs`, and computes side outputs only if asked."""

    def __init__(self, cls: GeneratedClass, classes: GeneratedClasses, imports: Imports) -> None:
        self.cls, self.is_model, self.plan = cls, cls.is_model, ForwardPlan(cls, classes.call)
        self.graph, self.names = self.plan.graph, cls.names
        self.select = imports.use("archspec.nn.select")
        self.check = imports.use("archspec.nn.check_inputs")
        calls = {path: self.plan.statements[path][0].value for path in cls.layers}
        optional = {path for path in cls.merged.nodes if not cls.merged.is_plain(path)}
        self.schedule = Schedule(self.graph, self.is_model, calls, optional)
        self.nodes = {node.path: node for node in self.graph.nodes}
        self.near = {Edge((), n, kind): cls.inputs[n] for n, kind in self.graph.inputs.items()}
        self.inputs = list(self.near.values())
        self.far: dict[Edge, str] = {}
        # The reused variables, and the last step that needs what each now holds.
        self.busy = dict.fromkeys(["x", "h"], -1)
        self.busy |= {n: self.schedule.last_use(e) for e, n in self.near.items() if n in self.busy}
        self.names.taken |= set(self.busy)
        self.lists: dict[Path, tuple[str, list[Edge]]] = {}
        self.loop_variables: dict[str, str] = {}  # loops do not nest, so they share these
        self.lines: list[_Line] = []
        self.depth = 0
        self.open = ""  # the condition of an `if` that the last line is in, and that has no `else`

    def signature(self) -> tuple[list[str], str]:
        """The parameters after `self`, and the return type."""
        parameters = [f"{name}: Tensor" for name in self.inputs]
        if not self.is_model:
            merged = self.cls.merged
            for position, port in enumerate(self.cls.inputs):
                parameters[position] += " | None = None" * (merged.rows_with(port) != merged.rows)
            counts = sorted({len(statement.outputs) for statement in self.plan.returns})
            kinds = [f"tuple[{', '.join(['Tensor'] * n)}]" if n > 1 else "Tensor" for n in counts]
            return parameters, " | ".join(kinds)
        if self._label_is_optional:
            parameters[2:] = [
                f"{(self.inputs[2:] or [self.names.fresh('y')])[0]}: Tensor | None = None"
            ]
        return [*parameters, "outputs: Sequence[str] | None = None"], "Tensor | dict[str, Tensor]"

    def body(self) -> list[str]:
        if self.is_model:
            self._check_inputs()
        for edge, name in list(self.near.items()):
            if self._label_is_optional and edge.type == Label(0) and self.schedule.reads[edge]:
                self._write(f"if {name} is None:")
                self._write(
                    f"    {name} = {self.inputs[1]}.new_zeros(len({self.inputs[1]})).long()"
                )
        sections = groupby(enumerate(self.schedule.steps), key=lambda item: item[1].section)
        for section, steps in {(): [], **{key: list(group) for key, group in sections}}.items():
            if section:
                self._write(f"if {' or '.join(f'{literal(n)} in outputs' for n in section)}:")
            self.depth = len(section[:1])
            for position, step in steps:
                (self._loop if step.is_loop else self._call)(step, position)
            self._emit_outputs(section)
            self.depth = 0
        if self.is_model:
            self._write(f"return {self.select}(results, outputs)")
        return [str(line) for line in self.lines]

    @property
    def _label_is_optional(self) -> bool:
        """A caller with no labels need not pass any, unless other inputs follow."""
        return self.is_model and list(self.graph.inputs.values())[2:] in ([], [Label(0)])

    def _check_inputs(self) -> None:
        shapes = zip(self.inputs, (kind.shape for kind in self.graph.inputs.values()), strict=True)
        (z, image), *others = shapes
        per_image = [name for name, shape in others if not shape]
        shaped = [f"{name}=({name}, {literal(shape)})" for name, shape in others if shape]
        self._write(f"{self.check}({', '.join([literal(image), z, *per_image, *shaped])})")

    def _emit_outputs(self, section: tuple[str, ...]) -> None:
        """Return or store the outputs that `section` has computed."""
        steps, position = self.schedule.steps, self.schedule.position
        ready = {
            name: self.near[edge]
            for name, edge in self.graph.outputs.items()
            if (steps[position[edge.source]].section if edge.source else ()) == section
        }
        if not self.is_model:
            *early, last = self.plan.returns
            for statement in early:
                self._write(f"if {statement.condition.format(**ready)}:")
                self._write(f"    return {statement.value.format(**ready)}")
            self._finish("return ", last.value.format(**ready))
        elif section:
            for name, variable in ready.items():
                is_final = not self.schedule.reads[self.graph.outputs[name]] and len(ready) == 1
                target = f"results[{literal(name)}] = "
                self._finish(target, variable) if is_final else self._write(target + variable)
        else:
            self._write("if outputs is None:")
            self._write(f"    return {ready[PREDICTION]}")
            self._write(
                f"results = {{{', '.join(f'{literal(n)}: {v}' for n, v in ready.items())}}}"
            )

    def _finish(self, start: str, value: str) -> None:
        """Write `start` and `value`, in place of a last line that only assigns to `value`."""
        last = self.lines[-1] if self.lines else None
        if last and last.depth == self.depth and last.text.startswith(f"{value} = "):
            last.text = start + last.text.removeprefix(f"{value} = ")
        else:
            self._write(start + value)

    def _call(self, step: Step, position: int) -> None:
        [node] = step.nodes
        arguments = {port: self._value(node, port) for port in node.inputs}
        statements = [
            replace(
                statement,
                condition=statement.condition.format(**arguments),
                value=statement.value.format(attribute(node.path), **arguments),
            )
            for statement in self.plan.statements[node.path]
        ]
        if self._nests(node, statements[0].value, position):
            self.near[node.edges[0]] = statements[0].value
            return
        self._open_list(node)
        kept = {s.outputs[0]: node.inputs[s.passes] for s in statements if s.passes}
        targets = {e.port: self._target(e, position, kept.get(e.port)) for e in node.edges}
        self._assign(statements, targets, self._comment(step))
        self._append(node, targets[node.edges[0].port])
        self._keep(node)

    def _assign(self, statements: list[Statement], targets: dict[str, str], comment: str) -> None:
        cases = [
            (each.condition, ", ".join(targets[port] for port in each.outputs), each.value)
            for each in statements
        ]
        match cases:
            case [_, *_, (_, target, value)] if target == value:
                cases.pop()
        match cases:
            case [("", target, value)]:
                self._write(f"{target} = {value}", comment)
                return
            case [(condition, target, value), ("", same, other)] if target == same:
                line = f"{target} = {value} if {condition} else {other}"
                if fits(line, INDENT + 4 * self.depth) and " if " not in value:
                    self._write(line, comment)
                    return
        for number, (condition, target, value) in enumerate(cases):
            if number or condition != self.open or len(cases) > 1:
                self._write(f"{'el' * (number > 0)}if {condition}:" if condition else "else:")
            self._write(f"    {target} = {value}", "" if number else comment)
        self.open = cases[0][0] if len(cases) == 1 else ""

    def _loop(self, step: Step, position: int) -> None:
        first, last = step.nodes[0], step.nodes[-1]
        links = carried(first, step.nodes[1])
        self._open_list(first)
        arguments, sequences = {}, {"block": self._blocks(step)}
        for port in [port for port in first.inputs if port not in links]:
            values = [self._value(node, port) for node in step.nodes]
            arguments[port] = values[0]
            if len(set(values)) > 1:
                if port not in self.loop_variables:
                    self.loop_variables[port] = self.names.fresh(port)
                arguments[port] = self.loop_variables[port]
                sequences[arguments[port]] = self._sequence(
                    [n.inputs[port] for n in step.nodes], values
                )
        reads = Counter(edge for node in step.nodes for edge in node.inputs.values())
        targets: dict[str, str] = {}
        for port, output in links.items():
            edge, variable = first.inputs[port], self._value(first, port)
            is_spent = reads[edge] == 1 and self.schedule.last_use(edge) == position
            if not (is_spent and variable == self.near[edge] and variable.isidentifier()):
                free = [name for name, until in self.busy.items() if until < position]
                fresh = free[0] if free else self.names.fresh(stem(first.path))
                self._write(f"{fresh} = {variable}")
                variable = fresh
            if variable in self.busy:
                self.busy[variable] = position
            arguments[port] = targets[output] = variable
        for edge in last.edges:
            variable = targets.get(edge.port) or self.names.fresh(edge.port)
            self.near[edge] = targets[edge.port] = variable
            if variable in self.busy:
                self.busy[variable] = self.schedule.last_use(edge)
        over = ", ".join(sequences.values())
        over = f"zip({over}, strict=True)" if len(sequences) > 1 else over
        self._write(f"for {', '.join(sequences)} in {over}:", self._comment(step))
        self.depth += 1
        call = self.plan.statements[first.path][0].value.format("block", **arguments)
        self._write(f"{', '.join(targets[port] for port in last.outputs)} = {call}")
        self._append(first, targets[first.edges[0].port])
        self.depth -= 1
        self._keep(last)

    def _value(self, node: Node, port: str) -> str:
        edge = node.inputs[port]
        return self.far[edge] if self.schedule.is_far(edge, Read(node, port)) else self.near[edge]

    def _nests(self, node: Node, call: str, position: int) -> bool:
        """Whether `call` is best written inside the next one: it is short and changes no shape."""
        edge, steps = node.edges[0], self.schedule.steps
        reads = self.schedule.reads[edge]
        if not len(node.outputs) == len(reads) == 1:
            return False
        own, theirs = (self.cls.merged.branches[n.path] for n in (node, reads[0].node))
        return (
            [branch.rows for branch in own] == [branch.rows for branch in theirs if branch.call]
            and all((node.path, edge.port) not in b.reads.values() for b in theirs if not b.call)
            and len(own) == 1
            and node.block is None
            and edge not in self.schedule.listed
            and self.schedule.last_use(edge) == position + 1 < len(steps)
            and steps[position + 1].section == steps[position].section
            and not steps[position + 1].is_loop
            and len(call) <= _LONGEST_NESTED
            and not self._shape(node)
            and isinstance(ast.parse(call, mode="eval").body, ast.Call)
        )

    def _target(self, edge: Edge, position: int, kept: Edge | None) -> str:
        """The variable for `edge`: `x` or `h` along the trunk, else a name from the spec.

        Instances without its node pass `kept` on, which takes no line if the variable is the same.
        """
        reads, until = self.schedule.near_reads(edge), self.schedule.last_use(edge)
        outputs = [name for name, output in self.graph.outputs.items() if output == edge]
        is_main = len(self.nodes[edge.source].outputs) == 1 or edge.port == MAIN
        is_passing = until == position + 1 and all(len(read.node.inputs) == 1 for read in reads)
        is_trunk = is_main and (is_passing or isinstance(edge.type, Tokens | Image))
        free = [name for name, busy in self.busy.items() if busy <= position]
        if until < 0 and not self.schedule.reads[edge] and edge not in self.schedule.listed:
            name = "_"
        elif kept and self._ends(kept, position):
            name = self.near[kept]
            if name in self.busy:
                self.busy[name] = max(until, position)
        elif outputs and self.is_model:
            name = self.names.fresh(outputs[0])
        elif is_trunk and free and (reads or outputs or edge in self.schedule.listed):
            name = free[0]
            self.busy[name] = max(until, position)
        elif not is_main and self._is_spent(edge.port, position):
            name = edge.port
        else:
            name = self.names.fresh(stem(edge.source) if is_main else edge.port)
        self.near[edge] = name
        return name

    def _ends(self, edge: Edge, position: int) -> bool:
        """Whether `edge` has a variable that nothing needs after this step."""
        is_kept = edge in self.far or self.busy.get(self.near[edge], position) > position
        return not is_kept and self.schedule.last_use(edge) == position

    def _is_spent(self, variable: str, position: int) -> bool:
        """Whether `variable` has held keys or scores, and nothing will read those again."""
        held = [edge for edge, name in self.near.items() if name == variable]
        return (
            bool(held)
            and all(
                isinstance(edge.type, Keys | Scores) and self.schedule.last_use(edge) <= position
                for edge in held
            )
            and variable not in self.busy
        )

    def _keep(self, node: Node) -> None:
        """Give each output that is read far away a variable that no later step overwrites."""
        for edge in node.edges:
            far = [read for read in self.schedule.reads[edge] if self.schedule.is_far(edge, read)]
            if far and edge not in self.schedule.listed:
                self.far[edge] = self.near[edge]
                if self.near[edge] in self.busy or self.schedule.near_reads(edge):
                    section = self.schedule.steps[self.schedule.position[far[0].node.path]].section
                    wanted = f"{section[0]}_tap" if section else far[0].port
                    self.far[edge] = self.names.fresh(
                        stem(edge.source) if wanted == MAIN else wanted
                    )
                    self._write(f"{self.far[edge]} = {self.near[edge]}")

    def _open_list(self, node: Node) -> None:
        repeat = node.path[:-1]
        if repeat in self.schedule.lists and repeat not in self.lists:
            edges, port = self.schedule.lists[repeat]
            levels = "_".join(str(step) for step in repeat if isinstance(step, int))
            name = self.names.fresh(f"{port}s{levels * (len(self.schedule.lists) > 1)}")
            self.lists[repeat] = name, edges
            self.far |= {edge: f"{name}[{index}]" for index, edge in enumerate(edges)}
            self._write(f"{name} = [{'' if edges[0] in node.edges else self.near[edges[0]]}]")

    def _append(self, node: Node, variable: str) -> None:
        if node.path[:-1] in self.lists:
            self._write(f"{self.lists[node.path[:-1]][0]}.append({variable})")

    def _sequence(self, edges: list[Edge], values: list[str]) -> str:
        """`values` as a slice of a list where they are one, else spelt out."""
        name, listed = next(((n, e) for n, e in self.lists.values() if edges[0] in e), ("", []))
        if all(edge in listed for edge in edges):
            start, stop = min(map(listed.index, edges)), max(map(listed.index, edges)) + 1
            if listed[start:stop] in (edges, edges[::-1]):
                part = name + _slice(start, stop, len(listed))
                return part if listed[start] == edges[0] else f"reversed({part})"
        return f"[{', '.join(values)}]"

    def _blocks(self, step: Step) -> str:
        repeat = step.nodes[0].path[:-1]
        start, stop = int(step.nodes[0].path[-1]), int(step.nodes[-1].path[-1]) + 1
        return attribute(repeat) + _slice(start, stop, self.schedule.lengths[repeat])

    def _comment(self, step: Step) -> str:
        numbers = [node.block for node in step.nodes if node.block is not None]
        blocks = f"blocks {numbers[0]} to {numbers[-1]}" if len(numbers) > 1 else ""
        blocks = f"block {numbers[0]}" if len(numbers) == 1 else blocks
        return ", ".join(filter(None, [blocks, self._shape(step.nodes[-1])]))

    def _shape(self, node: Node) -> str:
        """The output's shape, if it is news."""
        twins = self.cls.merged.nodes[node.path]
        shape = self._dimensions({row: twin.edges[0] for row, twin in twins.items()})
        before = {
            row: edge for row, twin in twins.items() for edge in list(twin.inputs.values())[:1]
        }
        is_news = shape is not None and shape != self._dimensions(before)
        return f"({', '.join(['B', *(shape or [])])})" if is_news else ""

    def _dimensions(self, edges: dict[int, Edge]) -> list[str] | None:
        """In numbers for a model, and for a module in the names that its constructor has."""
        kinds = {row: self.cls.traces[row].type_of(edge) for row, edge in edges.items()}
        if self.is_model:
            return [str(size) for kind in kinds.values() for size in dimensions(kind)]
        if len(classes := {type(kind) for kind in kinds.values()}) != 1:
            return None
        if not (axes := _AXES.get(classes.pop())):
            return None
        widths = {row: kind.shape[axes.index("C")] for row, kind in kinds.items()}
        texts = [text_of(width) for width in sorted(widths.values(), key=is_traced, reverse=True)]
        width = self.cls.arguments.find(widths, texts) or "C"
        return [width if axis == "C" else axis for axis in axes]

    def _write(self, text: str, comment: str = "") -> None:
        self.lines.append(_Line(text, comment, self.depth))
        self.open = ""


def _slice(start: int, stop: int, length: int) -> str:
    bounds = f"{start or ''}:{stop if stop < length else ''}"
    return "" if bounds == ":" else f"[{bounds}]"
