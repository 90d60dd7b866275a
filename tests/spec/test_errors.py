"""Each mistake gives the user's own line, the values, a way out, and a non-zero exit."""

import pytest
from support import HEADER

import archspec

ENDS = "  image: {op: unpatchify, patch: 2}\n"


def nodes(*lines, top=""):
    """A spec whose given nodes start on line 5."""
    body = "".join(f"  {line}\n" for line in lines)
    return f"{HEADER}nodes:\n  x: {{op: patchify, patch: 2}}\n{body}{ENDS}{top}"


def pixelu(*params):
    """A spec whose given parameters start on line 3."""
    return "extends: pixelu_b16\nparams:\n" + "".join(f"  {param}\n" for param in params)


CASES = {
    "unknown top key": ("extends: jit_b16\nparms: {}\n", "2:1", "key `parms`", "`params`?"),
    "unknown field": (nodes("a: {op: linear, widht: 12}"), "5:19", "key `widht`", "`width`?"),
    "unknown recipe key": ("extends: jit_b16\ntrain: {lrr: 1}\n", "2:9", "key `lrr`", "`lr`?"),
    "unknown op": (nodes("a: {op: linaer, width: 12}"), "5:11", "op `linaer`", "`linear`?"),
    "unknown op, switched off": (nodes("a: {op: sliu, when: false}"), "5:11", "`sliu`", "`silu`?"),
    "unknown node": (nodes("act: silu", "a: {op: add, in: [x, akt]}"), "6:20", "`akt`", "`act`?"),
    "unknown parameter": (pixelu("widht: 512"), "3:3", "parameter `widht`", "`width`?"),
    "unknown parameter read": (pixelu("heads: $widht / 64"), "3:10", "`$widht`", "`$width`?"),
    "unknown choice": (pixelu("skip: concat"), "3:9", "choice `concat`", "concat_linear"),
    "unknown base": ("extends: pixelu_b61\n", "1:10", "spec `pixelu_b61`", "`pixelu_b16`?"),
    "unknown property": (nodes("a: {op: linear, width: $x.widht}"), "5:26", "`widht`", "`width`?"),
    "unknown module override": (
        "extends: jit_b16\nmodules:\n  swigul: {nodes: {a: silu}}\n",
        "3:3",
        "`swigul`",
        "`swiglu`?",
    ),
    "key and value heads that do not divide": (
        nodes("a: {op: attend, heads: 4, kv_heads: 3}"),
        "5:39",
        "4 heads cannot share 3",
        "use 1, 2 or 4",
    ),
    "a width that holds no such heads": (
        nodes("a: {op: attend, in: x, heads: 3, kv_heads: 1}"),
        "5:23",
        "a width of 12 into 3 heads of q, and 1 each",
        "5 times a head's width",
    ),
    "registers that are not learned": (
        nodes("a: {op: add_prefix, learned: false}"),
        "5:32",
        "need a vector to copy",
        "second input",
    ),
    "a parameter with no start": (nodes("a: parameter"), "5:6", "needs `init`", "add `init"),
    "columns that do not divide": (
        nodes("a: {op: normalize, columns: 5}"),
        "5:31",
        "5 columns do not divide a width of 12",
        "3, 4 or 6",
    ),
    "a matrix of other rows": (
        nodes("m: {op: linear, width: 30}", "a: {op: matmul, in: [x, m]}"),
        "6:23",
        "a width of 30 as a matrix of 12 rows",
        "12 times the output's width",
    ),
    "matrices on a finer grid": (
        nodes("m: nearest", "a: {op: matmul, in: [x, m]}"),
        "6:23",
        "by the matrices in a 8x8 grid",
        "times a whole number",
    ),
    "duplicate key": (pixelu("width: 512", "width: 256"), "4:3", "key `width`", "mine.yaml:3:3"),
    "node cycle": (nodes("a: {op: add, in: [x, b]}", "b: silu"), "6:6", "a -> b -> a", "in:"),
    "parameter cycle": (
        pixelu("width: $heads * 64", "heads: $width / 64"),
        "4:10",
        "width -> heads -> width",
        "read something else",
    ),
    "extends cycle": ("extends: mine\n", "1:10", "mine.yaml -> mine.yaml", "extends neither"),
    "recursion": (
        nodes(
            "a: outer", top="modules:\n  outer: {nodes: {a: inner}}\n  inner: {nodes: {b: outer}}\n"
        ),
        "9:22",
        "outer -> inner -> outer",
        "no recursion",
    ),
    "heads": (pixelu("heads: 10"), "3:10", "10 heads do not divide a width of 768", "8 or 12"),
    "rope": (pixelu("heads: 128"), "3:10", "128 heads on a width of 768 give 6", "96"),
    "patch": (pixelu("patch: 24"), "3:10", "patch of 24 does not divide a 256x256", "16 or 32"),
    "image size": (pixelu("image_size: 250"), "3:15", "`patch` comes to 15.625", "divide evenly"),
    "odd grid": (pixelu("image_size: 240", "patch: 16"), "3:15", "halve a 15x15", "multiples of 2"),
    "odd grid, strided": (
        pixelu("image_size: 240", "patch: 16", "downsample: conv"),
        "3:15",
        "halve a 15x15",
        "multiples of 2",
    ),
    "skip between grids": (
        nodes("small: max_pool", "a: {op: add, in: [small, x]}"),
        "6:20",
        "2x2 grid of width 12 with a 4x4 grid",
        "same level",
    ),
    "even depths": (pixelu("depths: [6, 6]"), "3:11", "`depths` is [6, 6]", "[4, 4, 4]"),
    "tap too late": (pixelu("repa_depth: 13"), "3:15", "after block 13", "12 or less"),
    "splice too late": (pixelu("context_start: 12"), "3:18", "before block 12", "less than 12"),
    "true is no number": (pixelu("width: true"), "3:10", "`width` cannot be true", "a number"),
    "below the least": (pixelu("depths: [4, 0, 4]"), "3:11", "[4, 0, 4]", "least is 1"),
    "decimal comma": (pixelu("dropout: 0,1"), "3:12", "cannot be 0,1", "0.5"),
    "empty value": (pixelu("width:"), "3:3", "`width` has no value", "remove the line"),
    "comma in flow style": (
        nodes("a: {op: linear, width: min($x.width, 5)}"),
        "5:40",
        "`5)`",
        "quote",
    ),
    "bracket in flow style": (nodes("a: {op: silu, in: x[0]}"), "5:22", "not valid YAML", "quote"),
    "tab": ("extends: jit_b16\nparams:\n\twidth: 1\n", "3:1", "not valid YAML", "not tabs"),
    "no-break space": (
        "doc: a\nextends:\xa0jit_b16\nparams: {}",
        "3:1",
        "not valid YAML",
        "no-break",
    ),
    "missing sigil": (pixelu("heads: width / 64"), "3:10", "cannot be width / 64", "$name"),
    "missing field": (nodes("a: linear"), "5:6", "`linear` needs `width`", "add `width"),
    "missing input": (nodes("a: add"), "5:6", "needs its input `y`", "in: [x, y]"),
    "wrong edge type": (nodes("a: {op: silu, in: t}"), "5:21", "is a time", "tokens, vector"),
    "wrong prediction": (nodes("a: {op: linear, width: 8}"), "2:23", "2 channels", "unpatchify"),
    "reserved name": (nodes("forward: silu"), "5:3", "`forward` cannot be a name", "another"),
    "unknown preset field": (pixelu("mlp: {op: swiglu, hiden: 3}"), "3:8", "`hiden`", "`hidden`?"),
    "windows": (
        "extends: dit_b2\nparams: {attention: {op: attention, window: 5}}",
        "2:21",
        "windows of 5",
        "divides",
    ),
    "too many keys": (
        "extends: pixsgr_b16\nparams: {top_k: [32, 64]}",
        "2:17",
        "best 64 of 32",
        "no more",
    ),
    "too few tokens": (
        "extends: pixsgr_b16\nparams: {top_k: [2048, 8]}",
        "2:17",
        "896 of the 256",
        "add up",
    ),
    "missing import": (nodes("a: up_shuffle"), "5:6", "`up_shuffle`", "imports: [lib/stages]"),
    "misspelt node": ("extends: jit_tiny\nnodes: {haed: silu}", "2:15", "nothing reads", "`head`?"),
    "bypassed node": (nodes("a: silu", "b: {op: relu, in: x}"), "5:6", "the node `a`", "remove it"),
    "field set twice": (
        pixelu("attention: {op: attention, heads: 2}"),
        "3:14",
        "`heads: 2`",
        "takes it from",
    ),
    "code": (pixelu("width: $heads.__class__"), "3:10", "has no `.__class__`", ""),
    "huge power": (pixelu("width: $heads ** 9 ** 9"), "3:10", "cannot work out", ""),
    "huge repeat": (nodes("a: {op: silu, repeat: 9999999}"), "5:25", "200,000 nodes", "fewer"),
}


