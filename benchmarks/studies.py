"""A study of eight tiny rows: one run at a time on all cores, beside runs that share them.

python -m benchmarks.studies
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from archspec.launch import cores
from benchmarks.timing import report

STUDY = """\
base: jit_tiny
set:
  train: {steps: 100, warmup_steps: 10}
  sample: {steps: 4}
  score: {metrics: fd_dinov2, dinov2_grid: 2, samples: 100, reference_images: 200}
grid: {width: [48, 72], patch: [4, 8], train.lr: [1e-3, 4e-3]}
"""


def seconds(environment: dict[str, str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.yaml").write_text(STUDY)
        command = sys.executable, "-m", "archspec", "study", "run", "study.yaml", "--device=cpu"
        started = time.perf_counter()
        subprocess.run(
            command, cwd=folder, env=os.environ | environment, capture_output=True, check=True
        )
        return time.perf_counter() - started


if __name__ == "__main__":
    ways = {"one at a time": {"OMP_NUM_THREADS": str(cores())}, "archspec": {}}
    report("a study of eight tiny rows", {name: seconds(ways[name]) for name in ways}, "s", 1)
