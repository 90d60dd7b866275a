"""A spec as people really save it gives the model and the recipe of a clean one."""

import codecs
import re
from pathlib import Path

import pytest

import archspec
from archspec.api import load_stored
from archspec.graph.canonical import architecture
from archspec.graph.stored import stored_text

CLEAN = """\
extends: jit_tiny
params:
  width: 64
  heads: 2
  depths: [3]
  ratio: 2.5
  extra: true
  gain: {default: 1e-1, min: 0}
  mlp: {op: swiglu, hidden: $ratio * $width, dropout: 0.0}
nodes:
  tap: {op: linear, in: body, width: 8, bias: false, when: $extra}
  repa: {op: scale, by: 2 * $gain, repeat: 2, when: true}
outputs: {repa: {from: repa, when: true}}
train:
  lr: 2e-4
  flip: false
  betas: [0.9, 0.9]
  losses: {repa: {weight: 0}}
"""
SAVED = {
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": codecs.BOM_UTF16_LE + CLEAN.replace("\n", "\r\n").encode("utf-16-le"),
    "UTF-16, big-endian": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "comments": CLEAN.replace("\n", "  # größe 宽度 عرض ширина 🙂 $x: [\n").encode(),
    "markers and spaces": f"---\n\n{CLEAN.replace(chr(10), '  ' + chr(10))}...".encode(),
    "anchors": CLEAN.replace("[0.9, 0.9]", "[&beta 0.9, *beta]")
    .replace("{op: linear,", "{<<: &linear {op: linear, width: 4},")
    .encode(),
    "quoted": re.sub(r"(?<=[:,] )(\d[\d.e-]*|true|false)(?=[,}\]\n])", r'"\1"', CLEAN)
    .replace("[3]", "['3']")
    .encode(),
}


def meaning(path):
    spec = archspec.load(path)
    return architecture(spec.graph), spec.recipe


@pytest.mark.parametrize("way", SAVED)
def test_the_bytes(write, way):
    assert SAVED[way] != CLEAN.encode()
    Path("saved.yaml").write_bytes(SAVED[way])
    assert meaning("saved.yaml") == meaning(write(CLEAN))


@pytest.mark.parametrize(
    "name", ["a.yml", "mes modèles/größe 2 (copy).yaml", "模型.yaml", "2x.yaml"]
)
def test_the_path(cli, write, name):
    assert meaning(write(CLEAN, name)) == meaning(write(CLEAN))
    assert meaning(write(f"extends: {Path(name).with_suffix('')}", "child.yaml")) == meaning(name)
    status, out, _ = cli("compile", name)
    assert status == 0 and compile(Path(out.strip()).read_text(), "generated", "exec")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("  width", "\twidth", "not tabs"),
        ("width: 64", "width:\t64", "not tabs"),
        ("2.5", "2,5", "a comma is ambiguous"),
        ("2e-4", "2,5e-4", "a comma is ambiguous"),
        ("[3]", "5,2,5", "[5, 2]"),
        ("dropout: 0.0", "dropout: 0,1", "decimals take a point"),
        ("width: 64", "width: 64.000", "a point is ambiguous"),
        ("[3]", "1 2 1", "[1, 2, 1]"),
        ("{weight: 0}", "{weight:0}", "a space after the colon"),
        ("  width", "\xa0\xa0width", "no-break"),
        ("extends", "doc: Test: wider\nextends", "needs quotes"),
        ("extends", "rows: {}\nextends", "this is a study"),
        ("heads: 2", "heads: 2\n  lr: 1", "`train.lr`"),
        ("heads: 2", "heads:", "`heads` has no value"),
        ("heads: 2", "heads: ~", "`heads` cannot be null"),
        ("heads: 2", 'heads: ""', "`heads` cannot be"),
        ("  tap:", "  class:", "reserves this name"),
        ("  tap:", "  forward:", "reserves this name"),
        ("  tap:", "  2x:", "a name is a letter"),
        ("  tap:", "  größe:", "all ASCII"),
    ],
)
def test_what_is_ambiguous_or_refused_names_its_cause(cli, write, old, new, cause):
    status, _, err = cli("check", write(CLEAN.replace(old, new, 1)))
    assert status == 1 and re.match(r"mine\.yaml:\d+:\d+: ", err) and cause in err


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_an_encoding_that_the_file_does_not_declare_is_not_guessed(cli, encoding):
    Path("mine.yaml").write_bytes(f"# größe\n{CLEAN}".encode(encoding))
    assert "save it as UTF-8" in cli("check", "mine.yaml")[2]


@pytest.mark.parametrize(
    ("rule", "settings"),
    [
        ("$v == '1.10' and $v != '1.1'", []),
        ("$v == '1.1'", ["--set=v=1.1"]),
        ("$n == 2 and $n == '2' and $n in [1, 2] and $n + 1 == 3", []),
    ],
)
def test_a_word_that_looks_like_a_number_stays_as_it_is_written(cli, write, rule, settings):
    text = f"""
        extends: jit_tiny
        params: {{v: {{default: "1.10", choices: ["1.1", "1.10"]}}, n: {{default: "2", doc: A}}}}
        require: [{{that: "{rule}", else: misread}}]
    """
    status, _, err = cli("check", write(text), *settings)
    assert status == 0, err


@pytest.mark.parametrize("text", ["2024.10", "007", "1e3", "2024"])
def test_a_path_or_a_name_that_looks_like_a_number_stays_as_it_is_written(write, text):
    spec = archspec.load(write(f"extends: jit_tiny\nname: {text}\ntrain: {{data: {text}}}"))
    stored = load_stored(stored_text(spec), "stored")
    assert spec.name == spec.train.data == stored.name == stored.train.data == text
