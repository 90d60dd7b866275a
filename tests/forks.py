"""Real processes that need not import torch again: each is forked from one that has.

A fork has its own session, folder and environment, and exits as any interpreter does.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

from archspec.launch import _die_with_parent

_IMPORTED = ["torch._dynamo", "torch.distributed.fsdp", "sklearn.datasets", "archspec.cli"]
_IMPORTED += ["matplotlib.figure", "matplotlib.backends.backend_agg"]
_IMPORTED += ["archspec_runtime.training.setup"]


@cache
def _parent():
    """It ends with its input, and so with the tests."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    return subprocess.Popen([sys.executable, __file__], cwd="/", **pipes)


def _ask(**request):
    print(json.dumps(request), file=_parent().stdin)
    return json.loads(_parent().stdout.readline())


class Fork:
    """`python -m MODULE ARGUMENTS`, with what the tests use of Popen."""

    def __init__(self, module, *arguments, env=None):
        self.returncode, self.logs = None, tempfile.TemporaryDirectory()
        where = {"folder": str(Path.cwd()), "env": dict(env or os.environ), "logs": self.logs.name}
        self.pid = _ask(command=[module, *map(str, arguments)], **where)

    def poll(self):
        if self.returncode is None:
            self.returncode = _ask(poll=self.pid)
        return self.returncode

    def wait(self, timeout=900):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            time.sleep(0.01)
        return self.returncode

    def communicate(self, timeout=900):
        self.wait(timeout)
        return tuple(Path(self.logs.name, name).read_text() for name in "12")

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def halt(self):
        """Returns once all its threads have stopped."""
        self.send_signal(signal.SIGSTOP)
        if self.returncode is None:
            _ask(halted=self.pid)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def srun_environments(count=2):
    job = {"SLURM_STEP_NUM_TASKS": str(count)}
    job |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    places = ({"SLURM_PROCID": str(rank), "SLURM_LOCALID": str(rank)} for rank in range(count))
    return [os.environ | job | place for place in places]


class Forks(list):
    """Forks that do not outlive a `with`."""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self:
            process.kill()
            process.wait()
            process.logs.cleanup()

    def start(self, *command, env=None):
        self.append(Fork(*command, env=env))
        return self[-1]

    def srun(self, *command, count=2):
        """Ranks with no launcher above them to end the rest."""
        return [self.start(*command, env=env) for env in srun_environments(count)]


def _serve():
    """Returns only in a fork, with its request."""
    for request in map(json.loads, sys.stdin):
        if "poll" in request:
            pid, status = os.waitpid(request["poll"], os.WNOHANG)
            answer = os.waitstatus_to_exitcode(status) if pid else None
        elif "halted" in request:
            answer = os.waitid(os.P_PID, request["halted"], os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        else:
            for name in "12":
                Path(request["logs"], name).touch()
            if not (answer := os.fork()):
                return request
        print(json.dumps(answer), flush=True)
    os._exit(0)  # or Triton would report all that is frozen as leaks


if __name__ == "__main__":
    for name in _IMPORTED:
        importlib.import_module(name)
    gc.freeze()  # or each fork would copy every page to look through it
    request = _serve()
    os.setsid()
    _die_with_parent()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number in (1, 2):
        os.dup2(os.open(Path(request["logs"], str(number)), os.O_WRONLY), number)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv, sys.path = request["command"], [request["folder"], *sys.path]
    runpy.run_module(sys.argv[0], run_name="__main__")
