"""Ending every rank once one has failed, also those that wait on a device and would never notice.

Each rank has a connection to the first, which carries one line each way: how it ended. The kernel
closes a killed rank's connection and probes a silent node, so a slow rank never passes for dead.
"""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from archspec.signals import STOP_SIGNALS, STOPPED
from archspec_runtime.system import relay

GRACE_SECONDS = 10.0  # for a rank to end by itself once another has failed
_PROBES = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}  # 30 s of silence


class Failure(NamedTuple):
    rank: int
    message: str
    status: int = 1


class Watchdog:
    def __init__(self, rank: int, peers: dict[int, socket.socket], is_first_on_node: bool) -> None:
        self.rank, self.is_first_on_node = rank, is_first_on_node
        self.failure: Failure | None = None  # the first that this rank has heard of
        self._has_failed, self._has_left = threading.Event(), threading.Event()
        self._lock = threading.Lock()
        self._connection, self._relay = _start_relay(peers)
        threading.Thread(target=self._listen, daemon=True).start()

    def report(self, failure: Failure) -> None:
        """Pass it on, and end this process unless it leaves the job in time."""
        with self._lock:
            if self.failure or self._has_left.is_set():
                return
            self.failure = failure
            self._send(failure)
        self._has_failed.set()
        threading.Thread(target=self._end, args=[failure], daemon=True).start()

    def cause(self, error: BaseException) -> Failure | None:
        """Another rank's failure, if `error` follows from it. The news may be just behind."""
        if isinstance(error, RuntimeError) and self._has_failed.wait(1):
            return self.failure
        return None

    def should_print(self, failure: Failure) -> bool:
        """Whether this rank prints it. One on each node does, since each may have its own log."""
        is_next = (failure.rank, self.rank) == (0, 1)
        return failure.status != STOPPED and (self.is_first_on_node or is_next)

    def leave(self) -> None:
        with self._lock:
            self._has_left.set()
            if not self.failure:
                self._send(None)
        with self._connection, suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        self._relay.wait()

    def _send(self, failure: Failure | None) -> None:
        with suppress(OSError):
            self._connection.sendall(json.dumps(failure).encode() + b"\n")

    def _listen(self) -> None:
        with suppress(OSError, ValueError), self._connection.makefile() as lines:
            self.report(Failure(*json.loads(lines.readline())))

    def _end(self, failure: Failure) -> None:
        if not self._has_left.wait(GRACE_SECONDS):
            exit_now(failure.status, failure.message if self.should_print(failure) else "")


def _start_relay(peers: dict[int, socket.socket]) -> tuple[socket.socket, subprocess.Popen[bytes]]:
    """It takes the connections over. Gives the one to it."""
    losses = {}
    for rank, connection in peers.items():
        connection.settimeout(None)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in _PROBES.keys() & vars(socket):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _PROBES[name])
        who = f"rank {rank}, at {connection.getpeername()[0].removeprefix('::ffff:')},"
        lost = Failure(rank, f"{who} is gone: it was killed, or its node is out of reach")
        losses[connection.fileno()] = json.dumps(lost)
    near, far = socket.socketpair()
    command = sys.executable, "-I", "-S", relay.__file__, str(far.fileno())
    # It inherits this mask. A signal to the whole job asks for a save, which it must outlast.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[far.fileno(), *losses])
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    assert process.stdin
    with process.stdin:
        process.stdin.write(
            json.dumps([os.getpid(), 2 * GRACE_SECONDS, [*losses.items()]]).encode()
        )
    for connection in (far, *peers.values()):
        connection.close()
    return near, process


def connect_peers(rank: int, size: int, of_first: Callable[[Any], Any]) -> dict[int, socket.socket]:
    """The first rank's connections to all, or another's to it. `of_first` broadcasts a value."""
    if rank > 0:
        host, port, token = of_first(None)
        connection = socket.create_connection((host, port))
        connection.sendall(token + rank.to_bytes(4))
        return {0: connection}
    host, token = os.environ.get("MASTER_ADDR", socket.gethostname()), secrets.token_bytes(16)
    is_dual = host != "127.0.0.1" and socket.has_dualstack_ipv6()
    address = host if host == "127.0.0.1" else "", 0
    family, peers = socket.AF_INET6 if is_dual else socket.AF_INET, dict[int, socket.socket]()
    with socket.create_server(address, family=family, backlog=size, dualstack_ipv6=is_dual) as door:
        of_first((host, door.getsockname()[1], token))
        while len(peers) < size - 1:
            connection = door.accept()[0]
            connection.settimeout(GRACE_SECONDS)
            with suppress(OSError):
                if (greeting := connection.recv(len(token) + 4, socket.MSG_WAITALL))[:-4] == token:
                    peers[int.from_bytes(greeting[-4:])] = connection
                    continue
            connection.close()
    return peers


def exit_now(status: int, message: str = "") -> NoReturn:
    """With no destructor run: those of NCCL and gloo wait for collectives that will never end."""
    with suppress(OSError, ValueError):
        print(message, end="\n" if message else "", file=sys.stderr, flush=True)
        sys.stdout.flush()
    os._exit(status)