@pytest.mark.parametrize("case", CASES)
def test_message(cli, write, case):
    text, place, message, hint = CASES[case]
    status, out, err = cli("check", write(text))
    assert (status, out) == (1, "")
    assert err.startswith(f"mine.yaml:{place}: "), err
    assert message in err.splitlines()[0]
    assert hint in err.partition("hint: ")[2]
    assert err.count("\nmine.yaml") == 0, "one mistake gives one message"


def test_a_problem_in_a_library_names_the_users_line_and_each_cause(cli, write):
    text = pixelu("width: 384", "depths: [2, 2, 4, 2, 2]", "image_size: 224", "patch: 16")
    place, context, hint = cli("check", write(text))[2].splitlines()
    assert place.startswith("mine.yaml:") and place.endswith(": cannot halve a 7x7 grid")
    assert context.startswith("  in body.down[1].shrink.fold (lib/stages.yaml:")
    assert context.endswith("from `image_size: 224`, `patch: 16` and `depths: [2, 2, 4, 2, 2]`")
    assert hint.startswith("  hint: the sides must be multiples of 2")


def test_a_problem_in_a_library_module_points_at_the_users_field(cli, write):
    text = nodes("a:", "  op: attention", "  heads: 5", top="imports: [lib/blocks]\n")
    assert cli("check", write(text))[2].startswith("mine.yaml:7:12: 5 heads do not divide")


