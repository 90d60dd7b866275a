"""Each recipe of the cookbook, at a small size: against a trace, and against the change by hand."""

import re

import pytest
import torch
import torch.nn.functional as F
from support import ROOT, example_inputs, randomised
from torch import nn

import archspec
from archspec.graph.canonical import architecture
from archspec_runtime.analysis.trace import trace_differences

PAGE = (ROOT / "docs" / "cookbook.md").read_text()
RECIPES = dict(re.findall(r"^### (.*?)\n.*?```yaml\n(.*?)```", PAGE, re.DOTALL | re.MULTILINE))
WIDTH, HEADS = 96, 12
SMALL = {"image_size": 16, "patch": 1, "width": WIDTH, "heads": HEADS, "classes": 3}
DEPTHS = {"pixelu_b16": [3, 1, 3], "uvit_s2": [1, 1, 1]}
BY_HAND = {}


def specs(title, write):
    """The family, and the recipe."""
    family = re.match(r"extends: (\w+)", RECIPES[title])[1]
    sizes = SMALL | {"depths": DEPTHS.get(family, [3])}
    if family == "jit_b16":
        sizes["context_start"] = 1
    narrow = {"widths": [48, 96]} if "widths" in RECIPES[title] else {}
    return archspec.load(family, **sizes), archspec.load(write(RECIPES[title]), **sizes, **narrow)


def test_there_are_twelve_recipes_of_one_line():
    assert len(RECIPES) == 12
    for text in RECIPES.values():
        lines = text.partition("modules:")[0].replace("edit:\n", "edit:").splitlines()
        assert len(lines) == 2 and lines[1].startswith(("edit:", "params:"))


@pytest.mark.parametrize("title", RECIPES)
def test_a_recipe_changes_the_model_and_counts_as_traced(title, write):
    plain, edited = specs(title, write)
    assert architecture(plain.graph) != architecture(edited.graph)
    assert trace_differences(edited) == []
    assert sum(p.numel() for p in archspec.build(edited).parameters()) == edited.graph.cost.params


def by_hand(title):
    return lambda change: BY_HAND.setdefault(title, change)


def named(model, last):
    return [(key, layer) for key, layer in model.named_modules() if key.split(".")[-1] == last]


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@by_hand("One set of weights for an encoder stage")
def _(model, weights):
    first, *others = (model.get_submodule(f"body.down.0.stage.{n}") for n in range(3))
    for block in others:
        block.load_state_dict(first.state_dict())


@by_hand("GEGLU in the decoder alone")
def _(model, weights):
    def geglu(key, x):
        a, b = F.linear(x, weights[f"{key}.up.weight"], weights[f"{key}.up.bias"]).chunk(2, -1)
        return F.linear(F.gelu(a) * b, weights[f"{key}.down.weight"], weights[f"{key}.down.bias"])

    for key, _ in named(model, "ffn"):
        if key.startswith("body.up"):
            model.set_submodule(key, Function(lambda x, key=key: geglu(f"{key}.gated", x)))


@by_hand("A skip gated by the condition")
def _(model, weights):
    seen = {}
    model.cond.register_forward_hook(lambda layer, inputs, cond: seen.update(cond=cond))

    def fuse(key, x, skip):
        logit = F.linear(seen["cond"], weights[f"{key}.logit.weight"], weights[f"{key}.logit.bias"])
        return x + logit.sigmoid()[:, None] * skip

    for key, _ in named(model, "fuse"):
        model.set_submodule(key, Function(lambda x, skip, key=key: fuse(key, x, skip)))


@by_hand("LayerNorm for every RMSNorm")
def _(model, weights):
    for key, _ in named(model, "norm1") + named(model, "norm2") + named(model, "norm"):
        norm = nn.LayerNorm(WIDTH, eps=1e-6)
        norm.load_state_dict({name: weights[f"{key}.{name}"] for name in ("weight", "bias")})
        model.set_submodule(key, norm)


@by_hand("No MLP in the first two blocks")
def _(model, weights):
    for number in range(2):
        model.set_submodule(f"body.{number}.ffn", Function(torch.zeros_like))


@by_hand("A learned scale on each branch")
def _(model, weights):
    for key, branch in named(model, "attn") + named(model, "ffn"):
        [gain] = [value for name, value in weights.items() if name.startswith(f"{key}_after.")]
        branch.register_forward_hook(lambda layer, inputs, x, gain=gain: x * gain)


@by_hand("Grouped-query attention")
def _(model, weights):
    for key, layer in named(model, "qkv"):
        for name in ("weight", "bias"):
            q, k, v = weights[f"{key}.{name}"].unflatten(0, (20, -1)).split([HEADS, 4, 4])
            repeated = [q, k.repeat_interleave(3, 0), v.repeat_interleave(3, 0)]
            getattr(layer, name).data = torch.cat(repeated).flatten(0, 1)


@by_hand("Stochastic depth that grows with the block")
def _(model, weights):
    def drop(x, p):
        return x * x.new_empty(len(x), 1, 1).bernoulli_(1 - p) / (1 - p) if p else x

    for key, branch in named(model, "attn") + named(model, "ffn"):
        p = 0.1 * int(key.split(".")[1]) / 11
        branch.register_forward_hook(lambda layer, inputs, x, p=p: drop(x, p))


@pytest.mark.parametrize("title", BY_HAND)
@torch.no_grad()
def test_a_recipe_equals_the_change_made_by_hand(title, write):
    plain, edited = (randomised(archspec.build(spec)) for spec in specs(title, write))
    weights, own = edited.state_dict(), plain.state_dict()
    fitting = {key: value for key, value in weights.items() if key in own}
    plain.load_state_dict({k: v for k, v in fitting.items() if v.shape == own[k].shape}, False)
    inputs = example_inputs(edited.spec, count=2)

    def output(model):
        torch.manual_seed(0)
        return model(*inputs)

    assert not torch.allclose(output(plain), output(edited), atol=1e-3)
    BY_HAND[title](plain, weights)
    torch.testing.assert_close(output(plain), output(edited), atol=1e-4, rtol=1e-4)
