"""One labelled data set, written in each of the ways that people keep one."""

import csv
import json
import shutil
import tarfile
import zipfile
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image as Pillow
lazy import datasets

from archspec.graph.types import Image
from archspec_runtime.data.packed import pack
from archspec_runtime.data.sources import open_data

SHAPE = Image(3, 6, 6)
LAYOUTS = {}


@dataclass(frozen=True)
class Example:
    split: str
    name: str
    pixels: bytes
    label: str
    text: str

    @property
    def array(self):
        return np.frombuffer(self.pixels, np.uint8).reshape(6, 6, 3)

    @property
    def png(self):
        return png(self.array)


def png(array):
    Pillow.fromarray(array).save(stream := BytesIO(), "PNG")
    return stream.getvalue()


def layout(keeps=("label",)):
    """`keeps` has "label" for the classes' names or "number" for their order, and maybe "text"."""
    return lambda write: LAYOUTS.setdefault(write.__name__, (write, keeps))[0]


def write_files(root, files):
    for name, content in files.items():
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).write_bytes(content.encode() if isinstance(content, str) else content)
    return str(root)


def write_tar(path, files, mode="w"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as archive:
        for name, content in files.items():
            content = content.encode() if isinstance(content, str) else content
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, BytesIO(content))
    return str(path)


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return str(path)


def grouped(examples, key):
    return {k: [e for e in examples if key(e) == k] for k in dict.fromkeys(map(key, examples))}


def by_split(examples):
    return grouped(examples, lambda e: e.split).items()


def numbers(examples, part):
    names = sorted({e.label for e in examples})
    return [names.index(e.label) for e in part]


def in_folders(examples, form="{split}/{label}/{name}.png"):
    return {form.format(**vars(e)): e.png for e in examples}


@layout()
def folder(root, examples):
    return write_files(root, in_folders(examples))


@layout()
def kaggle(root, examples):
    files = in_folders(examples, "ILSVRC/Data/CLS-LOC/{split}/{label}/{name}.JPEG")
    return write_files(root, files | {"ILSVRC/Annotations/CLS-LOC/train/a.xml": "<a/>"})


@layout()
def twice_unpacked(root, examples):
    return write_files(root, in_folders(examples, "seg_{split}/seg_{split}/{label}/{name}.png"))


@layout()
def tar(root, examples):
    return write_tar(root / "data.tar", in_folders(examples, "./{split}/{label}/{name}.png"))


@layout()
def wrapped_tgz(root, examples):
    files = in_folders(examples, "set/{split}/{label}/{name}.png")
    return write_tar(root / "data.tar.gz", files, "w:gz")


@layout()
def zip_from_a_mac(root, examples):
    files = in_folders(examples, "set/{split}/{label}/{name}.png")
    return write_zip(root / "data.zip", files | {f"__MACOSX/{name}": "junk" for name in files})


@layout()
def tar_for_each_split(root, examples):
    for split, part in by_split(examples):
        write_tar(root / f"{split}.tar", in_folders(part, "{label}/{name}.png"))
    return str(root)


@layout()
def tar_for_each_class(root, examples):
    for (split, label), part in grouped(examples, lambda e: (e.split, e.label)).items():
        write_tar(root / split / f"{label}.tar", in_folders(part, "{name}.png"))
    return str(root)


@layout(["label", "text"])
def captions_beside(root, examples):
    texts = {f"{e.split}/{e.label}/{e.name}.txt": e.text for e in examples}
    return write_files(root, in_folders(examples) | texts)


@layout(["number", "text"])
def webdataset(root, examples):
    for split, part in by_split(examples):
        for shard in range(min(2, len(part))):
            files = {}
            for e, number in list(zip(part, numbers(examples, part), strict=True))[shard::2]:
                files |= {
                    f"{e.name}.png": e.png,
                    f"{e.name}.cls": str(number),
                    f"{e.name}.txt": e.text,
                }
            write_tar(root / f"{split}-{shard:04d}.tar", files)
    return str(root)


@layout(["label", "text"])
def json_lines(root, examples):
    files = in_folders(examples, "{split}/{name}.png")
    for split, part in by_split(examples):
        rows = [{"file_name": f"{e.name}.png", "label": e.label, "text": e.text} for e in part]
        files[f"{split}/metadata.jsonl"] = "\n".join(map(json.dumps, rows))
    return write_files(root, files)


@layout(["label", "text"])
def csv_with_a_split_column(root, examples):
    write_files(root, in_folders(examples, "images/{name}.png"))
    with (root / "metadata.csv").open("w", newline="", encoding="utf-8-sig") as stream:
        rows = [[f"images\\{e.name}.png", e.label, e.text, e.split] for e in examples]
        csv.writer(stream, delimiter=";").writerows(
            [["File Name", "Class", "Caption", "Split"], *rows]
        )
    return str(root)


@layout(["number"])
def stylegan(root, examples):
    for split, part in by_split(examples):
        files = in_folders(part, "00000/{name}.png")
        labels = list(zip(files, numbers(examples, part), strict=True))
        write_zip(root / f"{split}.zip", files | {"dataset.json": json.dumps({"labels": labels})})
    return str(root)


def arrays(examples):
    found = {}
    for split, part in by_split(examples):
        found[f"x_{split}"] = np.stack([e.array for e in part])
        found[f"y_{split}"] = np.array([e.label for e in part])
        found[f"text_{split}"] = np.array([e.text for e in part])
    return found


@layout(["label", "text"])
def npz(root, examples):
    np.savez(root / "data.npz", **arrays(examples))
    return str(root / "data.npz")


@layout(["label", "text"])
def npy_folder(root, examples):
    for name, array in arrays(examples).items():
        np.save(root / f"{name}.npy", array)
    return str(root)


@layout()
def npy_file(root, examples):
    return npy_folder(root, examples) + "/x_train.npy"


@layout(["number"])
def downsampled_imagenet(root, examples):
    for split, part in by_split(examples):
        data = np.stack([e.array.transpose(2, 0, 1).ravel() for e in part])
        labels = np.array(numbers(examples, part)) + 1
        for batch in range(min(2, len(part))):
            np.savez(
                root / f"{split}_data_batch_{batch}.npz",
                data=data[batch::2],
                labels=labels[batch::2],
                mean=data.mean(0),
            )
    return str(root)


def tables(examples):
    names = datasets.ClassLabel(names=sorted({e.label for e in examples}))
    features = datasets.Features(img=datasets.Image(), kind=names, caption=datasets.Value("string"))

    def table(part):
        images = [{"bytes": e.png, "path": None} for e in part]
        columns = {
            "img": images,
            "kind": numbers(examples, part),
            "caption": [e.text for e in part],
        }
        return datasets.Dataset.from_dict(columns, features)

    return datasets.DatasetDict({split: table(part) for split, part in by_split(examples)})


@layout(["label", "text"])
def parquet(root, examples):
    for split, table in tables(examples).items():
        table.to_parquet(root / "data" / f"{split}-00000-of-00001.parquet")
    return str(root)


@layout(["label", "text"])
def saved_by_datasets(root, examples):
    tables(examples).save_to_disk(root)
    return str(root)


@layout(["label", "text"])
def packed(root, examples):
    pack(open_data(json_lines(root / "source", examples)), root / "packed", SHAPE, False)
    shutil.rmtree(root / "source")
    return str(root / "packed")
