"""Real processes on gloo, real signals and real kills."""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from captions import shapes
from forks import Forks, free_port
from small_runs import RECIPE, column, photos, run, state
from support import MICRO, MICRO_FLAGS, flags, in_long_run, randomised

import archspec
from archspec.files import read_rows
from archspec.launch import rank_info
from archspec_runtime import save_model
from archspec_runtime.sampling.sampler import Sampler
from archspec_runtime.store.checkpoints import checkpoints

ARCHSPEC = [sys.executable, "-m", "archspec"]
EXACT = {"precision": "fp32", "batch_size": 7}  # which two ranks cannot share evenly
EXACT |= {"compile": False}  # which a run of 100,000 steps would otherwise wait for


def training(out, *flags, **recipe):
    settings = [f"--set=train.{name}={value}" for name, value in (RECIPE | EXACT | recipe).items()]
    common = *MICRO_FLAGS, "--set=sample.steps=1", "--device=cpu", f"--out={out}"
    return ["train", *common, *settings, *flags]


@pytest.fixture
def start():
    """Start a process, which does not outlive the test."""
    started = []

    def start(*command, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, start_new_session=True, **pipes, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def forks():
    """The same for commands, without the seconds that importing torch takes."""
    with Forks() as forks:
        yield forks


def finished(process, status=0):
    out, err = process.communicate(timeout=900)  # a cold compile on a busy machine takes minutes
    assert process.returncode == status, err
    return out, err


def wait_for(condition, process, pause=0.01):
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        time.sleep(pause)


def rows_in(folder):
    path = Path(folder, "metrics.jsonl")
    return path.read_text().count("\n") if path.exists() else 0


def assert_like_one_rank(folder, **recipe):
    run("one", **EXACT | recipe)
    for name in ("loss", "grad_norm"):
        assert column(folder, name) == pytest.approx(column("one", name), rel=1e-4)
    last = [read_rows(Path(name, "metrics.jsonl"))[-1]["val_loss"] for name in (folder, "one")]
    assert last[0] == pytest.approx(last[1], rel=1e-4)
    torch.testing.assert_close(state(folder), state("one"), rtol=0, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_a_run_moves_between_one_rank_and_two(start, parallel):
    """Four steps on one rank, four on two and four on one are twelve on one."""
    run(steps=4, **EXACT)
    command = training(
        "run", "--devices=2", steps=8, parallel=parallel, accumulation=2, val_every=3
    )
    out, err = finished(start(*ARCHSPEC, *command))
    assert out == "run\n" and err.count(f"{parallel} on 2 ranks") == 1
    run(**EXACT)
    assert_like_one_rank("run")


@pytest.mark.slow
@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_conditions_and_mean_flow_on_two_ranks(cli, start, write, encoder, parallel):
    """In some of these steps, one rank has no example with a span."""
    spec = write("extends: [pixelu_tiny, lib/text, lib/inpainting, lib/mean_flow]")
    named = spec, *(f"--set={name}={value}" for name, value in encoder.items())
    recipe = {"data": shapes(), "steps": 6, "batch_size": 3, "score_every": 6}
    scored = "--set=score.metrics=psnr", "--set=score.samples=10"
    finished(
        start(
            *ARCHSPEC, *training("two", *named, *scored, "--devices=2", parallel=parallel, **recipe)
        )
    )
    assert cli(*training("one", *named, *scored, **recipe))[0] == 0
    assert column("two") == pytest.approx(column("one"), rel=1e-3)
    [one], [two] = (read_rows(Path(folder, "scores.jsonl")) for folder in ("one", "two"))
    assert two["psnr"] == pytest.approx(one["psnr"], abs=0.1)


@pytest.mark.slow
def test_muon_on_sharded_weights(start):
    """It orthogonalises in bf16, where a sum in another order shows sooner."""
    run("one", optimizer="muon", **EXACT), run(optimizer="muon", steps=4, **EXACT)
    finished(start(*ARCHSPEC, *training("run", "--devices=2", optimizer="muon", parallel="fsdp")))
    assert column("run") == pytest.approx(column("one"), rel=1e-3)
    torch.testing.assert_close(state("run")["raw"], state("one")["raw"], rtol=0, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_two_nodes_under_torchrun(start, parallel):
    torchrun = sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"
    address = "--master-addr=127.0.0.1", f"--master-port={free_port()}"
    command = training("run", parallel=parallel, activation_checkpointing=True)
    for node in [
        start(*torchrun, *address, f"--node-rank={n}", "-m", "--", "archspec", *command)
        for n in (0, 1)
    ]:
        finished(node)
    assert_like_one_rank("run")


@pytest.mark.slow
def test_ranks_that_srun_starts_stop_together_when_one_is_signalled(forks):
    ranks = forks.srun("archspec", *training("run", steps=100_000))
    wait_for(lambda: rows_in("run") > 3, ranks[1])
    ranks[1].send_signal(signal.SIGUSR1)
    err, _ = (finished(rank, 75)[1] for rank in ranks)
    assert f"Saved step {rows_in('run')}." in err


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--devices=2"], ["--set=train.workers=1"]])
def test_sigterm_to_the_whole_group_saves_and_the_folder_is_held_until_then(start, flags):
    data = photos("photos", "ab")
    process = start(*ARCHSPEC, *training("run", *flags, steps=100_000, data=data))
    wait_for(lambda: checkpoints(Path("run")) or rows_in("run") > 3, process)
    with pytest.raises(archspec.InputError, match="another process is training"):
        run(steps=100_000, data=data, **EXACT)
    os.killpg(process.pid, signal.SIGTERM)
    assert "Saved step" in (err := finished(process, 75)[1]) and "Traceback" not in err
    assert checkpoints(Path("run"))[-1].stem == f"step-{rows_in('run'):08d}"


# A plugin. Each worker's read takes a tenth of a second, and none begins during a step, so even a
# slow step does not let them get ahead.
SLOW_DISK = """
    import threading
    import time

    from archspec_runtime.data.tree import Tree
    from archspec_runtime.training.trainer import Trainer

    read, train_step, is_between_steps = Tree.read, Trainer.train_step, threading.Event()
    is_between_steps.set()

    def slow_read(tree, name):
        if threading.current_thread() is not threading.main_thread():
            is_between_steps.wait()
            time.sleep(0.1)
        return read(tree, name)

    def advance_alone(trainer, batch):
        is_between_steps.clear()
        try:
            return train_step(trainer, batch)
        finally:
            is_between_steps.set()

    Tree.read, Trainer.train_step = slow_read, advance_alone
"""


def assert_no_process_is_left():
    """In this test's folder, whichever session or group it has moved to."""

    def left():
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (process / "cwd").readlink() == Path.cwd() and int(process.name) != os.getpid():
                    yield (process / "cmdline").read_text()

    deadline = time.monotonic() + 10
    while any(left()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert list(left()) == []


@pytest.mark.slow
@pytest.mark.parametrize("turns", [5, *in_long_run([20])])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP, signal.SIGKILL])
def test_signals_to_the_group_while_data_is_the_bottleneck(forks, write, number, turns):
    recipe = {"data": photos("photos", "ab"), "workers": 2, "steps": 100_000, "val_every": 0}
    plugin = f"--plugin={write(SLOW_DISK, 'slow_disk.py')}"
    rng, is_kill, firsts = random.Random(number), number == signal.SIGKILL, set()
    for turn in range(4 if is_kill else turns):
        command = training("run", plugin, *["--devices=2"] * (turn % 10 == 1), **recipe)
        process, rows = forks.start("archspec", *command), rows_in("run")
        firsts.add(1 if is_kill else rows + 1)  # a process's first step also warms up
        wait_for(lambda rows=rows: rows_in("run") > rows, process)
        time.sleep(rng.uniform(0, 0.4))
        process.kill() if is_kill else os.killpg(process.pid, number)
        err = finished(process, -9 if is_kill else 75)[1]
        assert_no_process_is_left()
        if not is_kill:
            assert f"Saved step {rows_in('run')}." in err and "Traceback" not in err
            assert checkpoints(Path("run"))[-1].stem == f"step-{rows_in('run'):08d}"
    later = [row for row in read_rows(Path("run/metrics.jsonl")) if row["step"] not in firsts]
    shares = [row["data_wait_seconds"] * row["images_per_second"] / 7 for row in later]
    assert np.median(shares) > 0.5, shares  # of each step


@pytest.mark.slow
def test_a_signal_to_the_group_while_the_first_step_compiles(start, tmp_path):
    cold = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cold")}
    process = start(*ARCHSPEC, *training("run", compile=True), env=cold)

    def is_compiling():
        command = "pgrep", "--session", str(process.pid), "cc1plus"
        return Path("run").exists() and subprocess.run(command, capture_output=True).stdout

    wait_for(is_compiling, process, pause=0.1)
    os.killpg(process.pid, signal.SIGTERM)
    assert "Traceback" not in finished(process, 75)[1]
    assert_no_process_is_left()


@pytest.mark.slow
def test_a_script_with_no_guard_runs_once_and_needs_no_other_process(start, write):
    recipe = {"data": photos("photos", "ab"), "steps": 100_000, "log_every": 1, "workers": 2}
    recipe |= {"compile": False}
    script = f"""
        import archspec_runtime
        print("ran")
        archspec_runtime.train("pixelu_tiny", "run", **{MICRO}, train={recipe})
    """
    process = start(sys.executable, write(script, "script.py"))
    wait_for(lambda: rows_in("run") > 3, process)
    assert not any(
        path.read_text() for path in Path(f"/proc/{process.pid}/task").glob("*/children")
    )
    assert "/dev/shm" not in Path(f"/proc/{process.pid}/maps").read_text()
    os.killpg(process.pid, signal.SIGUSR1)
    out, err = finished(process, 75)
    assert out == "ran\n" and "Saved step" in err and "Traceback" not in err


@pytest.mark.slow
def test_a_run_saves_when_its_terminal_closes():
    terminal, own = os.openpty()
    command = *ARCHSPEC, *training("run", steps=100_000)
    with subprocess.Popen(command, stdin=own, stdout=own, stderr=own) as process:
        wait_for(lambda: rows_in("run") > 3, process)
        os.close(terminal), os.close(own)
        process.send_signal(signal.SIGHUP)
    assert process.returncode == 75 and checkpoints(Path("run"))


def test_under_nohup_a_hang_up_changes_nothing(after_step, request):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, before))
    after_step(2, lambda _: signal.raise_signal(signal.SIGHUP))
    assert len(column(run())) == 12


