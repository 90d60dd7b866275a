"""Checks that every rank of a job runs, on CPUs for test_parallel.py and on GPUs for test_gpus.py.

`python -m on_ranks DEVICE CHECK`
"""

import copy
import sys
from pathlib import Path

import pytest
import torch
from forks import Forks
from small_runs import RECIPE, column, run
from support import MICRO, MICRO_FLAGS, example_inputs, flags, randomised
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import archspec
from archspec_runtime.analysis.bench import random_batch
from archspec_runtime.store.schedule import Schedule
from archspec_runtime.system.execution import Execution
from archspec_runtime.system.ranks import process_group
from archspec_runtime.training.objective import Objective
from archspec_runtime.training.optimizer import Optimizer
from archspec_runtime.training.parallel import distributed, full_tensor, placed_like
from archspec_runtime.training.trainer import Trainer


def passes(device, check):
    with Forks() as forks:
        _finish(forks.srun("on_ranks", device, check))


def _finish(ranks):
    errors = [rank.communicate(timeout=300)[1] for rank in ranks]
    assert not any(rank.returncode for rank in ranks), "\n".join(errors)


class Collectives(TorchDispatchMode):
    """The name of each, with the bytes of its first argument."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if any(kind.__name__ == "DTensor" for kind in types):
            return NotImplemented  # it comes back as what it does on shards
        name = function.__name__
        if "c10d" in function.namespace and not name.startswith(("wait", "_wrap")):
            first = args[0] if isinstance(args[0], list) else args[:1]
            self.seen.append((name.replace("_", ""), sum(tensor.nbytes for tensor in first)))
        return function(*args, **kwargs or {})

    def sizes(self, kind=""):
        return [size for name, size in self.seen if kind in name]


def trainer_of(spec, ranks, precision):
    torch.manual_seed(0)
    model, execution = randomised(archspec.build(spec)), Execution(ranks.device, precision, False)
    schedule = Schedule(spec.train, 10, 0)
    return Trainer(model, Objective(spec, ranks.device), schedule, execution, ranks)


def own_batch(spec, ranks):
    torch.manual_seed(ranks.rank)
    return random_batch(spec, ranks.device)


def fsdp_gathers_half_the_bytes_in_bf16(ranks):
    spec = archspec.load("jit_tiny", image_size=8, train={"parallel": "fsdp", "batch_size": 2})
    gathered, reduced = {}, {}
    for precision in ("fp32", "bf16"):
        trainer = trainer_of(spec, ranks, precision)
        with Collectives() as collectives:
            trainer.train_step(own_batch(spec, ranks))
        gathered[precision] = sum(collectives.sizes("allgather"))
        reduced[precision] = sum(collectives.sizes("reducescatter"))
    assert 0.5 < gathered["bf16"] / gathered["fp32"] < 0.52, gathered
    assert reduced["bf16"] == reduced["fp32"], reduced


def fsdp_takes_the_step_of_ddp_in_bf16(ranks):
    """A rounded gain, table or t would change the loss. Gradients are summed in another order."""
    Path(name := f"mean{ranks.rank}.yaml").write_text("extends: [pixelu_tiny, lib/mean_flow]")
    shared = archspec.load(name, **MICRO, edit={"attn": {"shared": True}})
    for base in (shared, archspec.load("ddpm_unet_tiny", image_size=8)):
        losses, gradients = [], []
        for parallel in ("ddp", "fsdp"):
            spec = archspec.load(base, train={"parallel": parallel, "batch_size": 4})
            trainer, batch = trainer_of(spec, ranks, "bf16"), own_batch(spec, ranks)
            with torch.no_grad(), trainer.evaluating():
                validated = trainer.objective(trainer.model, batch)
            losses.append((validated, trainer.train_step(batch)["loss"]))
            gradients.append(
                torch.cat([full_tensor(p.grad).flatten() for p in trainer.params.values()])
            )
        torch.testing.assert_close(*losses, rtol=1e-6, atol=0)
        assert torch.dist(*gradients) < 0.02 * gradients[0].norm(), spec.name


def muon_gathers_each_matrix_once_and_is_torchs(ranks):
    recipe = {"parallel": "fsdp", "optimizer": "muon", "weight_decay": 0.1}
    spec = archspec.load("pixelu_tiny", **MICRO, train=recipe)
    model = randomised(archspec.build(spec)).to(ranks.device)
    optimizer = Optimizer(distributed(model, spec, ranks), spec)
    matrices = optimizer.parts["muon"].param_groups[0]["params"]
    plain = [nn.Parameter(full_tensor(matrix).detach().clone()) for matrix in matrices]
    peer = torch.optim.Muon(plain, 0.01, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    torch.manual_seed(0)
    for _ in range(2):
        for matrix, twin in zip(matrices, plain, strict=True):
            twin.grad = torch.randn_like(twin)
            matrix.grad = placed_like(twin.grad, matrix)
        with Collectives() as collectives:
            optimizer.step(0.01)
        peer.step()
        assert len(collectives.seen) == len(matrices), (len(collectives.seen), len(matrices))
    torch.testing.assert_close(list(map(full_tensor, matrices)), plain, rtol=0, atol=1e-7)


def ddp_broadcasts_only_buffers_that_may_change(ranks):
    spec = archspec.load("pixelu_tiny", **MICRO, train={"parallel": "ddp", "batch_size": 2})
    plain = archspec.build(spec).to(ranks.device)
    inputs = [x.to(ranks.device) for x in example_inputs(spec)]
    assert list(plain.buffers())
    for has_norm in (False, True):
        model = copy.deepcopy(plain)
        if has_norm:
            model.norm = nn.BatchNorm1d(1, affine=False, device=ranks.device)
        caller = distributed(model, spec, ranks)
        if has_norm:
            model.norm.running_mean.fill_(7 + ranks.rank)
        with Collectives() as collectives:
            caller(*inputs)
        assert sum(collectives.sizes("broadcast")) == 16 * has_norm, collectives.seen
    assert model.norm.running_mean == 7


def ddp_leaves_a_compiled_block_whole(ranks):
    """The block is larger than a bucket of gradients."""
    graphs = []
    block = nn.Sequential(*(nn.Linear(1500, 1500) for _ in range(4))).to(ranks.device)
    block.forward = torch.compile(
        lambda x: block[3](block[2](block[1](block[0](x)))),
        backend=lambda graph, _: graphs.append(graph) or graph,
    )
    spec = archspec.load("pixelu_tiny", train={"parallel": "ddp"})
    distributed(block, spec, ranks)(torch.ones(1, 1500, device=ranks.device))
    assert len(graphs) == 1, len(graphs)


CHECKS = [
    fsdp_gathers_half_the_bytes_in_bf16,
    fsdp_takes_the_step_of_ddp_in_bf16,
    muon_gathers_each_matrix_once_and_is_torchs,
    ddp_broadcasts_only_buffers_that_may_change,
    ddp_leaves_a_compiled_block_whole,
]

# A plugin. One rank meets its fate in a method, where the others wait for it.
FAULT = """
import ctypes, os, signal, time
import torch
from archspec_runtime.sampling.sampler import Sampler
from archspec_runtime.system import ranks, watchdog
from archspec_runtime.training.trainer import Trainer

