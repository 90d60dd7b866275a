"""`edit:`: what selectors match, what each key does, and that no edit or setting is silent."""

import json

import pytest
import torch
from hypothesis import event, given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML
from support import ROOT, TINY, example_inputs, randomised

import archspec
from archspec.api import load_stored, load_with
from archspec.codegen.source import generate
from archspec.graph.canonical import architecture
from archspec.graph.edit_effects import edit_locations
from archspec.graph.ir import Graph, path_text
from archspec.graph.stored import stored_text
from archspec.spec.overrides import Override
from archspec_runtime.analysis.trace import trace_differences

U = {"depths": [2, 2, 2], "width": 16, "heads": 2, "image_size": 8, "patch": 2}


def pixelu(edit, **params):
    return archspec.load("pixelu_tiny", edit=edit, **U | params)


def nodes(spec):
    return {path_text(path): node for path, node in spec.graph.walk()}


def touched(spec):
    return [path_text(effect.path) for effect in spec.graph.edits if effect.edit.is_own]


def refusal(make, *arguments, **keywords):
    with pytest.raises(archspec.SpecError) as error:
        make(*arguments, **keywords)
    return str(error.value)


DOWN, MIDDLE, UP = "body.down[0].stage", "body.middle", "body.up[0].stage"


@pytest.mark.parametrize(
    ("selector", "paths"),
    [
        ("blocks[2::3].attn", [f"{MIDDLE}[0].attn", f"{UP}[1].block.attn"]),
        ("blocks[-1].ffn", [f"{UP}[1].block.ffn"]),
        ("blocks[:-5]", [f"{DOWN}[0]"]),
        ("stage[-1].attn", [f"{DOWN}[1].attn", f"{UP}[1].block.attn"]),
        ("body.up.ffn", [f"{UP}[0].block.ffn", f"{UP}[1].block.ffn"]),
        ("body.down", ["body.down[0]"]),  # and not each MLP's `down`
        ("middle.down", [f"{MIDDLE}[0].ffn.down", f"{MIDDLE}[1].ffn.down"]),
        ("body.middle.1.attn", [f"{MIDDLE}[1].attn"]),
        ("head.op(linear)", ["head.mod", "head.out"]),
        ("middle.op(jit_block)", [f"{MIDDLE}[0]", f"{MIDDLE}[1]"]),
    ],
)
def test_a_selector_matches(selector, paths):
    assert touched(pixelu({selector: {"when": True}})) == paths


def test_values_are_evaluated_where_the_node_stands():
    hidden = "$x.width + 100 * $block + 10 * $i + $level + $patch"
    found = nodes(pixelu({"down.ffn": {"hidden": hidden}}, depths=[2, 1, 1, 1, 2], image_size=16))
    keys = [f"body.down[{level}].stage[{i}].ffn" for level, i in [(0, 0), (0, 1), (1, 0)]]
    assert [found[key].callee.params["hidden"] for key in keys] == [18, 128, 219]


def test_a_name_of_both_the_spec_and_the_module_must_be_told_apart():
    edit = {"blocks": {"heads": 4}, "blocks[0].attn": {"heads": "$heads"}}
    assert "$spec.heads" in refusal(archspec.load, "jit_tiny", edit=edit)
    for owner, heads in [("spec", archspec.load("jit_tiny").graph.params["heads"]), ("self", 4)]:
        spec = archspec.load(
            "jit_tiny", edit=edit | {"blocks[0].attn": {"heads": f"${owner}.heads"}}
        )
        assert nodes(spec)["body[0].attn.mix"].callee.heads == heads


def test_edits_apply_in_order():
    found = nodes(pixelu({"middle[0].attn": {"window": 1}, "attn": {"window": 2}}))
    assert found[f"{MIDDLE}[0].attn.mix"].callee.window == 2
    swap, insert = {"op(rms_norm)": "layer_norm"}, {"attn": {"after": "rms_norm"}}
    for edits, op in [([swap, insert], "rms_norm"), ([insert, swap], "layer_norm")]:
        assert nodes(pixelu(edits))[f"{MIDDLE}[0].attn_after"].callee.name == op