@pytest.mark.slow
def test_a_score_that_fails_on_the_first_rank_stops_no_rank(start, scoring, write):
    text = "from archspec_runtime.scoring.scorer import Scorer\nScorer.__call__ = lambda *_: 1 / 0"
    options = "--devices=2", f"--plugin={write(text, 'failing.py')}", *flags("score", scoring)
    err = finished(start(*ARCHSPEC, *training("run", *options, score_every=5)))[1]
    assert err.count("Cannot score step") == 3 and rows_in("run") == 12


@pytest.mark.slow
def test_all_ranks_stop_at_a_loss_that_is_not_finite(start):
    command = training("run", "--devices=2", lr=1e30, checkpoint_every=1)
    err = finished(start(*ARCHSPEC, *command), 1)[1]
    assert err.count("stopped being finite") == 1 and "Traceback" not in err
    assert all(tensor.isfinite().all() for tensor in state("run")["raw"].values())


@pytest.mark.slow
def test_twenty_kills_change_no_bit(forks):
    recipe = {"steps": 100_000, "checkpoint_every": 3, "precision": "auto", "val_every": 50}
    dropout, rng = ("--set=dropout=0.2", "--set=dropped=1"), random.Random(0)

    def is_saving():
        return any(Path("run/checkpoints").glob(".*"))

    def is_halted_in_a_save():
        """A save may well end between seeing it and sending a signal."""
        if not is_saving():
            return False
        process.halt()
        if not (is_inside := is_saving()):
            process.send_signal(signal.SIGCONT)
        return is_inside

    for kill in range(20):
        rows = rows_in("run") + rng.randrange(1, 10)
        process = forks.start("archspec", *training("run", *dropout, **recipe))
        wait_for(lambda rows=rows: rows_in("run") >= rows, process)
        if kill % 2:
            wait_for(is_halted_in_a_save, process, pause=0.0005)
        else:
            time.sleep(rng.uniform(0, 0.05))
        process.kill()
        process.wait()
        assert is_saving() or not kill % 2
    recipe["steps"] = steps = rows_in("run") + 10  # however far this machine has got
    finished(forks.start("archspec", *training("run", *dropout, **recipe)))
    run("whole", params={"dropout": 0.2, "dropped": [1]}, **EXACT | recipe)
    assert not is_saving()
    torch.testing.assert_close(state("run"), state("whole"), rtol=0, atol=0)
    assert column("run", "step") == list(range(1, steps + 1)) and column("run") == column("whole")


