"""Groups and repeats while they are being built, so that a node inside can use a full path.

Inside `body`, the reference `body.middle` needs only `middle`, and not all of `body`.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from archspec.graph.ir import Path
from archspec.graph.scope import Scope
from archspec.graph.wires import Wire
from archspec.spec.diagnostics import unknown


@dataclass(frozen=True)
class OpenGroup:
    scope: Scope
    nodes: Collection[str]
    outputs: Collection[str]  # these hide nodes of the same name, and come only at the end


# For a repeat, the value carried into it and then the result of each iteration so far.
Parts = OpenGroup | list[Wire]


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
        match self.parts.get(path), steps:
            case OpenGroup() as group, (str(name), *_) if name not in group.outputs:
                if name not in group.nodes:
                    raise unknown("node", name, group.nodes)
                if (*path, name) not in self.parts:
                    return group.scope.node(name), steps[1:]
                return self.follow((*path, name), steps[1:])
            case list(chain), ("after", int(count), *_) if 0 <= count < len(chain):
                return chain[count], steps[2:]
            case list(chain), (int(index), *_):
                if 0 <= index < len(chain) - 1:
                    return chain[index + 1], steps[1:]
                return self.follow((*path, index), steps[1:])
        return None
