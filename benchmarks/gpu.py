"""The ratios that `make gpu-check` prints: JiT-B/16's step, sampling and memory; sparse attention.

python -m benchmarks.gpu
"""

from benchmarks import jit, sparse

if __name__ == "__main__":
    sparse.run()
    jit.B16.run()
    jit.B16.weigh()
