"""A class's `__init__`: its layers, nested so that checkpoint keys are node paths."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import groupby
from typing import Any

from archspec.codegen.arguments import REQUIRED, is_constant
from archspec.codegen.branches import chain
from archspec.codegen.classes import GeneratedClass, GeneratedClasses
from archspec.codegen.imports import Imports
from archspec.codegen.layout import INDENT, Bracket, Text, after, fits, lines
from archspec.codegen.merge import Rows
from archspec.codegen.names import identifier, literal, stem
from archspec.graph.ir import Graph, Node, Path
from archspec.graph.op import Formula, Layer, Op
from archspec.plugins import is_plugin

Choices = list[tuple[str, Text]]  # a condition and a layer; the last has no condition
Tree = dict[Any, "Tree | Choices"]  # by name for a group, by index for a repeat


class Constructor:
    def __init__(self, cls: GeneratedClass, classes: GeneratedClasses, imports: Imports) -> None:
        self.cls, self.classes, self.imports = cls, classes, imports
        self.arguments = cls.arguments
        self.tree: Tree = {}
        self._calls: dict[GeneratedClass, dict[Bracket, None]] = defaultdict(
            dict
        )  # the different ones of each
        self._shorter: dict[str, Text] = {}
        for path, nodes in cls.merged.nodes.items():
            emitted = {row: classes.emitted.get(node) for row, node in nodes.items()}
            if rows := [row for row in nodes if not isinstance(emitted[row], Formula)]:
                cls.layers[path] = frozenset(rows)
        for path, having in cls.layers.items():
            branch: Any = self.tree
            for step in path[:-1]:
                branch = branch.setdefault(step, {})
            branch[path[-1]] = self._choices(
                path, {r: cls.merged.nodes[path][r] for r in sorted(having)}
            )

    def signature(self) -> list[str]:
        return [
            f"{name}: {_annotation(argument.values)}"
            + ("" if argument.default is REQUIRED else f" = {literal(argument.default)}")
            for name, argument in self.arguments.taken().items()
        ]

    def body(self) -> list[str]:
        """Ask for it once `forward` is written, which may need attributes."""
        used = {name: each for name, each in self.arguments.all.items() if each.is_used}
        body = [f"{name} = {each.usual}" for name, each in used.items() if each.is_local]
        body += [f"self.{name} = {text}" for text, name in self.cls.attributes.items()]
        body += self._partials() if self.cls.is_model else []
        for name, member in self.tree.items():
            start = f"self.{identifier(name)} = "
            if isinstance(member, dict) or len(member) == 1:
                body += lines(after(start, self._text(member)))
            elif len(member) == 2 and fits(line := start + _conditional(member).inside):
                body.append(line)
            else:
                for number, (condition, layer) in enumerate(member):
                    body.append(f"{'el' * (number > 0)}if {condition}:" if condition else "else:")
                    body += [f"    {line}" for line in lines(after(start, layer), INDENT + 4)]
        return body

    def _partials(self) -> list[str]:
        """What all of a model's uses of a class have in common is said once."""
        body = []
        for callee, calls in self._calls.items():
            shared = [
                item for item in next(iter(calls)).items if all(item in c.items for c in calls)
            ]
            if len(calls) > 1 and len(shared) > 1:
                partial = self.imports.use("functools.partial")
                self.arguments.names.taken.add(partial)
                name = self.arguments.names.fresh(callee.merged.instances[0].name)
                body += lines(Bracket(f"{name} = {partial}(", [callee.name, *shared], ")"))
                for call in calls:
                    own = [item for item in call.items if item not in shared]
                    self._shorter[str(call)] = Bracket(f"{name}(", own, ")")
        return body

    def _choices(self, path: Path, nodes: dict[int, Node]) -> Choices:
        kinds: dict[Hashable, dict[int, Node]] = defaultdict(dict)
        given = self._filled(
            {row: node for row, node in nodes.items() if node in self.classes.emitted}
        )
        for row, node in nodes.items():
            if isinstance(node.callee, Graph):
                kinds[self.classes.of(node.callee)[0]][row] = node
            else:
                kinds[given[row].target, frozenset(given[row].arguments)][row] = node
        calls: dict[Rows, Bracket] = {}
        for alike in kinds.values():
            is_module = next(iter(alike)) not in given
            call = self._module(path, alike) if is_module else self._layer(path, alike, given)
            calls[frozenset(alike)] = call
        if len(calls) == 1 and len(nodes) == len(self.cls.merged.rows):
            return [("", call)]

        def natural(rows: Rows, others: Rows) -> str | None:
            whens = [text for row in sorted(rows) for text in self.cls.traces[row].when(path)]
            passed = [re.sub(r"^\w+=", "", str(item)) for item in calls[rows].items]
            passed = [text for text in passed if " if " not in text]
            return self.arguments.condition(
                rows, others, [*whens, *passed, *self.arguments.flags()]
            )

        def flag(rows: Rows, others: Rows) -> str:
            if len(calls) > 1:
                return self.arguments.add_flag(f"use_{nodes[min(rows)].callee.name}", rows, others)
            # Layers that come and go together are named for the last, as a norm and its MLP are.
            last = [p for p, having in self.cls.layers.items() if having == rows][-1]
            declared = self.cls.traces[0].declared(last)
            is_usual = bool(declared and declared.when is True)
            return self.arguments.add_flag(f"has_{stem(last)}", rows, others, is_usual)

        absent = self.cls.merged.rows - set(nodes)
        choices: Choices = [
            (condition and self.arguments.use(condition), calls[rows])
            for condition, rows in chain(list(calls), absent, natural, flag)
        ]
        return choices + [("", "None")] * bool(absent)

    def _filled(self, nodes: dict[int, Node]) -> dict[int, Layer]:
        """Each row's layer. One of ours also gets the defaults of options that other rows set."""
        layers: dict[int, Layer] = {}
        options: dict[str, dict[str, list[tuple[Any, Any]]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for row, node in nodes.items():
            layer = self.classes.emitted[node]
            assert isinstance(layer, Layer)
            layers[row] = Layer(layer.target)
            layers[row].arguments = dict(layer.arguments)
            for key, value in layer.arguments.items():
                if isinstance(key, str) and layer.target.startswith("archspec.nn."):
                    options[layer.target][key].append((value, getattr(node.callee, key, REQUIRED)))
        for row, layer in layers.items():
            op = nodes[row].callee
            assert isinstance(op, Op)
            for key, uses in options[layer.target].items():
                if key in layer.arguments or is_plugin(type(op)):
                    continue
                if key in type(op).model_fields:
                    if not op.changed(key) and all(value == field for value, field in uses):
                        layer.arguments[key] = getattr(op, key)
                elif all(value is True for value, _ in uses):
                    layer.arguments[key] = False
        return layers

    def _layer(self, path: Path, nodes: dict[int, Node], layers: dict[int, Layer]) -> Bracket:
        first = next(iter(nodes))
        op, texts = nodes[first].callee, []
        assert isinstance(op, Op)
        for key, value in layers[first].arguments.items():
            values = {row: layers[row].arguments[key] for row in nodes}
            is_rate = isinstance(key, int) and isinstance(value, float)  # as dropout's
            word = key if isinstance(key, str) else op.name if is_rate else "width"
            field = type(op).model_fields.get(word)
            is_default = field and any(repr(v) == repr(field.default) for v in values.values())
            text = self.arguments.text(
                values,
                self._traced(path, nodes, key),
                self.cls.hints(path, first, key) if field or is_rate else [],
                [word] * (word != "width") + [f"{stem(path)}_{word}"],
                field.default if field and is_default else False if value is False else REQUIRED,
                is_named=is_rate and len(nodes) < len(self.cls.merged.rows),
            )
            texts.append(text if isinstance(key, int) else f"{key}={text}")
        return Bracket(f"{self.imports.use(layers[first].target)}(", texts, ")")

    def _module(self, path: Path, nodes: dict[int, Node]) -> Bracket:
        graphs = {row: n.callee for row, n in nodes.items() if isinstance(n.callee, Graph)}
        first = next(iter(graphs))
        callee, declared = self.classes.of(graphs[first])[0], self.cls.traces[first].declared(path)
        texts: list[str] = []
        for position, (name, argument) in enumerate(callee.arguments.taken().items()):
            values = {row: argument.values[self.classes.of(g)[1]] for row, g in graphs.items()}
            # A size that came with a module parameter, as `heads` with `block_op`, is one of ours.
            is_preset = argument.param and not (declared and argument.param in declared.fields)
            is_size = argument.default is REQUIRED and type(values[first]) is int
            text = self.arguments.text(
                values,
                self._traced(path, nodes, name),
                self.cls.hints(path, first, argument.param) if argument.param else [],
                [name, f"{stem(path)}_{name}"],
                argument.default,
                is_named=bool(is_preset and is_size and not self.cls.is_model),
            )
            if argument.default is not REQUIRED and text == literal(argument.default):
                continue
            is_in_place = position == len(texts) and "=" not in "".join(texts)
            is_bare = is_in_place and text == name and argument.default is REQUIRED
            texts.append(text if is_bare else f"{name}={text}")
        call = Bracket(f"{callee.name}(", tuple(texts), ")")
        self._calls[callee][call] = None
        return call

    def _traced(self, path: Path, rows: dict[int, Node], key: object) -> Iterator[object]:
        return (self.cls.traces[row].passed.get(path, {}).get(key) for row in rows)

    def _text(self, tree: Tree | Choices) -> Text:
        if not isinstance(tree, dict):
            layer = tree[0][1] if len(tree) == 1 else _conditional(tree)
            return self._shorter.get(str(layer), layer)
        if isinstance(next(iter(tree)), str):
            members = [after(f"{identifier(name)}=", self._text(m)) for name, m in tree.items()]
            return Bracket(
                f"{self.imports.use('archspec.nn.Group')}(", members, ")", one_per_line=True
            )
        # An iteration without layers keeps its place, so that the others keep their keys.
        items = [self._text(tree[i]) if i in tree else "None" for i in range(max(tree) + 1)]
        if any(isinstance(member, dict) for member in tree.values()):
            return Bracket("nn.ModuleList([", items, "])", one_per_line=True)
        if is_constant(items) and len(items) > 1:
            return Bracket("nn.ModuleList(", [items[0], f"for _ in range({len(items)})"], ")", "")
        first, *others = _list_parts(items)
        if not others:
            return Bracket("nn.ModuleList([", items, "])")
        return Bracket("nn.ModuleList(", [first, *(after("+ ", part) for part in others)], ")", "")


def _conditional(choices: Choices) -> Bracket:
    parts: list[Text] = []
    for condition, layer in choices:
        parts += [after("else " * bool(parts), layer), *[f"if {condition}"] * bool(condition)]
    return Bracket("(", parts, ")", "")


def _list_parts(calls: list[Text]) -> Iterator[Bracket]:
    """A comprehension for each run of equal calls, and a plain list for the calls between."""
    runs = [(call, len(list(same))) for call, same in groupby(calls)]
    for is_single, group in groupby(runs, key=lambda run: run[1] == 1):
        if is_single:
            yield Bracket("[", [call for call, _ in group], "]")
        else:
            yield from (
                Bracket("[", [c, f"for _ in range({count})"], "]", "") for c, count in group
            )


def _annotation(column: list[Any]) -> str:
    def of(value: object) -> str:
        if isinstance(value, tuple | list):
            return f"tuple[{', '.join(map(of, value)) or '()'}]"
        return next((t.__name__ for t in (bool, int, float, str) if isinstance(value, t)), "None")

    return " | ".join(sorted(dict.fromkeys(map(of, column)), key=lambda name: name == "None"))
