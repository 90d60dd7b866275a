"""The CUDA path without a GPU. The mock must be loaded before torch, so each has a process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, TINY, in_long_run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="torch has CUDA on Linux only")
USUAL = ["pixsgr_tiny", "pmf_tiny"]  # and JiT, for its counts


def on_the_mock(*arguments):
    command = ROOT / "tests/mock_gpu/run", sys.executable, "-m", "pytest", "-q", *arguments
    environment = os.environ | {
        "COLUMNS": "400",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_eager():
    done = on_the_mock("tests/on_mock_gpu.py", "-k", "not compiled")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", [*USUAL, *in_long_run(sorted({*TINY} - {*USUAL}))])
def test_compiled(name):
    done = on_the_mock("tests/on_mock_gpu.py", "-k", f"[{name}-compiled]")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_counts_and_float8():
    done = on_the_mock("tests/on_mock_gpu.py", "-k", "when_compiled")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_the_tests_for_a_real_gpu_fail_only_for_want_of_values():
    """The mock reads back zeros, so their comparisons cannot hold. All else in them must run."""
    done = on_the_mock(
        "-m", "gpu", "-k", "not compiled", "tests/system/test_gpu.py", "--tb=line", "-vv"
    )
    summary = done.stdout.partition("short test summary info")[2].splitlines()[1:-1]
    assert " passed" in done.stdout.splitlines()[-1], done.stdout + done.stderr
    assert [
        line
        for line in summary
        if line.startswith(("ERROR", "FAILED")) and " - assert" not in line.lower()
    ] == []