@pytest.mark.slow
def test_sampling_resumes_and_does_not_depend_on_the_ranks(cli, start, monkeypatch):
    save_model(randomised(archspec.build("pixelu_tiny", **MICRO)), "m.safetensors")
    command = "sample", "m.safetensors", "--n=23", "--steps=2", "--set=sample.precision=fp32"
    cli(*command, "--out=one.npz")
    calls, draw = [], Sampler.__call__

    def fail_in_third_batch(*arguments):
        if len(calls) == 2:
            raise archspec.InputError("stopped")
        calls.append(1)
        return draw(*arguments)

    monkeypatch.setattr(Sampler, "__call__", fail_in_third_batch)
    assert cli(*command, "--out=two.npz", "--batch-size=4")[0] == 1 and not Path("two.npz").exists()
    err = finished(start(*ARCHSPEC, *command, "--out=two.npz", "--devices=2", "--device=cpu"))[1]
    assert "8 of the 23 images are already sampled" in err and not list(Path().glob(".shards*"))
    one, two = np.load("one.npz"), np.load("two.npz")
    assert np.array_equal(one["arr_1"], two["arr_1"])
    assert np.abs(one["arr_0"].astype(int) - two["arr_0"]).max() <= 1


@pytest.mark.parametrize("is_shell", [False, True])
def test_an_interactive_shell_is_no_rank_but_the_tasks_that_it_starts_are(monkeypatch, is_shell):
    for name in ("PROCID", "LOCALID", "STEP_NUM_TASKS", "PTY_PORT"):
        monkeypatch.setenv(f"SLURM_{name}", "0" if "ID" in name else "8")
    monkeypatch.setattr(os, "isatty", lambda _: is_shell)
    assert rank_info() == (None if is_shell else (0, 8, 0))
