"""Each pass against the plain model, and the step's other promises."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import graphs, load_data
from support import TINY, example_inputs, randomised
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import archspec
from archspec.graph.passes import align_widths, fold_copies, layer_options
from archspec.ops.linear import Linear
from archspec.ops.pointwise import Silu
from archspec_runtime.analysis.bench import random_batch, ready_trainer
from archspec_runtime.system.execution import Execution

EAGER = Execution(torch.device("cpu"), "fp32", compiled=False)


def assert_tuning_keeps_the_model(spec):
    """Its outputs, its gradients and its keys, also in the twin that samples."""
    plain = randomised(archspec.build(spec)).eval()
    tuned = EAGER.prepare(copy.deepcopy(plain), spec.graph)
    twin = EAGER.for_inference(plain, spec.graph)
    inputs, names = example_inputs(spec), list(spec.graph.outputs)
    results = [model(*inputs, outputs=names) for model in (plain, tuned, twin)]
    for outputs in results[:2]:
        sum(x.tanh().mean() for x in outputs.values() if x.requires_grad).backward()
    gradients = [{key: p.grad for key, p in m.named_parameters()} for m in (plain, tuned)]
    close = {"rtol": 1e-3, "atol": 1e-4, "equal_nan": True}
    torch.testing.assert_close(results[1:], [results[0]] * 2, **close)
    torch.testing.assert_close(*gradients, **close)
    torch.testing.assert_close(tuned.state_dict(), plain.state_dict(), rtol=0, atol=0)


def around(nodes, side=4, tap=None):
    """A model with `nodes` on a grid of width 12. `tap` is a second reader of one of them."""
    return load_data(
        {
            "inputs": {
                "z": {"type": "image", "size": [side, 2 * side], "channels": 12},
                "t": "time",
            },
            "nodes": {"tokens": {"op": "patchify", "in": "z", "patch": 1}, **nodes},
            "outputs": {"prediction": "z", "last": list(nodes)[-1], "tap": tap or "tokens"},
        }
    )


@settings(max_examples=60)
@given(
    factor=st.integers(2, 4),
    kernel=st.sampled_from([1, 3, 5]),
    groups=st.sampled_from([1, 2, 4]),
    stride=st.sampled_from([1, 1, 2]),
    bias=st.booleans(),
    is_tapped=st.sampled_from([False, False, True]),
)
def test_a_convolution_takes_over_the_copying_before_it(factor, stride, is_tapped, **fields):
    nodes = {
        "copies": {"op": "nearest", "factor": factor},
        "conv": {"op": "conv", "width": 8, "stride": stride, **fields},
    }
    spec = around(nodes, side=6, tap="copies" if is_tapped else None)
    assert bool(list(layer_options(spec.graph, (fold_copies,)))) == (stride == 1 and not is_tapped)
    assert_tuning_keeps_the_model(spec)


BETWEEN = [{"op": "glu"}, {"op": "glu", "activation": "gelu"}, {"op": "gelu"}, {"op": "relu"}]
BETWEEN += [{"op": "dropout", "p": 0.5}, {"op": "rms_norm"}]
BETWEEN += [{"op": "sigmoid"}, {"op": "tanh"}, {"op": "drop_path", "p": 0.5}]


@pytest.mark.slow
@settings(max_examples=100)
@given(
    layers=st.lists(
        st.tuples(
            st.integers(1, 33), st.booleans(), st.lists(st.sampled_from(BETWEEN), max_size=3)
        ),
        min_size=1,
        max_size=3,
    ),
    is_tapped=st.sampled_from([False, False, True]),
)
def test_hidden_widths_are_padded_with_zeros(layers, is_tapped):
    nodes, expected = {}, 0
    for index, (width, bias, between) in enumerate(layers):
        parts = 2 ** sum(node["op"] == "glu" for node in between)
        nodes[f"up{index}"] = {"op": "linear", "width": width * parts, "bias": bias}
        nodes |= {f"between{index}_{at}": node for at, node in enumerate(between)}
        is_free = {"op": "rms_norm"} not in between and not (is_tapped and index == 0)
        expected += 2 * (is_free and width % 16 > 0)
    spec = around(nodes | {"down": {"op": "linear", "width": 5}}, tap="up0" if is_tapped else None)
    assert len(list(layer_options(spec.graph, (align_widths,)))) == expected
    assert_tuning_keeps_the_model(spec)


@pytest.mark.slow
@settings(max_examples=40)
@given(graphs())
def test_drawn_graphs_are_kept(data):
    assert_tuning_keeps_the_model(load_data(data))


@pytest.mark.parametrize("name", TINY)
def test_each_family_is_kept(name):
    assert_tuning_keeps_the_model(archspec.load(name))


def test_marks_reach_the_layers_inside_blocks():
    spec = archspec.load("jit_tiny", width=32, heads=2)
    model, widths = EAGER.prepare(archspec.build(spec), spec.graph), []
    model.body[1].ffn.down.register_forward_pre_hook(lambda _, x: widths.append(x[0].shape[-1]))
    model(*example_inputs(spec))
    assert (widths, model.body[1].ffn.down.in_features) == ([96], 85)


def test_folding_leaves_16_products_of_36():
    spec = archspec.load("ddpm_unet_tiny")
    plain = archspec.build(spec)

    def flops(model):
        with FlopCounterMode(display=False) as counter:
            model.up[1].grow(torch.zeros(1, 256, 32))
        return counter.get_total_flops()

    assert 36 * flops(EAGER.for_inference(plain, spec.graph)) == 16 * flops(plain)


class Calls(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        self.names = {*getattr(self, "names", ()), function.overloadpacket.__name__}
        return function(*arguments, **keywords or {})


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
@pytest.mark.parametrize("name", ["pixelu_tiny", "pixsgr_tiny", "ddpm_unet_tiny"])
def test_a_step_reads_no_value_back(name, optimizer):
    """Each of these calls would make the host wait for a GPU."""
    spec = archspec.load(name, train={"batch_size": 2, "optimizer": optimizer})
    trainer, batch = ready_trainer(spec, EAGER), random_batch(spec, EAGER.device)
    with Calls() as calls:
        trainer.train_step(batch)
    assert "_fused_adamw_" in calls.names
    assert not calls.names & {"_local_scalar_dense", "nonzero", "equal", "masked_select"}


def test_a_users_variant_of_an_op_inherits_no_promise():
    class _Own(Linear):
        pass

    class _Softmax(Silu):
        formula = "{x}.softmax(-1)"

    assert (Linear.pads, Silu().channelwise()) == (True, 1)
    assert (_Own.pads, _Softmax().channelwise()) == (False, 0)


@pytest.mark.parametrize("change", ["hook", "wrapper", "removal"])
def test_a_model_that_its_user_has_changed_is_left_as_it_is(change):
    model = randomised(archspec.build("jit_tiny", width=32, heads=2)).eval()
    block, inputs = model.body[0], example_inputs(model.spec)
    if change == "hook":
        block.ffn.up.register_forward_hook(lambda _, __, x: x.flip(-1))
    elif change == "wrapper":
        block.ffn.up = torch.nn.Sequential(block.ffn.up)
    else:
        block.ffn = torch.nn.Identity()
    torch.testing.assert_close(
        EAGER.for_inference(model, model.spec.graph)(*inputs), model(*inputs)
    )