def test_a_setting_is_named_as_the_place(cli):
    err = cli("info", "pixelu_b16", "--set", "heads=10")[2]
    assert err.startswith("--set heads=10: 10 heads do not divide a width of 768")
    assert "(lib/blocks.yaml:" in err


def test_independent_problems_are_reported_together(cli, write):
    text = (
        pixelu("heads: 10", "image_size: 240", "patch: 16")
        + "train: {lr: fast}\nsample: {cgf: 2}\n"
    )
    err = cli("check", write(text))[2]
    for message in ("10 heads do not divide", "halve a 15x15", "`lr` cannot be fast", "key `cgf`"):
        assert err.count(message) == 1


def test_names_are_checked_downstream_of_a_problem(cli, write):
    err = cli(
        "check", write(nodes("a: linaer", "b: {op: linear, widht: 3}", "c: {op: silu, in: q}"))
    )[2]
    assert [line.split(":")[1] for line in err.splitlines() if line[0] != " "] == ["5", "6", "7"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("widht=3", "did you mean `width`?"),
        ("lr=1e-3", "did you mean `train.lr`?"),
        ("train.lrr=1", "did you mean `lr`?"),
        ("width", "expected NAME=VALUE"),
        ("width=[1", "not valid YAML"),
        ("train.compile=maybe", "`compile` cannot be maybe"),
        ("sample.cfg_interval=1,0", "low below high"),
    ],
)
def test_bad_settings(cli, setting, message):
    status, _, err = cli("info", "jit_b16", "--set", setting)
    assert status == 1 and err.startswith(f"--set {setting}: ") and message in err


def test_an_unmet_expectation_fails_the_check_unless_a_setting_puts_it_aside(cli, write):
    name = write("extends: jit_b16\nexpect: {params: 131 M, macs: 25.224 G}\n")
    status, _, err = cli("check", name)
    assert status == 1 and "mine.yaml:2:31: `macs` is 25,222,840,320" in err and "params" not in err
    assert cli("check", name, "--set", "width=384")[0] == 0


def test_a_failed_count_of_blocks_blames_no_other_line(write):
    edits = "{'blocks[1].attn': {after: {op: conv, width: 96}}, 'blocks[-1].attn': {window: 4}}"
    with pytest.raises(archspec.SpecError, match="prefix") as caught:
        archspec.load(write(f"extends: jit_tiny\nedit: {edits}"))
    assert len(caught.value.problems) == 1