def test_a_module_may_wrap_the_op_that_it_replaces(write):
    text = """
    extends: jit_tiny
    edit: {op(rms_norm): twice}
    modules: {twice: {nodes: {a: rms_norm, b: rms_norm}}}
    """
    assert nodes(archspec.load(write(text)))["head.norm.b"].callee.name == "rms_norm"


def test_a_new_op_keeps_what_it_needs_and_not_the_former_ops_presets():
    found = nodes(archspec.load("dit_tiny", edit={"ffn": "swiglu"}))
    assert found["body[0].ffn.gate"].callee.activation == "silu"
    spec = archspec.load("uvit_tiny", edit={"op(plain_block)": "jit_block"})
    assert nodes(spec)[f"{MIDDLE}[0]"].callee.params["heads"] == spec.graph.params["heads"]


def test_inserted_nodes_stand_between():
    spec = pixelu(
        [{"middle[0].ffn": {"before": "tanh", "after": "silu"}}, {"ffn": {"after": "gelu"}}]
    )
    block = {node.key: node for node in nodes(spec)[f"{MIDDLE}[0]"].callee.nodes}
    chain = ["mod2", "ffn_before", "ffn", "ffn_after", "ffn_after2"]
    assert [block[key].inputs["x"].source[0] for key in chain[1:]] == chain[:-1]
    assert ("ffn_after2",) in [edge.source for edge in block["res2"].inputs.values()]


def test_rewiring_by_name_leaves_the_other_inputs():
    found = nodes(archspec.load("jit_tiny", edit={"blocks[1]": {"in": {"cond": "time"}}}))
    assert [found[f"body[{n}]"].inputs["cond"].source for n in (0, 1)] == [("cond",), ("time",)]
    found = nodes(archspec.load("dit_tiny", edit={"blocks[2]": {"in": ["embed", "cond"]}}))
    assert found["body[2]"].inputs["x"].source == ("embed",) and "body[1]" not in found


def test_an_edit_reads_what_is_visible_further_out():
    gated = {"op": "gated_add", "in": ["_", "_", "cond"]}
    spec = pixelu(
        {
            "ffn.down": {"after": gated},
            "blocks[1:2].attn.qkv": {"after": {"op": "add", "in": ["_", "blocks[0].attn.qkv"]}},
        },
        context_tokens=0,
    )
    edited, plain = (
        randomised(archspec.build(spec)),
        archspec.build("pixelu_tiny", **U, context_tokens=0),
    )
    plain.load_state_dict(edited.state_dict())
    seen = {}

    def hook(key, function):
        plain.get_submodule(key).register_forward_hook(lambda layer, inputs, x: function(x))

    hook("cond", lambda x: seen.update(cond=x))
    hook("body.down.0.stage.0.attn.qkv", lambda x: seen.update(qkv=x))
    hook("body.down.0.stage.1.attn.qkv", lambda x: x + seen["qkv"])
    for key in [key for key, _ in plain.named_modules() if key.endswith("ffn.down")]:
        hook(key, lambda x: x + x * seen["cond"][:, None])
    inputs = example_inputs(spec)
    torch.testing.assert_close(edited(*inputs), plain(*inputs), atol=1e-5, rtol=1e-5)
    assert trace_differences(spec) == []


def test_an_edits_field_goes_over_an_offer_even_at_its_default():
    found = nodes(pixelu({"attn": {"window": 2}, "blocks[0].mix": {"window": 0, "rope": "none"}}))
    first, second = (found[f"{DOWN}[{n}].attn.mix"].callee for n in (0, 1))
    assert (first.window, first.rope, second.window, second.rope) == (0, "none", 2, "axial")


def test_a_later_offer_goes_over_the_familys_further_in():
    assert nodes(pixelu({"body": {"dropout?": 0.2}}))[f"{DOWN}[0].ffn.drop"].callee.p == 0.2


def test_a_part_of_tied_blocks_can_be_untied():
    ties = pixelu({"middle": {"shared": True}, "middle.norm1": {"shared": False}}).graph.ties
    assert ("body", "middle", 1, "norm2") in ties and ("body", "middle", 1, "norm1") not in ties


def test_a_diff_sees_a_change_of_ports_alone(cli):
    assert (
        "m.gate2] -> [res1, ffn, m.gate1]"
        in cli("diff", "jit_tiny", "--set=res2.in.gate=m.gate1")[1]
    )


