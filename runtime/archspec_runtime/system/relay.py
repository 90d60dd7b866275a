"""The small process beside each rank that passes on news of a failure, and kills a stuck rank.

A thread could do neither: a rank that waits to launch a kernel may hold Python's lock.
This file is run as a script, and imports only the standard library.
"""

import json
import os
import selectors
import signal
import socket
import sys
from contextlib import suppress


def relay(pid: int, seconds: float, own: socket.socket, peers: dict[socket.socket, str]) -> None:
    """Each connection brings one line, a failure or `null`. `peers` has what its loss means."""
    selector = selectors.DefaultSelector()
    for connection in (own, *peers):
        selector.register(connection, selectors.EVENT_READ)
    while True:
        source = selector.select()[0][0].fileobj
        assert isinstance(source, socket.socket)
        if not (line := _line_from(source) or peers.get(source)):
            return  # the rank was killed, which the others learn as this process ends
        if source is own or json.loads(line):
            break
        selector.unregister(source)
    for connection in {own, *peers} - {source}:
        with suppress(OSError):
            connection.sendall(line.strip().encode() + b"\n")
    own.settimeout(seconds)
    try:
        while own.recv(4096):
            pass
    except TimeoutError:
        with suppress(OSError):
            print(json.loads(line)[1], file=sys.stderr, flush=True)
        os.kill(pid, signal.SIGKILL)
    except ConnectionError:
        pass


def _line_from(connection: socket.socket) -> str:
    """Empty if the connection ends first."""
    with suppress(OSError), connection.makefile() as lines:
        if (line := lines.readline()).endswith("\n"):
            return line
    return ""


if __name__ == "__main__":
    with socket.socket(fileno=int(sys.argv[1])) as rank:
        parent, patience, losses = json.load(sys.stdin)
        relay(parent, patience, rank, {socket.socket(fileno=fd): lost for fd, lost in losses})