ranks.GRACE_SECONDS = watchdog.GRACE_SECONDS = 2
usual = {method}

def faulty(*arguments):
    if os.environ.get("RANK", os.environ.get("SLURM_PROCID")) == "{rank}":
        {fate}
    {wait}
    return usual(*arguments)

{method} = faulty
"""
# gloo notices a dead rank and NCCL does not, so on a CPU a sleep stands for a wait on the device.
WAITS = {"collective": "pass", "device": "time.sleep(600)"}
WAITS["launch"] = "ctypes.PyDLL(None).sleep(600)"  # which holds Python's lock
FATES = {
    "memory": ("raise torch.OutOfMemoryError", "ran out of memory"),
    "exception": ("raise KeyError('a fault')", "KeyError('a fault')"),
    "kill": ("os.kill(os.getpid(), signal.SIGKILL)", "is gone"),
}


def fault(fate, wait="collective", method="Trainer.train_step", rank=1):
    """The flag for that plugin."""
    text = FAULT.format(fate=FATES[fate][0], method=method, rank=rank, wait=WAITS[wait])
    Path("fault.py").write_text(text)
    return "--plugin=fault.py"


def training(device, **recipe):
    settings = *MICRO_FLAGS, *flags("train", RECIPE | recipe), "--set=sample.steps=1"
    return "archspec", "train", "pixelu_tiny", *settings, f"--device={device}", "--out=run"


def assert_trains_as_one_rank(device, parallel):
    recipe = {"precision": "fp32", "steps": 3, "batch_size": 7}
    with Forks() as forks:
        _finish(forks.srun(*training(device, parallel=parallel, **recipe)))
    run("one", **recipe)
    for name in ("loss", "grad_norm"):
        assert column("run", name) == pytest.approx(column("one", name), rel=2e-3)


def assert_job_ends(command, fate, count=2, teller=0):
    """Within a minute. Gives what the rank that reports it has written."""
    with Forks() as forks:
        ranks = forks.srun(*command, count=count)
        err = [rank.communicate(timeout=60)[1] for rank in ranks][teller]
    assert all(rank.returncode not in (0, 75) for rank in ranks), err
    assert FATES[fate][1] in err and "Traceback" not in err, err
    return err


if __name__ == "__main__":
    with process_group(sys.argv[1]) as own:
        globals()[sys.argv[2]](own)
