"""What ranks send each other, and how one's failure ends them all."""

import ctypes
import socket
import struct
import sys
import time
from pathlib import Path

import pytest
from forks import Forks
from on_ranks import CHECKS, assert_job_ends, assert_trains_as_one_rank, fault, passes, training
from support import MICRO, MICRO_FLAGS, flags

import archspec
from archspec_runtime import save_model
from archspec_runtime.system import watchdog


@pytest.mark.slow
@pytest.mark.parametrize("check", CHECKS)
def test_on_two_cpus(check):
    passes("cpu", check.__name__)


@pytest.mark.slow
def test_two_cpus_train_as_one():
    assert_trains_as_one_rank("cpu", "fsdp")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fate", "rank", "count", "wait"),
    [("memory", 1, 2, "collective"), ("exception", 2, 3, "launch"), ("kill", 0, 2, "device")],
)
def test_a_failure_in_a_step_ends_every_rank(fate, rank, count, wait):
    command = *training("cpu"), fault(fate, wait, rank=rank)
    assert f"rank {rank}, " in assert_job_ends(command, fate, count, teller=int(rank == 0))


@pytest.mark.slow
def test_a_failure_does_not_wait_for_the_samples_of_the_others():
    save_model(archspec.build("pixelu_tiny", **MICRO), "m.safetensors")
    command = "archspec", "sample", "m.safetensors", "--out=x.npz", "--device=cpu"
    assert_job_ends([*command, fault("exception", "device", "Sampler.__call__")], "exception")


@pytest.mark.slow
def test_a_study_records_the_rank_that_ran_out_of_memory(cli, write, scoring):
    study = write("base: pixelu_tiny\ngrid: {sample.cfg: [1, 2]}")
    small = *MICRO_FLAGS, *flags("score", scoring), "--set=train.steps=2", "--device=cpu"
    command = "study", "run", study, *small, fault("memory")
    script = cli(*command, "--slurm", "--dry-run")[1]
    key = script.partition("tasks=(")[2].partition(")")[0]
    assert_job_ends(["archspec", *command, f"--task={key}"], "memory")
    errors = [p.read_text() for p in Path("runs/studies").rglob("*.json")]
    assert ["ran out of memory" in text for text in errors] == [True]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it needs a socket filter")
def test_a_node_that_falls_silent_is_noticed(monkeypatch):
    monkeypatch.setattr(watchdog, "_PROBES", dict.fromkeys(watchdog._PROBES, 1))
    monkeypatch.setattr(watchdog, "exit_now", lambda *_: None)
    with socket.create_server(("127.0.0.1", 0)) as server:
        near, far = socket.create_connection(server.getsockname()), server.accept()[0]
    drop_all, so_attach_filter = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0)), 26
    program = struct.pack("HP", 1, ctypes.addressof(drop_all))
    with far:
        far.setsockopt(socket.SOL_SOCKET, so_attach_filter, program)
        dog, deadline = watchdog.Watchdog(0, {1: near}, True), time.monotonic() + 20
        while not dog.failure and time.monotonic() < deadline:
            time.sleep(0.05)
        dog.leave()
    assert "rank 1, at 127.0.0.1, is gone" in dog.failure.message


ONE_GPU_EACH = """
import torch
from archspec_runtime.system.ranks import process_group
from archspec_runtime.training.parallel import distributed
import archspec

torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 1
torch.cuda.set_device = lambda index: None
join = torch.distributed.init_process_group
torch.distributed.init_process_group = lambda _, **place: join("gloo", **place)
with process_group("cuda") as ranks:
    print(ranks.all_gather(str(ranks.device)))
    distributed(torch.nn.Linear(1, 1), archspec.load("pixelu_tiny"), ranks)
"""


@pytest.mark.slow
def test_training_names_the_flag_that_hides_gpus_and_sampling_needs_no_other(write):
    write(ONE_GPU_EACH, "one_gpu_each.py")
    with Forks() as forks:
        (out, err), _ = (rank.communicate(60) for rank in forks.srun("one_gpu_each"))
    assert out == "['cuda:0', 'cuda:0']\n" and "in place of --gpus-per-task" in err, err