@pytest.mark.parametrize(
    "edit",
    [{"ffn": "identity"}, {"body.down": {"repeat": 1}}, {"context": {"when": True, "tokens": 2}}],
)
def test_edits_that_are_accepted(edit):
    assert touched(pixelu(edit, context_tokens=0))


def test_a_new_primitive_keeps_the_presets_that_it_takes():
    spec = archspec.load("dit_tiny", edit={"op(layer_norm)": "rms_norm"})
    assert spec.graph.cost == archspec.load("dit_tiny").graph.cost


def test_an_inserted_repeat_moves_no_block_number():
    spec = pixelu({"blocks[2]": {"when": True}, "embed": {"after": {"op": "mlp", "repeat": 2}}})
    assert touched(spec)[0] == f"{MIDDLE}[0]" and len(spec.graph.blocks) == 6


def test_a_stored_spec_is_extended_as_its_source_is(write):
    write("extends: pixsgr_tiny\nedit: {body.ffn: geglu, embed: {sincos: false}}", "source.yaml")
    write(stored_text(archspec.load("source.yaml")), "stored.yaml")
    node = "nodes: {embed: {op: jit_embed, in: z, patch: $patch, bottleneck: 0, width: $width}}"
    a, b = (archspec.load(write(f"extends: {name}\n{node}")) for name in ("source", "stored"))
    assert architecture(a.graph) == architecture(b.graph)
    assert (
        "embed.placed" not in nodes(b)
        and nodes(b)["embed"].callee.params["width"] == b.graph.params["width"]
    )


def test_a_block_that_is_left_out_keeps_its_number():
    spec = pixelu({"blocks[1]": {"when": False}}, repa_depth=2, context_tokens=2, context_start=3)
    assert [node.block for node in spec.graph.blocks] == [0, 2, 3, 4, 5]
    assert nodes(spec)["repa"].inputs["x"].source == ("body", "down", 0, "stage", 0)
    assert nodes(spec)["context"].inputs["x"].source == ("body", "middle", 0)


def test_an_edit_can_repeat_a_node_and_bring_one_back():
    spec = archspec.load(
        "ddt_tiny", edit={"embed.placed": {"when": True}, "body.stage": {"repeat": 1}}
    )
    assert "embed.placed" in nodes(spec) and "body.stage[1]" not in nodes(spec)


def test_dropout_reaches_an_mlp_that_does_not_accept_it(write):
    text = """
    extends: jit_tiny
    params: {mlp: mine, dropout: 0.2, dropped: [1]}
    modules: {mine: {nodes: {inner: swiglu, act: tanh}}}
    """
    rates = {
        k: n.callee.p for k, n in nodes(archspec.load(write(text))).items() if k[-4:] == "drop"
    }
    assert {key for key, p in rates.items() if p} == {"body[1].attn.drop", "body[1].ffn.inner.drop"}


def test_a_node_that_the_user_replaces_loses_the_familys_edits(write):
    text = """
    extends: jit_tiny
    nodes: {body: {op: mine, in: embed, repeat: 2}}
    params: {context_tokens: 0}
    modules: {mine: {params: {dropout: 0.3}, nodes: {drop: {op: dropout, p: $dropout}}}}
    """
    assert nodes(archspec.load(write(text)))["body[0].drop"].callee.p == 0.3


def test_an_edit_is_the_same_in_a_file_on_the_command_line_and_in_python(write):
    edit = {"blocks[1].attn": {"window": 2, "after": {"op": "scale", "by": 2}}}
    parent = write(json.dumps({"extends": "jit_tiny", "edit": edit}), "parent.yaml")
    settings = ["blocks[1].attn.window=2", "blocks[1].attn.after={op: scale, by: 2}"]
    specs = [
        archspec.load(write(f"extends: {parent}")),
        load_with("jit_tiny", [Override.parse(text) for text in settings]),
        load_with("jit_tiny", [Override.parse(f"edit={json.dumps(edit)}")]),
    ]
    expected = architecture(archspec.load("jit_tiny", edit=edit).graph)
    assert expected != architecture(archspec.load("jit_tiny").graph)
    assert all(architecture(spec.graph) == expected for spec in specs)


