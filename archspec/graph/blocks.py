"""The model's blocks in running order, and the nodes that are spliced in before one."""

from collections.abc import Callable
from dataclasses import dataclass, field

from archspec.graph.scope import Failed
from archspec.graph.wires import BlockOutputs, Wire
from archspec.spec.diagnostics import Fault


@dataclass
class Blocks:
    """A block is an iteration of a repeated module, outside all modules.

    One that an edit leaves out keeps its number, so that taps and splices stay where they were.
    """

    after: list[Wire] = field(default_factory=list)
    results: list[Wire] = field(default_factory=list)  # each block's, with its other outputs
    splices: dict[str, int] = field(default_factory=dict)  # a node's name, and its block
    trunk: Wire | None = None  # what a spliced node reads as `_`
    complete: bool = True  # false once a block may have been lost to a problem

    @property
    def count(self) -> int:
        return max(len(self.after) - 1, 0)

    def enter(self, trunk: Wire, node: Callable[[str], Wire]) -> Wire:
        """The next block's first input, after any nodes that are spliced in before it."""
        if not self.after:
            self.after.append(Wire(trunk.edge))
        for name, block in self.splices.items():
            if block == self.count:
                self.trunk = trunk
                trunk = node(name)
        self.trunk = None
        return trunk

    def leave(self, result: Wire) -> Wire:
        self.after.append(Wire(result.edge))
        self.results.append(result)
        return result

    def taps(self) -> Wire:
        """What `blocks` stands for in a reference."""
        if not self.complete:
            raise Failed
        return Wire(nodes={"after": BlockOutputs(items=self.after)}, items=self.results)

    def spliced_input(self, name: str) -> Wire:
        if not self.complete:
            raise Failed
        if not self.trunk:
            message = f"cannot splice `{name}` in before block {self.splices.get(name)}"
            hint = f"blocks are counted from 0 here: choose less than {self.count}"
            raise Fault(f"{message}: only {self.count} blocks have run", hint)
        return self.trunk
