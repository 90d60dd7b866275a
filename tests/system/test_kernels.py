"""The Triton kernels without a GPU: in Triton's interpreter, and compiled for an H100."""

import os
import subprocess
import sys

import pytest
from support import ROOT

triton = pytest.importorskip("triton", reason="Triton exists for Linux only")

TYPES = {"keys": "*i32", "rows": "i32", "tokens": "i32", "scale": "fp32"}
TYPES |= dict.fromkeys(["logits", "log_sums", "d_q", "d_k", "d_v"], "*fp32")


@pytest.mark.slow
def test_in_the_interpreter():
    """Triton reads this setting once, when it is imported."""
    command = [sys.executable, "-m", "pytest", "-q", "tests/interpreted_kernels.py"]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("name", ["forward_kernel", "backward_kernel"])
@pytest.mark.parametrize(("dtype", "width", "count"), [("bf16", 16, 64), ("fp32", 20, 49)])
def test_compiled_for_an_h100(name, dtype, width, count, monkeypatch, tmp_path):
    from triton.backends.compiler import GPUTarget

    from archspec_runtime.system.kernels import sparse as kernels

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel, tile = getattr(kernels, name), kernels.tiling(width, count)
    types = TYPES | dict.fromkeys(tile, "constexpr")
    signature = {argument: types.get(argument, f"*{dtype}") for argument in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, tile)
    compiled = triton.compile(source, GPUTarget("cuda", 90, 32))
    assert ".target sm_90" in compiled.asm["ptx"] and compiled.asm["cubin"]


def test_float8_is_refused_without_cuda(cli):
    status, _, err = cli("train", "--set=train.precision=fp8", "--device=cpu")
    assert status == 1 and "`precision: fp8` needs a GPU with float8" in err


def test_they_are_refused_without_cuda(cli):
    status, _, err = cli("train", "--set=train.kernels=triton", "--device=cpu")
    assert status == 1 and "`kernels: triton` needs a CUDA device" in err
