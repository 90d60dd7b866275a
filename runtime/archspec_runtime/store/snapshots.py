"""A run's snapshots for post-hoc EMA, and the weights of any width from them.

A snapshot is a model file with one set for each tracked width. Each checkpoint and snapshot lists
the checksums of the snapshots before it, so none of another run is ever mixed in.
"""

from contextlib import suppress
from pathlib import Path

from archspec import InputError
from archspec_runtime.store.ema import EMA_SET, WIDTH, post_hoc_coefficients, width_name
from archspec_runtime.store.weights_file import Damaged, Header, Weights, WeightsFile
from archspec_runtime.system.progress import say

_PREFIX = f"{EMA_SET}{WIDTH}"
_NEGLIGIBLE = 1e-9  # as a snapshot's share
_ROUGH = 0.2  # as a profile's relative error


def snapshot_path(run: Path, step: int) -> Path:
    return run / "snapshots" / f"step-{step:08d}.safetensors"


def write_snapshot(run: Path, state: dict[str, Weights], header: Header) -> None:
    sets = {name: weights for name, weights in state.items() if name.startswith(_PREFIX)}
    own = header.model_copy(update={"progress": {}})
    WeightsFile.write(snapshot_path(run, header.step or 0), sets, own)


def snapshots_before(run: Path, step: int, every: int) -> dict[int, list[int]]:
    """The checksums of each, by its step."""
    found = {}
    for earlier in range(every, step, every) if every else ():
        with suppress(Damaged, FileNotFoundError):
            found[earlier] = _checksums(WeightsFile.open(snapshot_path(run, earlier)))
    return found


def tracked_widths(file: WeightsFile) -> list[float]:
    return [float(n.removeprefix(_PREFIX)) for n in file.header.sets if n.startswith(_PREFIX)]


def reconstructed(file: WeightsFile, width: float) -> Weights:
    """The EMA of this width at the file's step. Buffers are the file's own."""
    widths = tracked_widths(file)
    sources = [(each, w) for each in (*_earlier(file), file) for w in widths]
    shares, error = post_hoc_coefficients(
        [(each.step, w) for each, w in sources], (file.step, width)
    )
    if error > _ROUGH:
        count = len(sources) // len(widths)
        say(f"The EMA of width {width} has an error of {error:.0%} from {count} snapshot(s).")
    own = file.read(f"{EMA_SET}{width_name(widths[0])}")
    sums = {k: x.double().zero_() for k, x in own.items() if k not in file.header.buffers}
    for (each, tracked), share in zip(sources, shares.tolist(), strict=True):
        if abs(share) > _NEGLIGIBLE:
            weights = each.read(f"{EMA_SET}{width_name(tracked)}")
            for key, total in sums.items():
                total.add_(weights[key], alpha=share)
    return own | {key: total.to(own[key].dtype) for key, total in sums.items()}


def _earlier(file: WeightsFile) -> list[WeightsFile]:
    """Some may have been deleted to free the disk."""
    listed, found = file.header.snapshots, []
    run = next((p for p in file.path.resolve().parents[:2] if (p / "snapshots").is_dir()), None)
    if listed and not run:
        message = f"{file.path} is no longer beside its run's snapshots"
        raise InputError(f"{message}\n  hint: choose a tracked width, or put it back into its run")
    for step, checksums in listed.items():
        if run and (path := snapshot_path(run, step)).exists():
            found.append(WeightsFile.open(path))
            if _checksums(found[-1]) != checksums:
                raise InputError(f"{path} is not from the run that wrote {file.path}")
    if missing := len(listed) - len(found):
        say(f"{missing} of the {len(listed)} earlier snapshots are gone. The others are used.")
    return found


def _checksums(file: WeightsFile) -> list[int]:
    return list(file.header.checksums.values())
