"""What an op declares of its layer's memory, for the estimate. Bytes are for one image."""

from dataclasses import dataclass

FLOAT = 4  # bytes
INDEX = 8


@dataclass(frozen=True)
class Mode:
    """How a layer is run."""

    itemsize: int  # of a product's operands: 2 in bf16
    is_compiled: bool
    is_training: bool = True
    is_gpu: bool = True
    has_kernels: bool = False  # our own, in Triton
    is_dual: bool = False  # for a forward-mode derivative, which no fused attention has


@dataclass(frozen=True)
class Footprint:
    keeps: tuple[str, ...] = ()  # the inputs that the backward pass reads
    cast: int = 0  # the item size that it brings those to first, if any
    keeps_output: bool = False
    saved: float = 0  # further bytes that are held until the backward pass
    scratch: float = 0  # bytes that live only while it runs, forwards or backwards
    launches: int = 1  # of kernels, in a forward pass
    is_pointwise: bool = False  # the compiler fuses it with its neighbours, and may recompute it
    is_view: bool = False  # its outputs are parts of its first input
    promotes: bool = True  # its output has the widest of its inputs' types, and not the first's


VIEW = Footprint(launches=0, is_view=True)
