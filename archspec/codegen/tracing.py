"""Work one instance of a module out again with sizes that remember their expressions.

The fields come from the module's declaration, and the rest from each op's own `infer` and `emit`.
An edit may have changed any of it, so whatever disagrees with the graph stays a plain number.
"""

import ast
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from archspec.codegen.arguments import Arguments, sizes_of, with_sizes
from archspec.codegen.sizes import (
    COMPARISONS,
    CannotEvaluate,
    eval_traced,
    is_traced,
    parse,
    text_of,
)
from archspec.graph.ir import Edge, Graph, Node, Path
from archspec.graph.op import Layer, Op
from archspec.graph.types import EdgeType
from archspec.spec.expressions import is_expression
from archspec.spec.schema import ModuleDecl, NodeDecl


class Trace:
    def __init__(
        self,
        arguments: Arguments,
        row: int,
        module: ModuleDecl | None,
        callees: Callable[[Graph], Trace],
    ) -> None:
        self.arguments, self.row, self.module = arguments, row, module
        self.graph = arguments.instances[row]
        self.passed: dict[Path, Mapping[Any, Any]] = {}  # to each layer's constructor
        self._types: dict[Edge, EdgeType] = {}
        self._nodes: dict[Path, Node] = {}
        if not module:  # a model's sizes are its numbers
            return
        for port, kind in self.graph.inputs.items():
            self._types[Edge((), port, kind)] = arguments.traced_input(port, row)
        for node in self.graph.nodes:
            self._nodes[node.path] = node
            inputs = {port: self.type_of(edge) for port, edge in node.inputs.items()}
            if isinstance(node.callee, Graph):
                outputs = self._call_module(node, callees(node.callee), inputs)
            else:
                outputs = self._call_op(node, node.callee, inputs)
            self._types |= {e: e.type for e in node.edges}
            self._types |= {e: k for e in node.edges if (k := outputs.get(e.port)) and k == e.type}

    def type_of(self, edge: Edge) -> EdgeType:
        return self._types.get(edge, edge.type)

    def declared(self, path: Path) -> NodeDecl | None:
        return self._declared(path)[0]

    def fields(self, path: Path) -> dict[str, Any]:
        """What the node's fields are likely to be: as it is declared, or as the module offers."""
        offered = {name: f"${name}" for name in self.module.offers} if self.module else {}
        declared = self.declared(path)
        own = declared.fields if declared else {"width": "$in.width"}  # as inserted
        return own | {key: text for key, text in offered.items() if not is_expression(own.get(key))}

    def when(self, path: Path) -> list[str]:
        """The node's `when:` in the constructor's names, if it is that simple."""

        def text(part: ast.expr) -> str:
            match part:
                case ast.Name(name) if name[1:] in self.arguments.params:
                    return self.arguments.params[name[1:]]
                case ast.Attribute(ast.Name(name), "present"):
                    if width := self.arguments.width_of(name[1:]):
                        return width
                case ast.UnaryOp(ast.Not(), operand):
                    return f"not {text(operand)}"
                case ast.Compare(left, [comparison], [right]) if type(comparison) in COMPARISONS:
                    if not any(isinstance(x, ast.Compare | ast.UnaryOp) for x in (left, right)):
                        return f"{text(left)} {COMPARISONS[type(comparison)][0]} {text(right)}"
                case _:
                    value = eval_traced(part, lambda name: self._lookup(path, name[1:]))
                    if isinstance(value, int) or (type(value) is str and value.isidentifier()):
                        return text_of(value)
            raise CannotEvaluate

        if (declared := self.declared(path)) and is_expression(declared.when):
            with suppress(CannotEvaluate):
                return [text(parse(declared.when))]
        return []

    def _call_op(
        self, node: Node, op: Op, inputs: dict[str, EdgeType]
    ) -> Mapping[str, EdgeType | None]:
        traced = op.model_copy(update=self._fields(node, dict(op)))
        with suppress(Exception):  # a plugin need not expect a subclass of int
            if isinstance(layer := traced.emit(**inputs), Layer):
                self.passed[node.path] = layer.arguments
            return traced.outputs(inputs)
        return {}

    def _call_module(
        self, node: Node, callee: Trace, inputs: dict[str, EdgeType]
    ) -> Mapping[str, EdgeType | None]:
        fields = self._fields(node, callee.graph.params)
        passed: dict[str, Any] = {}

        def here(text: str, plain: Any) -> Any:
            with suppress(CannotEvaluate):
                if (value := eval_traced(parse(text), passed.__getitem__)) == plain:
                    return value
            return plain

        for name, argument in callee.arguments.all.items():
            plain = argument.values[callee.row]
            passed[name] = fields.get(argument.param, plain)
            if argument.usual and (argument.is_local or argument.param not in fields):
                passed[name] = here(argument.usual, plain)
            elif argument.size and argument.size[0] in inputs:
                passed[name] = sizes_of(inputs[argument.size[0]]).get(argument.size[1], plain)
        self.passed[node.path] = passed
        outputs = {}
        for port, edge in callee.graph.outputs.items():
            sizes = {n: v for n, v in sizes_of(callee.type_of(edge)).items() if is_traced(v)}
            plain = sizes_of(edge.type)
            sizes = {name: here(text_of(size), plain[name]) for name, size in sizes.items()}
            outputs[port] = with_sizes(edge.type, sizes)
        return outputs

    def _fields(self, node: Node, true: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the node's fields that are sizes, and that its declaration still gives."""
        found = {}
        for key, text in self.fields(node.path).items():
            if is_expression(text) and type(true.get(key)) is int:
                with suppress(CannotEvaluate):
                    value = eval_traced(parse(text), lambda name: self._lookup(node.path, name[1:]))
                    if is_traced(value) and value == true[key]:
                        found[key] = value
        return found

    def _lookup(self, path: Path, name: str) -> Any:
        if name == "in":
            return self.type_of(next(iter(self._nodes[path].inputs.values())))
        if name in (indices := self._declared(path)[1]):
            return indices[name]
        for end in reversed(range(len(path))):
            if node := self._nodes.get((*path[:end], name)):
                return self.type_of(node.edges[0])
        # A node that is left out stands for its first input.
        if (absent := self.declared((name,))) and not absent.nodes:
            name = next(iter(absent.references.values()))
        return self.arguments.spec_value(name, self.row)

    def _declared(self, path: Path) -> tuple[NodeDecl | None, dict[str, int]]:
        """A node's declaration, and the indices of the repeats around it."""
        nodes, declared, indices = self.module.nodes if self.module else {}, None, {}
        for step in path:
            if isinstance(step, str):
                declared = nodes.get(step)
                nodes = (declared and declared.nodes) or {}
            elif declared:
                repeat = declared.repeat
                indices[next(iter(repeat)) if isinstance(repeat, dict) else "i"] = step
        return declared, indices
