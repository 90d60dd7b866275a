"""One image's way through a model: the bytes that are held at each point, and the work."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, groupby

from archspec.estimate.tensors import Call, Tensor, calls_of
from archspec.estimate.timing import BACKWARD, Work
from archspec.graph.footprint import Mode
from archspec.graph.ir import Graph
from archspec.graph.prune import prune


@dataclass(frozen=True)
class Profile:
    points: list[tuple[float, int]]  # at each node: its most bytes, and the parameters up to it
    kept: float  # bytes at the end of the forward pass
    work: Work  # with the backward pass, in training
    trained: int  # parameters

    @property
    def peak(self) -> float:
        return max((size for size, _ in self.points), default=0)


@lru_cache(maxsize=32)
def profile(
    graph: Graph,
    outputs: frozenset[str],
    mode: Mode,
    recomputes: bool = False,
    frozen: tuple[str, ...] = (),
) -> Profile:
    """The backward pass holds, at each op, what was saved before it and the gradients that cross
    it. Those are as large as the tensors that cross it in the forward pass.
    """
    calls, results = calls_of(prune(graph, outputs), mode, frozen)
    crossing = _crossing(calls, results)
    points, held, params, work = [], 0.0, 0, Work()
    saved: set[Tensor] = set()
    for owner, group in groupby(calls, lambda call: call.owner):
        own, inside, most = list(group), 0.0, 0.0
        is_redone = recomputes and owner.block is not None and own[-1].has_backward
        if is_redone:
            given = (t.storage for call in own for t in call.inputs.values())
            held += _new_bytes((t for t in given if t.maker not in own), saved)
        for call in own:
            footprint = call.footprint
            if call.has_backward:
                inside += footprint.saved + _new_bytes(_kept(call), saved)
            passing = footprint.scratch if call.has_backward else _forward_scratch(call)
            most = max(most, held + inside + crossing[call.number] + passing)
            work += _work(call) * (1 + BACKWARD * call.has_backward + is_redone)
        held += 0 if is_redone else inside
        params += sum(call.params for call in own)
        points.append((most, params))
    trained = sum(call.params for call in calls if call.is_trained)
    return Profile(points, held + _new_bytes(iter(results), saved), work, trained)


def _new_bytes(tensors: Iterator[Tensor], known: set[Tensor]) -> int:
    new = set(tensors) - known
    known |= new
    return sum(tensor.size for tensor in new)


def _forward_scratch(call: Call) -> float:
    """Without a backward pass, what would be saved is soon freed."""
    return max(call.footprint.saved, call.footprint.scratch)


def _kept(call: Call) -> Iterator[Tensor]:
    footprint = call.footprint
    for tensor in (call.inputs[port] for port in footprint.keeps if port in call.inputs):
        is_part = tensor.count < tensor.storage.count
        if footprint.cast and (footprint.cast != tensor.itemsize or is_part):
            yield Tensor(tensor.count, footprint.cast)
        elif not _is_recomputed(tensor, call):
            yield tensor.storage
    if footprint.keeps_output:
        yield call.outputs[0]


def _is_recomputed(tensor: Tensor, reader: Call) -> bool:
    """The compiler does not save what follows pointwise from tensors that it saves anyway."""
    maker = tensor.storage.maker
    if not maker or not reader.fuses_with(maker):
        return False
    return set(maker.footprint.keeps) >= maker.inputs.keys()


def _is_written(tensor: Tensor) -> bool:
    """Whether it ever lies in memory, and not only in a fused kernel's registers."""
    maker = tensor.maker
    return not tensor.base and not (
        maker and tensor.readers and all(map(maker.fuses_with, tensor.readers))
    )


def _crossing(calls: list[Call], results: list[Tensor]) -> list[int]:
    """At each call, the bytes of the tensors that have been made and are still to be read."""
    changes, last = [0] * (len(calls) + 1), {tensor.storage for tensor in results}
    for call in calls:
        for tensor in filter(_is_written, call.outputs):
            end = calls[-1] if tensor in last else (tensor.readers or [call])[-1]
            changes[call.number] += tensor.size
            changes[end.number + 1] -= tensor.size
    return list(accumulate(changes))


def _work(call: Call) -> Work:
    """Of the forward pass. A product with weights is bound by its arithmetic alone."""
    cost, footprint = call.node.cost, call.footprint
    if footprint.is_view:
        return Work()
    traffic = 2 * (footprint.saved + footprint.scratch * (not call.is_compiled))
    written = sum(tensor.size for tensor in filter(_is_written, call.outputs))
    if not cost.macs:
        read = (t for t in call.inputs.values() if not call.fuses_with(t.storage.maker))
        traffic += written + sum(tensor.size for tensor in read)
    is_fused = call.is_compiled and footprint.is_pointwise
    launches = bool(written) if is_fused else footprint.launches
    return Work(cost.macs_without_attention, cost.attention_macs, traffic, launches)