def test_a_study_takes_edits_in_its_rows_and_its_grid(cli, write):
    text = """
    base: jit_tiny
    rows:
      plain: {}
      tied: {body.shared: true}
      no MLP: {edit: {"blocks[0].res2": {when: false}}}
    grid: {attn.kv_heads: [0, 1]}
    """
    status, out, err = cli("study", "plan", write(text), "--json")
    assert status == 0, err
    assert len({row["params"] for row in json.loads(out)}) == 6


@pytest.mark.parametrize("command", [["info"], ["diff"], ["draw", "--out", "a.dot"]])
def test_the_commands_show_an_edit(cli, tmp_path, command):
    _, out, _ = cli(*command, "jit_tiny", "--set", "blocks[1::2].attn.window=2")
    if command[0] == "draw":
        assert "blocks[1::2].attn: {window: 2}" in (tmp_path / "a.dot").read_text()
    else:
        assert "blocks[1::2].attn: {window: 2}  body[1,3].attn" in out


@pytest.mark.parametrize(
    ("text", "place", "said"),
    [
        ("edit:\n  blocks.atn: {window: 2}", "3:3", "did you mean `blocks.attn`?"),
        ("edit:\n  rms_norm: layer_norm", "3:3", "`op(rms_norm)`"),
        ("edit:\n  blocks[40].attn: {window: 2}", "3:3", "blocks, counted from 0"),
        ("edit:\n  head.attn: {window: 2}", "3:3", "nearest paths are body.down[0].stage"),
        ("edit:\n  repa: {width: 8}", "3:3", "matches no node"),  # which no output needs
        ("edit:\n  attn: {widow: 2}", "3:10", "did you mean `window`?"),
        ("edit:\n  attn: {widow?: 2}", "3:3", "that takes `widow`"),
        ("edit:\n  attn: {window: 2, shifed?: true}", "3:21", "`shifed?` changes nothing"),
        ("edit:\n  attn: {heads: 7}", "3:17", "7 heads"),
        ("edit:\n  attn: {widow: 2, when: false}", "3:10", "did you mean `window`?"),
        ("edit:\n  attn: {window: $spec}", "3:18", "cannot be a set of parameters"),
        ("edit:\n  attn: {after: {op: scale, by: .nan}}", "3:33", "finite number"),
        ("edit:\n  ffn: {after: {op: linear, width: 5}}", "3:3", "from `ffn: {after:"),
        ("edit:\n  ffn: {in: nowhere}", "3:13", "unknown node `nowhere`"),
        ("edit:\n  ffn: {in: 'blocks[0].attn'}", "3:3", "no [0] among 0"),
        ("edit:\n  blocks[1].ffn: {in: 'blocks[0].atn'}", "3:3", "did you mean `attn`?"),
        ("edit:\n  head: {shared: true}", "3:18", "no two nodes"),
        ("edit:\n  head.op(linear): {shared: true}", "3:29", "cannot share"),
        ("edit:\n  blocks[1]: {repeat: 2}", "3:3", "whole node"),
        ("edit:\n  blocks[::0]: {when: false}", "3:3", "not a selector"),
        ("edit:\n  ffn: false", "3:8", "{when: false}"),
        ("edit: attn", "2:7", "maps selectors"),
        ("params: {repa_width: 5}", "2:22", "`repa_width: 5` changes nothing"),
        ("params: {dropped: [0]}", "2:19", "changes nothing"),
        ("params:\n  block_op: {op: jit_block, heads: 2}\n  mlp: geglu", "4:8", "changes nothing"),
        ("params: {classes: 0, context_tokens: 0}\nsample: {cfg: 3}", "3:15", "with classes"),
        ("train: {schedule: constant, min_lr: 1e-5}", "2:37", "needs `train.schedule: cosine`"),
        ("train: {losses: {repa: {weight: 1}}}", "2:33", "`repa` switched off"),
        (
            "nodes:\n  body:\n    nodes:\n      middle: {op: $block_op, in: [_, cond], repeat: 1}",
            "4:5",
            "`down` and `up`\n  hint: to change a part, write `edit: {body.middle: {repeat: 1}}`",
        ),
    ],
)
def test_nothing_is_silent(write, text, place, said):
    message = refusal(archspec.load, write(f"extends: pixelu_tiny\n{text}"))
    assert message.startswith(f"mine.yaml:{place}:") and said in message, message


