"""What the names of folders and archives say: the split, and the class.

A folder is the tuple of its names from the root. An archive stands in it like a folder.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from archspec import InputError
from archspec_runtime.data.dataset import Split

Folder = tuple[str, ...]

ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
TRAINING = ("train", "training", "trainval")
HELD_OUT = ("val", "validation", "valid", "test", "testing", "t10k", "dev", "eval")  # best first
_SHARD_WORDS = {"shard", "shards", "part", "chunk", "batch"}
_FILLERS = {"set", "data", "images", "seg", "a", "b"}  # which leave `train` a split's name


def split_word(name: str) -> str | None:
    """`train` for `seg_train`, `train2017`, `trainA` and `train-0.tar`."""
    return next((word for word in (*TRAINING, *HELD_OUT) if word in _words(name)), None)


def held_out_word(words: Collection[str | None]) -> str | None:
    return next((word for word in HELD_OUT if word in words), None)


def files_by_split(names: Collection[str]) -> dict[Split, list[str]]:
    """Those that are named for each split. If none is named for training, the unnamed ones."""
    words = {name: split_word(name) for name in names}
    training = [name for name in names if words[name] in TRAINING]
    training = _plainest([n for n in training if not held_out_word(_words(n))] or training)
    training = training or [name for name in names if not words[name]]
    if not training or not (word := held_out_word(words.values())):
        return {"train": training or list(names)}
    return {"train": training, "val": _plainest([name for name in names if words[name] == word])}


def _plainest(names: list[str]) -> list[str]:
    """Beside `train` itself, `train_backup` is something else."""
    return [name for name in names if len(_words(stem(name))) == 1] or names


def folders_by_split(counts: Mapping[Folder, int]) -> dict[Split, dict[Folder, Folder]]:
    """Each split's folders, with what is left of each to tell the class. `counts` are of images."""
    depth = next((d for d in range(max(map(len, counts))) if _names_splits(counts, d)), None)
    if depth is None:
        return {"train": {folder: folder for folder in counts}}
    deep = [folder for folder in counts if len(folder) > depth]
    above = 0 if len({folder[:depth] for folder in deep}) > 1 else depth  # as in cat/train
    splits: dict[Split, dict[Folder, Folder]] = {}
    for split, names in files_by_split({folder[depth] for folder in deep}).items():
        own = [folder for folder in deep if folder[depth] in names]
        splits[split] = {f: f[above:depth] + _below_split(f[depth:], len(names) > 1) for f in own}
    return splits


def _names_splits(counts: Mapping[Folder, int], depth: int) -> bool:
    """`train` may be the vehicle, and ImageNet has both a `bullet_train` and a `test_tube`."""
    deep = [folder for folder in counts if len(folder) > depth]
    words = {name: split_word(name) for name in {folder[depth] for folder in deep}}
    training = {name for name, word in words.items() if word in TRAINING}
    held_out = {name for name, word in words.items() if word in HELD_OUT}
    rest = words.keys() - training - held_out
    if depth and 2 * sum(counts[f] for f in deep if f[depth] not in rest) < sum(counts.values()):
        return False
    if len(words) == 1 and _has_both(f[depth + 1] for f in deep if len(f) > depth + 1):
        return False  # it only wraps them
    if all(map(is_archive, words)) and not training:
        return bool(held_out) and len(set(map(_pattern, rest))) == 1
    if not training:  # a folder `val` beside the classes, with those classes in it
        inside = {f[depth + 1] for f in deep if f[depth] in held_out and len(f) > depth + 1}
        return bool(inside) and inside <= rest
    exact = {name.lower() for name in words} & {*TRAINING}
    others = {*_words(stem(name)) for name in training} - {*TRAINING}
    is_plain = others <= _FILLERS or others & {*_words(stem(name)) for name in held_out}
    if held_out and (exact or is_plain) and len(rest) <= 2:
        return True
    flat = {folder[depth] for folder in deep if len(folder) == depth + 1}
    return bool(exact) and not (training <= flat and rest & flat)


def _has_both(names: Iterable[str]) -> bool:
    plain = {name.lower() for name in names}
    return len(plain) <= 3 and bool(plain & {*TRAINING}) and bool(plain & {*HELD_OUT})


def _below_split(folder: Folder, is_one_of_several: bool) -> Folder:
    name, *rest = folder
    if is_archive(name) or not (word := split_word(name)):
        return folder
    kind = re.sub(rf"(?i)[\W_]*{word}[\W_]*", "", name)
    if is_one_of_several and not rest and kind.isalpha():  # trainA and trainB
        return (kind,)
    return tuple(rest[1:] if rest[:1] == [name] else rest)  # an unpacked zip repeats its name


def classes_of(folders: Mapping[str, Folder], are_shards: bool | None) -> dict[str, str]:
    """Each folder's class, or "". A folder that only wraps all the others is no class.

    `are_shards` is False if archives are said to be classes, and True if they look like WebDataset.
    """
    parts, is_unpacked = dict(folders), False
    while True:
        heads = {part[0] for part in parts.values() if part}
        if heads and all(map(is_archive, heads)) and _are_shards(parts.values(), are_shards):
            parts, is_unpacked = {f: p[1 + _repeats_name(p) :] for f, p in parts.items()}, True
        elif len(heads) == 1 and all(len(part) > 1 - is_unpacked for part in parts.values()):
            parts = {folder: part[1:] for folder, part in parts.items()}
        else:
            return {folder: stem(part[0]) if part else "" for folder, part in parts.items()}


def _are_shards(parts: Collection[Folder], known: bool | None) -> bool:
    names = sorted({part[0] for part in parts if part})
    inside = {part[: 2 + _repeats_name(part)] for part in parts if part}
    has_folders = max(Counter(part[0] for part in inside).values()) > 1
    if len(names) == 1 or known is False:
        return len(names) == 1
    if all(_SHARD_WORDS & {*_words(stem(name))} for name in names):
        return True
    if len(set(map(_pattern, names))) > 1 or re.fullmatch(r"n\d{8}", stem(names[0])):  # WordNet's
        if not has_folders:
            return False
    elif has_folders or known or split_word(names[0]) or re.search(r"(?<!\d)0\d\d", names[0]):
        return True
    hint = "--set data.label=folder makes each a class, and --set data.label=none does not"
    raise InputError(
        f"{names[0]}, {names[1]} and the like may be classes or shards\n  hint: {hint}"
    )


def is_archive(name: str) -> bool:
    return name.lower().endswith(ARCHIVES)


def stem(name: str) -> str:
    return next((name[: -len(end)] for end in ARCHIVES if name.lower().endswith(end)), name)


def _repeats_name(part: Folder) -> bool:
    return len(part) > 1 and part[1] == stem(part[0])


def _pattern(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"t10k|[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
