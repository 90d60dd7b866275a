"""Names and their values during elaboration, and the collecting of problems.

A name's value is worked out when it is first read. So nodes and parameters may be written in any
order, and a cycle shows as a name that is read while it is being worked out. Whatever depends on
a failed name fails silently: each problem is reported once, and independent ones all are.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from archspec.graph.cursor import Cursor
from archspec.graph.ir import Path, path_text
from archspec.spec.diagnostics import Fault, Place, Problem, unknown


class Failed(Exception):
    """A value cannot be had, for a reason that has been reported."""


def each(*tasks: Callable[[], Any]) -> list[Any]:
    """The result of each task. All are run, and so report their problems, before this fails."""
    results, failed = [], False
    for task in tasks:
        try:
            results.append(task())
        except Failed:
            failed = True
    if failed:
        raise Failed
    return results


def each_of[T](items: Iterable[T], task: Callable[[T], Any]) -> dict[T, Any]:
    """As `each`, with one task for each item."""
    items = list(items)
    results = each(*(lambda item=item: task(item) for item in items))
    return dict(zip(items, results, strict=True))


@dataclass(frozen=True)
class Site:
    """Where in the model elaboration is, for the problems that it reports."""

    problems: list[Problem]
    path: Path = ()
    callers: tuple[Callable[..., Place], ...] = ()  # each calling node's `where`, innermost first
    cursor: Cursor = field(default_factory=Cursor)

    def inside(self, *steps: str | int) -> Site:
        return replace(self, path=self.path + steps)

    def below(self, path: Path, cursor: Cursor) -> Site:
        return Site(self.problems, self.path + path, self.callers, cursor)

    def report(self, fault: Fault, place: Place) -> None:
        callers = tuple(where(fault.field) for where in self.callers)
        self.problems.append(replace(fault.at(place), node=path_text(self.path), callers=callers))

    def fail(self, fault: Fault, place: Place) -> Failed:
        self.report(fault, place)
        return Failed()

    @contextmanager
    def at(self, place: Place) -> Iterator[None]:
        """Report a Fault raised inside at `place`."""
        try:
            yield
        except Fault as fault:
            raise self.fail(fault, place) from None


@dataclass(eq=False)
class _Cell:
    name: str
    compute: Callable[[], Any]
    is_node: bool
    value: Any = None
    follow: Callable[[Path], Any] | None = None  # finds a part of a node that is still running
    state: str = "waiting"  # then "running", then "done" or "failed"


@dataclass
class Scope:
    parent: Scope | None = None
    cells: dict[str, _Cell] = field(default_factory=dict)
    running: list[_Cell] = field(default_factory=list)  # shared with the parent

    def child(self) -> Scope:
        return Scope(self, running=self.running)

    def define(
        self,
        name: str,
        compute: Callable[[], Any],
        *,
        is_node: bool = False,
        follow: Callable[[Path], Any] | None = None,
    ) -> None:
        if name in self.cells:
            self.define_failed(name)
            raise Fault(f"`{name}` already names a parameter or an input here", "rename one")
        self.cells[name] = _Cell(name, compute, is_node, follow=follow)

    def define_failed(self, name: str) -> None:
        """A node that cannot be had, for a reason that has been reported."""
        self.cells[name] = _Cell(name, lambda: None, is_node=True, state="failed")

    def mark_failed(self, name: str) -> None:
        """Make `name` fail from now on: a problem with its value has been reported."""
        if name in self.cells:
            self.cells[name].state = "failed"

    def has(self, name: str, nodes_too: bool = True) -> bool:
        return any(nodes_too or not cell.is_node for cell in self._named(name))

    def has_node(self, name: str) -> bool:
        return any(cell.is_node for cell in self._named(name))

    def was_read(self, name: str) -> bool:
        return self.cells[name].state != "waiting"

    def value(self, name: str) -> Any:
        """What `$name` stands for: a parameter, an index, an input or a node."""
        for cell in self._named(name):
            return self._force(cell)
        raise unknown("parameter", f"${name}", (f"${cell.name}" for cell in self._visible()))

    def node(self, name: str) -> Any:
        """What `name` stands for after `in:`."""
        return self._force(self._node_cell(name))

    def reach(self, name: str, steps: Path) -> tuple[Any, Path]:
        """That node and `steps`; or from inside that node, a part of it and the steps left."""
        cell = self._node_cell(name)
        if not (steps and cell.follow and cell.state == "running"):
            return self._force(cell), steps
        if part := cell.follow(steps):
            return part
        message = f"`{path_text((name, *steps))}` is not finished here, so this would form a cycle"
        hint = "name a node beside this one without its path, or an earlier block, as in blocks[0]"
        raise Fault(message, hint)

    def _node_cell(self, name: str) -> _Cell:
        for cell in self._named(name):
            if cell.is_node:
                return cell
        fault = unknown("node", name, (cell.name for cell in self._visible() if cell.is_node))
        if stem := name.rpartition("_")[0]:
            fault.hint += (
                f"\n  note: to read a node that an edit inserted after `{stem}`, write `{stem}`"
            )
        raise fault

    def _named(self, name: str) -> Iterator[_Cell]:
        """From the innermost scope outwards."""
        scope: Scope | None = self
        while scope:
            if name in scope.cells:
                yield scope.cells[name]
            scope = scope.parent

    def _visible(self) -> list[_Cell]:
        own = [cell for cell in self.cells.values() if cell.name not in _LINKS]
        return own + self.parent._visible() if self.parent else own

    def _force(self, cell: _Cell) -> Any:
        if cell.state == "running":
            loop = [
                c.name for c in self.running[self.running.index(cell) :] if c.name not in _LINKS
            ]
            kind = "nodes" if cell.is_node else "parameters"
            hint = "make one of them read something else"
            if cell.is_node:
                hint += "; a node without `in:` reads the one above it"
            raise Fault(f"these {kind} form a cycle: {' -> '.join([*loop, *loop[:1]])}", hint)
        if cell.state == "waiting":
            cell.state = "running"
            self.running.append(cell)
            try:
                cell.value, cell.state = cell.compute(), "done"
            except Failed:
                cell.state = "failed"
            except Fault:  # the reader reports it, at its own place
                cell.state = "waiting"
                raise
            finally:
                self.running.pop()
        if cell.state == "failed":
            raise Failed
        return cell.value


_LINKS = ("_", "in")  # names that only stand for other nodes
