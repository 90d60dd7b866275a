"""`archspec info` as a whole process, beside counting a hand-written model of the same cost.

python -m benchmarks.counting
"""

import subprocess
import sys
from functools import partial

from benchmarks.timing import interleaved, report

# JiT-H/16, which has PixelU-H's width and four blocks fewer.
_MODEL = """
import torch
from benchmarks.baseline import JiT
with torch.device("{device}"):
    model = JiT(256, 16, 1280, 16, 32, 256, 1000, 32, 10).requires_grad_(False)
    inputs = torch.zeros(1, 3, 256, 256), torch.zeros(1), torch.zeros(1).long()
"""
_TORCH = """
from torch.utils.flop_counter import FlopCounterMode
with FlopCounterMode(display=False) as counter:
    model(*inputs)
print(counter.get_total_flops())
"""
_FVCORE = """
torch.jit.script = lambda function: function  # which fvcore calls as it is imported
from fvcore.nn import FlopCountAnalysis
print(FlopCountAnalysis(model, inputs).total())
"""
_INFO = ["-m", "archspec", "info", "pixelu_h16"]
# A child's peak counts that of its parent, so a small process starts it.
_WEIGH = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], capture_output=True, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def python(*arguments: str) -> bytes:
    return subprocess.run([sys.executable, *arguments], capture_output=True, check=True).stdout


if __name__ == "__main__":
    peers = {
        "torch, on meta": ["-c", _MODEL.format(device="meta") + _TORCH],
        "fvcore": ["-c", _MODEL.format(device="cpu") + _FVCORE],
    }
    for name, peer in peers.items():
        sides = {name: peer, "archspec": _INFO}
        report("counting", interleaved({n: partial(python, *a) for n, a in sides.items()}, 3))
        peaks = {n: int(python("-c", _WEIGH, *arguments)) for n, arguments in sides.items()}
        report("its peak memory", peaks, "MiB", 2**-10)
    deeper = {
        f"{36 * n} blocks": partial(python, *_INFO, f"--set=depths={8 * n},{20 * n},{8 * n}")
        for n in (1, 10, 100)
    }
    report("archspec info, by depth", interleaved(deeper, 3))
