"""`record.json`: for each start of a run, its versions, hardware, kernels and inputs."""

import json
from pathlib import Path
from typing import Any

from archspec.files import set_aside, write_text
from archspec_runtime.system.progress import say

Start = dict[str, Any]


def last_start(run: Path) -> Start:
    """Empty if there is none that can be read."""
    return (_starts(run / "record.json") or [{}])[-1]


def first_start(run: Path) -> Start:
    return (_starts(run / "record.json") or [{}])[0]


def add_start(run: Path, start: Start) -> None:
    path = run / "record.json"
    if not (starts := _starts(path)) and path.exists():
        say(f"{path} is damaged, and is begun anew. What is left of it is {set_aside(path)}.")
    write_text(path, json.dumps([*starts, start], indent=2) + "\n")


def amend_start(run: Path, more: Start) -> None:
    *earlier, last = _starts(run / "record.json") or [{}]
    write_text(run / "record.json", json.dumps([*earlier, last | more], indent=2) + "\n")


def _starts(path: Path) -> list[Start]:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError, ValueError:
        return []
