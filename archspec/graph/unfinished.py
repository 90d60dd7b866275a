"""Groups and repeats while they are being built, so that a node inside can use a full path.

Inside `body`, the reference `body.middle` needs only `middle`, and not all of `body`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from archspec.graph.ir import Path
from archspec.graph.scope import Scope
from archspec.graph.wires import Wire

# A group's nodes; or the value carried into a repeat, and then the result of each iteration so far.
Parts = Scope | list[Wire]


@dataclass
class Unfinished:
    parts: dict[Path, Parts] = field(default_factory=dict)

    @contextmanager
    def building(self, path: Path, parts: Parts) -> Iterator[None]:
        self.parts[path] = parts
        try:
            yield
        finally:
            del self.parts[path]

    def follow(self, path: Path, steps: Path) -> tuple[Wire, Path] | None:
        """The first part along `steps` that does not wait for the reader, and the steps left."""
        if not steps or path not in self.parts:
            return None
        if (inner := path + steps[:1]) in self.parts:
            return self.follow(inner, steps[1:])
        match self.parts[path], steps[0]:
            case Scope() as scope, str(name) if name in scope.cells:
                return scope.node(name), steps[1:]
            case list(chain), int(index) if 0 <= index < len(chain) - 1:
                return chain[index + 1], steps[1:]
        return None
