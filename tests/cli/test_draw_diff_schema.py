"""`draw`, `diff` and `schema`."""

import json
from xml.etree import ElementTree

import jsonschema
import pygraphviz
import pytest
from PIL import Image as Pillow
from ruamel.yaml import YAML
from support import ROOT, TINY

import archspec
from archspec.graph.stored import stored_text

SCHEMA = json.loads((ROOT / "specs" / "schema.json").read_text())


def texts(svg):
    return [e.text for e in ElementTree.parse(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_a_diagram_folds_repeats_and_shows_shapes_skips_and_shares(cli):
    assert cli("draw", "pixelu_h16")[:2] == (0, "pixelu_h16.svg\n")
    shown = "\n".join(texts("pixelu_h16.svg"))
    for part in ("20 × jit_block", "32+8×8, 1280 · 27.4% of MACs", "8 skips", "from middle[9]"):
        assert part in shown
    cli("draw", "pixsgr_b16", "--set=fine_attention=window", "--set=mlp=geglu")
    assert "window 8, shifted" in texts("pixsgr_b16.svg")
    assert "--force" in cli("draw", "pixelu_h16")[2]


@pytest.mark.parametrize("name", TINY)
def test_each_family_is_drawn_with_every_box_connected(cli, name):
    assert cli("draw", name, "--out=m.dot")[0] == cli("draw", name, "--out=m.png")[0] == 0
    assert min(pygraphviz.AGraph("m.dot").degree()) > 0 and min(Pillow.open("m.png").size) > 300


def test_drawing_a_block_and_a_name_that_holds_markup(cli, write):
    cli("draw", "jit_b16", "--node=body[0]", "--out=block.svg")
    assert {"attn", "res2"} <= set(texts("block.svg"))
    assert "`body[0]`?" in cli("draw", "jit_b16", "--node=bodi[0]")[2]
    cli("draw", write('name: ../<b>&"\nextends: jit_tiny'))
    assert '../<b>&"' in texts("_b_.svg")


def test_a_diff_shows_the_setting_the_stages_and_the_cost(cli):
    out = " ".join(
        cli("diff", "pixelu_b16", "--set=depths=5,2,5", "--set=train.lr=1e-3")[1].split()
    )
    assert "depths [4, 4, 4] [5, 2, 5]" in out and "train.lr 0.0002 0.001" in out
    assert "body.middle 4 x jit_block -> 2 x jit_block -21,262,080" in out
    assert "parameters 163,715,328 164,895,744 +1,180,416" in out and " head " not in out
    assert "attn.mix.heads: 12 -> 6" in cli("diff", "jit_b16", "--set=heads=6")[1]
    assert "are the same" in cli("diff", "jit_b16", "jit_b16")[1]


def test_the_committed_schema_and_reference_are_current(cli):
    assert json.loads(cli("schema")[1]) == SCHEMA
    assert cli("schema", "--reference")[1] == (ROOT / "docs" / "reference.md").read_text()


def test_the_schema_takes_every_shipped_and_stored_spec():
    files = [path for path in (ROOT / "specs").rglob("*.yaml") if "studies" not in path.parts]
    validator = jsonschema.Draft7Validator(SCHEMA)
    for source in [*files, stored_text(archspec.load("pixsgr_b16"))]:
        validator.validate(YAML(typ="safe").load(source))


@pytest.mark.parametrize(
    "text",
    [
        "parms: {}",
        "nodes: {a: {op: linear, widht: 3}}",
        "nodes: {a: {op: glu, activation: swish}}",
        "modules: {m: {nodes: {a: {nodes: {b: {op: conv, width: [3]}}}}}}",
        "train: {losses: {a: {kind: mse, teacher: x}}}",
        "sample: {cgf: 2}",
    ],
)
def test_the_schema_refuses_mistakes(text):
    assert not jsonschema.Draft7Validator(SCHEMA).is_valid(YAML(typ="safe").load(text))
