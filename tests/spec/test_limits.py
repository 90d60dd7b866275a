"""Input past a limit is refused after little work, and work grows with a model's size.

Work is counted in Python calls, which unlike seconds are the same on any machine.
"""

import sys
from contextlib import suppress

import pytest
from support import HEADER

import archspec
from archspec.codegen.source import generate

MOST_CALLS = 4_000_000  # about a second


def calls_in(task):
    count = 0

    def tally(frame, event, argument):
        nonlocal count
        count += event == "call"

    sys.setprofile(tally)
    try:
        with suppress(archspec.SpecError):
            task()
    finally:
        sys.setprofile(None)
    return count


def model(node, modules=""):
    ends = "image: {op: unpatchify, patch: 2}"
    return f"{HEADER}nodes: {{x: {{op: patchify, patch: 2}}, a: {node}, {ends}}}\n{modules}"


def chain(line, count):
    return "".join(
        line.replace("THIS", str(i)).replace("LAST", str(i - 1)) for i in range(1, count)
    )


def nested(count, depth):
    return f"{{repeat: {count}, nodes: {{b: " * depth + "silu" + "}}" * depth


DOUBLING = "  mTHIS: {params: {n: int}, nodes: {a: {op: mLAST, n: %s}, b: {op: mLAST, n: %s}}}\n"
MODULES = "modules:\n  m0: {params: {n: int}, nodes: {a: silu}}\n"
PAST = {
    "bytes": ("extends: jit_tiny\n" + "#" * 1_000_000, "1,000,000 bytes"),
    "nesting": ("a: " + "[" * 100_000, "50 deep"),
    "nesting by blocks": ("a:\n " + "- " * 100_000, "50 deep"),
    "nesting by aliases": ("a0: &a0 []\n" + chain("aTHIS: &aTHIS [*aLAST]\n", 60), "50 deep"),
    "an alias of itself": ("a: &a [*a]", "50 deep"),
    "aliases": ("a0: &a0 [x]\n" + chain("aTHIS: &aTHIS [*aLAST, *aLAST]\n", 40), "500,000 values"),
    "aliases of text": (f"a: &a {'x' * 50_000}\nb: [{'*a,' * 1100}]", "500,000 values"),
    "an expression": (f"extends: jit_tiny\nparams: {{heads: $width{' + 1' * 200}}}", "500 char"),
    "a range": ("extends: jit_tiny\nparams: {dropped: range($width ** 5)}", "10,000 items"),
    "lists of lists": (
        "extends: jit_tiny\nparams:\n  p0: {default: 1, doc: a}\n"
        + chain("  pTHIS: {default: [$pLAST, $pLAST], doc: a}\n", 60),
        "10,000 items",
    ),
    "blocks": ("extends: pixelu_h16\nparams: {depths: [8, 19000, 8]}", "200,000 nodes"),
    "a repeat": (model("{op: identity, repeat: 1e15}"), "200,000 nodes"),
    "repeats of repeats": (model(nested(10, 9)), "200,000 nodes"),
    "modules of modules": (
        model("{op: m19, n: 1}", MODULES + chain(DOUBLING % (1, 1), 20)),
        "200,000 nodes",
    ),
    "different modules": (
        model("{op: m19, n: 1}", MODULES + chain(DOUBLING % ("2 * $n", "2 * $n + 1"), 20)),
        "2,000 different ways",
    ),
    "edits": ("extends: jit_tiny\nedit:\n" + "- attn: {window: 2}\n" * 1000, "500 edits"),
    "inserts beside inserts": (
        "extends: jit_tiny\nedit:\n" + "- op(silu): {after: silu}\n" * 25,
        "50 nodes beside",
    ),
    "deep modules": (model("{op: m29, n: 1}", MODULES + chain(DOUBLING % (1, 1), 30)), "20 deep"),
}


@pytest.mark.parametrize("case", PAST)
def test_refused_at_once(write, case):
    text, limit = PAST[case]
    name = write(text)
    assert calls_in(lambda: archspec.load(name)) < MOST_CALLS
    with pytest.raises(archspec.SpecError, match=limit):
        archspec.load(name)


@pytest.mark.parametrize("key", ["extends", "imports"])
def test_files_that_build_on_each_other(write, key):
    write("doc: The end.", "f0.yaml")
    for number in range(1, 60):
        write(f"{key}: [f{number - 1}, f{number - 1}]", f"f{number}.yaml")
    assert calls_in(lambda: archspec.load(write("extends: [f40, jit_tiny]"))) < MOST_CALLS
    assert archspec.load("mine.yaml").graph.blocks
    with pytest.raises(archspec.SpecError, match="50 deep"):
        archspec.load("f59.yaml")


@pytest.mark.slow
def test_ten_times_the_blocks_take_ten_times_the_work_or_less():
    def work(times):
        depths = [8 * times, 20 * times, 8 * times]
        return calls_in(lambda: generate(archspec.load("pixelu_h16", depths=depths)))

    work(1)  # which reads the files
    assert work(10) < 10 * work(1) and work(50) < 10 * work(5)


@pytest.mark.slow
def test_a_model_within_the_limits_is_not_judged_by_an_odd_iteration(write):
    late = "{op: add, in: [_, late], repeat: 3000}"
    text = model(late).replace("patch: 2}}", "patch: 2}, late: {op: silu, in: x, repeat: 3000}}")
    assert archspec.load(write(text)).graph.size == 6002
    stem = "stem: {op: silu, repeat: 400, when: $level == 0}"
    text = model(f"{{repeat: {{level: 6000}}, nodes: {{{stem}, b: relu}}}}")
    assert archspec.load(write(text)).graph.size == 6402
