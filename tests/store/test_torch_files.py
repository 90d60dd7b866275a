"""Files of `torch.save`, also in its format from before version 1.6."""

import argparse
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import TEACHER, RunsCode, save_old

import archspec
from archspec_runtime.store.pretrained import VisionTransformer
from archspec_runtime.store.torch_files import read_torch_file


def test_the_old_format_gives_what_was_saved():
    whole = torch.arange(24.0).view(2, 3, 4)
    tensors = OrderedDict(whole=whole, view=whole[1, :, 1:3].T, count=torch.tensor(7))
    tensors |= {"half": whole.bfloat16(), "param": torch.nn.Parameter(whole + 1), "none": whole[:0]}
    tensors._metadata = {"": {"version": 1}}
    save_old({"model": tensors, "args": argparse.Namespace(size=3)}, "old.pth")
    found = read_torch_file(Path("old.pth"))
    torch.testing.assert_close(found["model"], tensors, rtol=0, atol=0)
    assert found["args"].size == 3


class FirstParameter:
    """As torch 0.1 saved one, and as VGG16's weights hold them."""

    def __reduce__(self):
        return torch.nn.Parameter, (), (torch.arange(3.0), None, None, True, False)


def test_a_parameter_of_the_first_releases():
    save_old({"weight": FirstParameter()}, "old.pth")
    assert read_torch_file(Path("old.pth"))["weight"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("save", [torch.save, save_old])
def test_no_code_is_run(save):
    save({"weight": torch.ones(2), "other": RunsCode()}, "bad.pth")
    with pytest.raises(archspec.InputError, match=r"bad\.pth is truncated, or is not a torch"):
        read_torch_file(Path("bad.pth"))
    assert not Path("ran").exists()


@pytest.mark.parametrize("filler", [b"", b"\0"])
def test_an_old_file_that_is_cut_or_ends_in_zeros(filler):
    save_old([torch.ones(500) for _ in range(4)], "old.pth")
    content = Path("old.pth").read_bytes()
    Path("old.pth").write_bytes(content[:-3000] + 3000 * filler)
    with pytest.raises(archspec.InputError, match="is truncated"):
        read_torch_file(Path("old.pth"))


def test_zeros_at_the_end_of_an_old_file_are_a_whole_tensor_or_damage():
    save_old([torch.zeros(5000)], "old.pth")
    assert read_torch_file(Path("old.pth"))[0].tolist() == [0] * 5000
    save_old([torch.ones(5000)], "old.pth")
    Path("old.pth").write_bytes(Path("old.pth").read_bytes()[:-5000] + bytes(5000))
    with pytest.raises(archspec.InputError, match="is truncated"):
        read_torch_file(Path("old.pth"))


def test_a_teacher_in_the_old_format(teacher_file):
    save_old(load_file(teacher_file), "old.pth")
    old, new = (VisionTransformer(TEACHER, file, (1, 1)) for file in ("old.pth", teacher_file))
    torch.testing.assert_close(old.state_dict(), new.state_dict(), rtol=0, atol=0)
