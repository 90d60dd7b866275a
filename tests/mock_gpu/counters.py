"""What the mock H100 has been asked to do."""

import ast
import ctypes
from collections import Counter

import torch
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from triton.runtime.jit import JITFunction

# cuDNN is not mocked, so convolutions and attention take other kernels.
torch.backends.cudnn.enabled = False
torch.backends.cuda.enable_cudnn_sdp(False)
_mock = ctypes.CDLL("libcuda.so.1")
_mock.mock_counts.restype = ctypes.c_char_p

traffic: Counter[str] = Counter()
"""Bytes of each Triton kernel's tensors: a bound on its traffic. No other kernel is in it."""


def _count_traffic(kind: type) -> None:
    run = kind.run

    def counted(self, *args, **kwargs):
        traffic[self.fn.__name__] += sum(
            x.nbytes for x in (*args, *kwargs.values()) if isinstance(x, torch.Tensor)
        )
        return run(self, *args, **kwargs)

    kind.run = counted


_count_traffic(CachingAutotuner)
_count_traffic(JITFunction)


def calls() -> Counter[str]:
    """Since the last call: `k:` a kernel, `gemm:` a product, `copy:` a transfer, `sync:` a wait.

    `graph:` is the launch of a CUDA graph, and all that it holds is counted too.
    """
    rows = (line.split("\t") for line in _mock.mock_counts().decode().splitlines())
    return Counter({name: int(count) for name, count in rows})


def _parse(kernel: JITFunction, parse=JITFunction.parse) -> ast.Module:
    """Inductor's own kernels lose their bodies, which never run and take half of a compilation."""
    tree = parse(kernel)
    if kernel.__name__.startswith("triton_"):
        tree.body[0].body = ast.parse("pass").body
    return tree


JITFunction.parse = _parse
