"""A spec against a peer: a training step, guided sampling, and the peak memory of training."""

import gc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

import archspec
from archspec import Spec
from archspec_runtime.analysis.bench import for_long_run, random_batch, ready_trainer
from archspec_runtime.diffusion.batch import Batch
from archspec_runtime.diffusion.conditions import LABEL
from archspec_runtime.sampling.sampler import Sampler
from archspec_runtime.system.devices import pick_device
from archspec_runtime.system.execution import Execution
from benchmarks.timing import interleaved, report

SOLVER_STEPS = 5  # one evaluation in 9 falls outside the guided interval, as 11 do in 99


class Peer(Protocol):
    def __init__(self, spec: Spec, execution: Execution) -> None: ...
    def step(self, batch: Batch) -> object: ...
    def sample(self, labels: Tensor, noise: Tensor) -> object: ...


class Ours:
    """With the choices that a long run makes by default."""

    def __init__(self, spec: Spec, execution: Execution) -> None:
        self.spec, self.execution = spec, execution
        self.step = ready_trainer(spec, execution).train_step
        self.samplers: dict[int, Sampler] = {}

    def sample(self, labels: Tensor, noise: Tensor) -> object:
        if (count := len(labels)) not in self.samplers:
            recipe = self.spec.sample.model_copy(update={"compile": self.execution.compiled})
            model = archspec.build(self.spec)
            self.samplers[count] = Sampler(model, recipe, self.execution.device, count)
        return self.samplers[count]({LABEL: labels}, noise)


@dataclass(frozen=True)
class Contest:
    name: str
    peer: type[Peer]
    spec: str
    batch_size: int
    rounds: int
    params: dict[str, Any] = field(default_factory=dict)

    def run(self, sampled: int = 2) -> None:
        """Sampling is timed at the first `sampled` of two batch sizes: the full one, and 1."""
        spec, execution = self.setting()
        print(f"{self.name}: {execution}, {torch.get_num_threads()} threads", flush=True)
        batch = random_batch(spec, execution.device)
        sides = {"peer": self.peer(spec, execution), "archspec": Ours(spec, execution)}
        steps = {name: partial(side.step, batch) for name, side in sides.items()}
        report(f"{self.name}, training, batch {len(batch)}", interleaved(steps, 3 * self.rounds))
        for count in (len(batch), 1)[:sampled]:
            inputs = batch.y[:count] % spec.classes, batch.noise[:count]
            tasks = {name: partial(side.sample, *inputs) for name, side in sides.items()}
            work = f"{self.name}, Heun-{SOLVER_STEPS} with CFG, batch {count}"
            report(work, interleaved(tasks, self.rounds))

    def weigh(self) -> None:
        """Each side in a new process. Run it second, so that neither counts a cold compiler."""
        gc.collect()
        torch.cuda.empty_cache()  # or a GPU would still hold what `run` used
        peaks = {}
        for name, side in {"peer": self.peer, "archspec": Ours}.items():
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                peaks[name] = process.submit(self._peak_bytes, side).result()
        report(f"{self.name}, peak memory of training", peaks, "MiB", 2**-20)

    def _peak_bytes(self, side: Callable[[Spec, Execution], Any]) -> int:
        spec, execution = self.setting()
        step, batch = side(spec, execution).step, random_batch(spec, execution.device)
        for _ in range(4):
            step(batch)
        if execution.device.type == "cuda":
            return torch.cuda.max_memory_allocated()
        status = Path("/proc/self/status").read_text()  # getrusage would count the parent's peak
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])

    def setting(self) -> tuple[Spec, Execution]:
        train = {"batch_size": self.batch_size, "ema": [0.9999, 0.9996]}
        sample = {"solver": "heun", "steps": SOLVER_STEPS, "cfg": 2.9}
        spec = archspec.load(self.spec, **self.params, train=train, sample=sample)
        torch._dynamo.reset()
        return spec, for_long_run(spec, pick_device())


def named(contests: list[Contest], names: list[str]) -> list[Contest]:
    return [contest for contest in contests if contest.name in names or not names]