def test_a_whole_group_may_be_restated_without_its_optional_nodes(write):
    body = YAML(typ="safe").load(ROOT / "specs" / "lib" / "pixelu.yaml")["nodes"]["body"]
    for group in (body, body["nodes"]["down"], body["nodes"]["up"]):
        del group["nodes"]["resize"]
    copy = archspec.load(write(json.dumps({"extends": "pixelu_tiny", "nodes": {"body": body}})))
    assert architecture(copy.graph) == architecture(archspec.load("pixelu_tiny").graph)


def test_a_field_that_its_module_never_reads_is_refused():
    message = refusal(archspec.load, "pixsgr_tiny", edit={"head": {"norm_op": "layer_norm"}})
    assert "`norm_op` changes nothing" in message


@pytest.mark.parametrize(
    ("name", "reader", "full", "short"),
    [
        ("pixelu_tiny", "body.up.fuse", "body.down[0].stage[0]", "blocks[0]"),
        ("pixelu_tiny", "body.up.stage[1].fuse", "body.up[0].stage[0]", "blocks[4]"),
        ("pixelu_tiny", "body.middle[1].ffn", "body.middle[0].attn", "blocks[2].attn"),
        ("dit_tiny", "body[2].ffn", "body[0]", "blocks[0]"),
        ("dit_tiny", "body[2].ffn", "body.after[2]", "blocks[1]"),
    ],
)
def test_a_full_path_names_a_node_from_inside_its_group(name, reader, full, short):
    def reading(source):
        return archspec.load(name, edit={reader: {"after": {"op": "add", "in": ["_", source]}}})

    assert architecture(reading(full).graph) == architecture(reading(short).graph)
    assert "form a cycle" in refusal(reading, "body")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("g[0].x", "form a cycle"),  # the output, and not the input of that name
        ("g[0].a", "form a cycle"),  # the output, and not the node of that name
        ("g[0].firs", "did you mean `first`"),
    ],
)
def test_a_full_path_means_from_inside_what_it_does_from_outside(write, source, message):
    text = f"""
        extends: dit_tiny
        nodes:
          g:
            in: {{x: body}}
            repeat: 2
            nodes: {{first: silu, a: tanh, c: {{op: add, in: [a, "{source}"]}}}}
            outputs: {{x: c, a: c}}
    """
    assert message in refusal(archspec.load, write(text))


def test_an_inserted_node_is_named_by_as_beside_it():
    spec = archspec.load("pixelu_tiny", edit={"ffn": {"after": "tanh", "as": "squash"}})
    assert f"{MIDDLE}[0].ffn_squash" in nodes(spec)
    inside = {"ffn": {"after": {"op": "tanh", "as": "squash"}}}
    assert "`as` goes beside `after`" in refusal(archspec.load, "pixelu_tiny", edit=inside)


def test_what_a_later_change_puts_aside_is_no_mistake(write):
    name = write(
        "extends: pixelu_tiny\nparams: {repa_depth: 1, repa_width: 5}\nedit: {ffn.up: {bias: 0}}"
    )
    assert "repa" not in archspec.load(name, repa_depth=0).graph.outputs
    assert f"{MIDDLE}[0].ffn.up" not in nodes(archspec.load(name, edit={"ffn": "tanh"}))
    archspec.load(write("extends: pixelu_tiny\nparams: {repa_width: {default: 5}}"))


def test_a_studys_setting_needs_an_effect_in_one_row(cli, write):
    text = "base: pixelu_tiny\nset: {repa_width: 5}\ngrid: {%s: [0, 4]}"
    assert cli("study", "plan", write(text % "repa_depth"))[0] == 0
    status, _, err = cli("study", "plan", write(text % "bottleneck"))
    assert status == 1 and "`repa_width: 5` changes nothing" in err


