"""Damaged files and wild settings give a result or a message, and never a traceback."""

import json
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import JUNK, changed, places
from support import MICRO, ROOT, fuzzed

import archspec
from archspec.api import load_with
from archspec.cli.tables import info_text
from archspec.codegen.source import generate
from archspec.graph.stored import stored_text
from archspec.spec.overrides import Override
from archspec.spec.recipe import SECTIONS
from archspec_runtime import load_model, sample, save_model
from archspec_runtime.studies.rows import plan_study

PIECES = [
    *"{}[],:#&*!|>'\"%@`$?-.\t\n\r\0 0179e=",
    ": ",
    "- ",
    "\n  ",
    "<<: ",
    "&a ",
    "*a",
    "!!int ",
]
PIECES += ["!!binary ", "---\n", "%YAML 1.1\n", "null", ".inf", "0x", "1e999", "é", "\ufeff", "\\u"]
PIECES += ["9" * 5000, "٣", "²", '"\\ud800"', "$width", "()", "2001-02-30"]
TEXT = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)


@st.composite
def edited(draw, content):
    """With a few stretches replaced."""
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(content)))
        piece = draw(TEXT.map(str.encode) | st.binary(max_size=2))
        content = content[:at] + piece + content[at + draw(st.sampled_from([0, 0, 1, 2, 9])) :]
    return content


def use(spec):
    assert generate(spec).text and info_text(spec, 1).encode() and stored_text(spec).encode()


@pytest.mark.slow
@fuzzed(400)
@given(st.sampled_from(["pixsgr_tiny", "pixelu_h16", "lib/ddpm_unet", "lib/uvit"]), st.data())
def test_the_bytes_of_a_spec(name, data):
    content = (ROOT / "specs" / f"{name}.yaml").read_bytes().replace(b": base", b": lib/base")
    Path("mine.yaml").write_bytes(data.draw(edited(content)))
    with suppress(archspec.InputError):
        use(archspec.load("mine.yaml"))


@pytest.mark.slow
@fuzzed(100)
@given(edited((ROOT / "specs" / "studies" / "fashion_table5.yaml").read_bytes()))
def test_the_bytes_of_a_study(content):
    Path("mine.yaml").write_bytes(content)
    with suppress(archspec.InputError):
        assert plan_study("mine.yaml").tasks()


NAMES = [*archspec.load("pixsgr_tiny").graph.params, *SECTIONS, "train.losses.flow", "train.lr.a"]
NAMES += [f"{name}.{field}" for name, section in SECTIONS.items() for field in section.model_fields]
NAMES += ["train.losses.flow.kind", "train.losses.a.output", "train.", ".", ""]


@pytest.mark.slow
@fuzzed(120)
@given(st.sampled_from(NAMES), TEXT | JUNK.map(json.dumps), JUNK, st.booleans())
def test_settings(name, text, value, is_typed):
    with suppress(archspec.InputError):
        change = Override.parse(f"{name}={text}") if is_typed else Override.of(name, value)
        use(load_with("pixsgr_tiny", [change]))


@cache
def model_file():
    """Its header, and its tensors' bytes."""
    save_model(archspec.build("pixelu_tiny", **MICRO), "whole.safetensors")
    content = Path("whole.safetensors").read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    return content[8:end], content[end:]


def open_as_model(header, tensors):
    Path("m.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + tensors)
    with suppress(archspec.InputError):
        use(archspec.load("m.safetensors"))
    with suppress(archspec.InputError):
        assert len(sample(load_model("m.safetensors"), [0], steps=1)) == 1


@pytest.mark.slow
@fuzzed(100)
@given(st.data())
def test_the_bytes_of_a_model_file(data):
    header, tensors = model_file()
    open_as_model(data.draw(edited(header)), tensors[: data.draw(st.sampled_from([None, 0, -1]))])


@pytest.mark.slow
@fuzzed(100)
@given(st.data(), JUNK | st.sampled_from(["I32", "U32", "F16", ["raw"], ["ema 1", "b"]]))
def test_the_header_of_a_model_file(data, value):
    header, tensors = model_file()
    outer = json.loads(header)
    ours = json.loads(outer["__metadata__"]["archspec"])
    if data.draw(st.booleans()):
        ours = changed(ours, data.draw(st.sampled_from(list(places(ours)))), value=value)
        outer["__metadata__"]["archspec"] = json.dumps(ours)
    else:
        outer = changed(outer, data.draw(st.sampled_from(list(places(outer))[:20])), value=value)
    open_as_model(json.dumps(outer).encode(), tensors)


def test_a_small_file_cannot_ask_for_vast_tables():
    model = archspec.build("pixelu_tiny", **MICRO)
    model.spec = archspec.load(model.spec, image_size=2**20)
    save_model(model, "m.safetensors")
    with pytest.raises(archspec.InputError, match="too large for this machine"):
        load_model("m.safetensors")
