"""How many of a study's runs share this machine, and what each of them gets."""

import os
from collections.abc import Collection
from contextlib import suppress

import torch

from archspec import InputError, Spec
from archspec.estimate.devices import GIB, Device, this_cpu
from archspec.estimate.report import estimate
from archspec.graph.footprint import FLOAT
from archspec.launch import cores
from archspec_runtime.system.devices import device_profile, pick_device

_PROCESS_BYTES = 2.5 * GIB  # for the libraries, and for the networks and batches of a score
_CHECKPOINT_SETS = 6  # the copy in main memory: weights, moments and EMAs


def worker_environments(
    specs: Collection[Spec], device_name: str, devices: int
) -> list[dict[str, str]]:
    """The environment of each run that may go on at one time, for runs of these specs.

    The number of threads changes how sums are rounded. So it follows from all runs of a round,
    whichever are done and however many are let run at once.
    """
    device, places = pick_device(device_name), [dict[str, str]()]
    stated = os.environ.get("OMP_NUM_THREADS", "")
    threads = int(stated) if stated.isdecimal() and int(stated) else 1
    if device.type == "cuda" and device.index is None:
        count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
        names = visible.split(",")[:count] if visible else list(map(str, range(count)))
        groups = (names[at : at + devices] for at in range(0, len(names) - devices + 1, devices))
        places = [{"CUDA_VISIBLE_DEVICES": ",".join(group)} for group in groups] or places
    fitting = min(_fitting(spec, device_profile(device), devices) for spec in specs)
    copy = _CHECKPOINT_SETS * FLOAT * max(spec.graph.cost.params for spec in specs)
    by_host = this_cpu().memory * GIB // (devices * _PROCESS_BYTES + copy)
    count = min(len(specs), len(places) * fitting, cores() // (devices * threads), int(by_host))
    count = 1 if device.type == "mps" else max(1, count)
    own = {} if stated else {"OMP_NUM_THREADS": str(max(1, cores() // (devices * count)))}
    return [places[index % len(places)] | own for index in range(count)]


def _fitting(spec: Spec, device: Device, devices: int) -> int:
    """How many such runs fit one device. A run that keeps a GPU busy has it to itself."""
    with suppress(InputError):  # which its run will report
        found = estimate(spec, device, devices)
        needed = found["train_bytes"] + found["sample_bytes"] + _PROCESS_BYTES
        if not device.is_gpu:
            return int(device.usable_bytes // (devices * needed))
        if found["waits_for_host"]:
            return max(1, int(device.usable_bytes // needed))
    return 1