SPECS = {name: archspec.load(name) for name in TINY}
CHANGES = st.sampled_from([
    {"when": False}, {"when": "$block % 2 == 0"}, {"shared": True}, {"repeat": 2}, {"in": "x"},
    {"op": "layer_norm"}, {"op": "geglu"}, {"op": "identity"}, {"op": "mlp", "ratio": 1},
    {"after": "rms_norm"}, {"before": "layer_scale"}, {"after": {"op": "add", "in": ["_", "x"]}},
    {"after": {"op": "linear", "width": "$in.width", "repeat": 2}},
    {"before": {"op": "mlp", "repeat": 1}}, {"after": {"op": "add_prefix", "tokens": 2}},
    {"window": 2}, {"window?": 2}, {"kv_heads?": 1}, {"bias?": False},
    {"dropout?": "0.01 * $block"}, {"width": "2 * $in.width"}, {"hidden": "8 + $i"},
    {"after": {"op": "add", "in": ["_", "time"]}},
    {"after": {"op": "add", "in": ["_", "blocks[0].attn"]}},
])  # fmt: skip


@st.composite
def selectors(draw, spec):
    """Some of the names on the way to a node, perhaps with indices, `blocks` or its op."""
    path, node = draw(st.sampled_from(list(spec.graph.walk())))
    words = path_text(path).split(".")
    words = [w for w in words[:-1] if draw(st.booleans())] + words[-1:]
    parts = st.sampled_from(["", "", "[0]", "[-1]", "[1:]", "[::2]"])
    words = [w.partition("[")[0] + draw(parts) if "[" in w else w for w in words]
    match draw(st.integers(0, 4)):
        case 0:
            words = [f"blocks{draw(parts)}", *words[-1:] * isinstance(path[-1], str)]
        case 1:
            words[-1] = f"op({node.callee.name})"
    return ".".join(words)


@pytest.mark.parametrize(
    ("name", "first"), [("jit_tiny", "blocks.mod"), ("uvit_tiny", "op(label_table)")]
)
def test_an_error_is_the_edits_though_an_earlier_edit_has_one_too(name, first):
    with pytest.raises(archspec.SpecError) as caught:
        archspec.load(SPECS[name], edit=[{own: {"when": False}} for own in (first, "op(linear)")])
    assert all(problem.place.source.startswith("edit=") for problem in caught.value.problems)


@pytest.mark.slow
@pytest.mark.parametrize("name", TINY)
@settings(max_examples=15)
@given(data=st.data())
def test_drawn_edits_give_a_located_error_or_a_sound_model(name, data):
    drawn = st.tuples(selectors(SPECS[name]), CHANGES)
    edits = [
        {selector: changes}
        for selector, changes in data.draw(st.lists(drawn, min_size=1, max_size=2))
    ]
    try:
        spec = archspec.load(SPECS[name], edit=edits)
    except archspec.SpecError as error:
        assert all(problem.place.source.startswith("edit=") for problem in error.problems), error
        event("refused")
        return
    assert trace_differences(spec) == []
    again = load_stored(stored_text(spec), "again")
    assert architecture(again.graph) == architecture(spec.graph)
    assert generate(again) == generate(spec)


@pytest.mark.parametrize("name", TINY)
@settings(max_examples=8)
@given(data=st.data())
def test_an_edit_that_restates_a_node_changes_no_identity(name, data):
    spec = SPECS[name]
    path, node = data.draw(st.sampled_from(list(spec.graph.walk())))
    fields = {} if isinstance(node.callee, Graph) else node.callee.model_dump()
    changes = {"op": node.callee.name, "when": True, **fields}
    restated = archspec.load(spec, edit={path_text(path): changes})
    assert architecture(restated.graph) == architecture(spec.graph)


@pytest.mark.parametrize(
    "node", [{"op": "silu", "when": "$spec.width > 16"}, {"op": "silu", "repeat": 0}, "identity"]
)
def test_an_insert_may_be_switched_off(node):
    assert architecture(pixelu({"attn": {"after": node}}).graph) == architecture(pixelu({}).graph)


def test_an_edit_that_comes_twice_is_shown_with_both_its_nodes():
    spec = pixelu([{"embed": {"after": "silu"}}] * 2)
    assert edit_locations(spec.graph) == {"embed: {after: silu}": ["embed_after", "embed_after2"]}
