"""CUDA graphs: a task's kernels are recorded once, and the host then starts them with one call."""

import gc
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_map_only


class CudaGraphs:
    """Runs a task whose kernels follow from its arguments' shapes, and from nothing else.

    Any other tensor that the task reads or writes must stay where it is in memory.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self.pool = device, torch.cuda.graph_pool_handle()
        self.seen: set[Hashable] = set()
        self.recorded: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor], Any]] = {}

    def run[T](self, task: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """The first call runs as usual, since compiling and tuning cannot be recorded."""
        leaves, layout = tree_flatten((args, kwargs))
        key = tuple((x.shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves)
        with torch.cuda.device(self.device):
            if key not in self.seen:
                self.seen.add(key)
                return self._warm_up(lambda: task(*args, **kwargs))
            if key not in self.recorded:
                places = tree_map_only(Tensor, Tensor.clone, leaves)
                args, kwargs = layout.unflatten(places)
                graph, results = self._record(lambda: task(*args, **kwargs))
                self.recorded[key] = graph, _tensors(places), results
            graph, places, results = self.recorded[key]
            torch._foreach_copy_(places, _tensors(leaves))
            graph.replay()
        return tree_map_only(Tensor, Tensor.clone, results)  # the next replay writes over them

    def _warm_up[T](self, task: Callable[[], T]) -> T:
        main, side = torch.cuda.current_stream(), _stream(torch.cuda.current_device())
        side.wait_stream(main)
        with torch.cuda.stream(side):
            results = task()
        main.wait_stream(side)
        return results

    def _record[T](self, task: Callable[[], T]) -> tuple[torch.cuda.CUDAGraph, T]:
        graph, side = torch.cuda.CUDAGraph(), _stream(torch.cuda.current_device())
        was_collecting = gc.isenabled()
        gc.disable()  # freeing another recording would spoil this one
        try:  # other threads go on using the device, such as those that pin a batch
            with torch.cuda.graph(graph, self.pool, side, capture_error_mode="thread_local"):
                return graph, task()
        finally:
            if was_collecting:
                gc.enable()


class CudaGraphed(nn.Module):
    """A model for inference, with a recording for each size of batch and each set of outputs."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        super().__init__()
        self.model, self.cuda_graphs = model, CudaGraphs(device)

    def forward(self, *inputs: Tensor, **options: Any) -> Any:
        return self.cuda_graphs.run(self.model, *inputs, **options)


def _tensors(leaves: list[Any]) -> list[Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


@cache  # cuBLAS keeps a workspace for each stream that it has seen
def _stream(index: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(index)
