"""Each CUDA path against the CPU's result. Without a GPU these fail, and are not skipped."""

import copy

import pytest
import torch
from small_runs import RECIPE, column, state
from support import (
    MICRO,
    TINY,
    assert_same_attention,
    assert_same_heads,
    example_inputs,
    randomised,
)

import archspec
from archspec.nn.attention import sparse
from archspec_runtime import load_model, sample, score, train
from archspec_runtime.analysis.bench import bench, random_batch, ready_trainer
from archspec_runtime.data.batches import Examples
from archspec_runtime.data.sources import open_data
from archspec_runtime.sampling.sampler import Sampler
from archspec_runtime.system.execution import Execution
from archspec_runtime.system.seeds import gaussian
from archspec_runtime.training.state import state_of

pytestmark = pytest.mark.gpu
CPU, GPU = torch.device("cpu"), torch.device("cuda")


@pytest.fixture(autouse=True)
def without_tf32():
    convolutions = torch.backends.cudnn.conv
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    yield
    convolutions.fp32_precision = before


def distance(found, expected):
    return ((found.float().cpu() - expected).norm() / expected.norm()).item()


def assert_like_the_cpu(spec, execution, within):
    plain = randomised(archspec.build(spec))
    tuned = execution.prepare(copy.deepcopy(plain), spec.graph)

    def both_ways(model, way):
        with way.autocast():
            x = model(*(x.to(way.device) for x in example_inputs(spec, 4)))
        x.float().square().mean().backward()
        return x, torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])

    pairs = both_ways(tuned, execution), both_ways(plain, Execution(CPU, "fp32", False))
    assert max(map(distance, *pairs, strict=True)) < within


@pytest.mark.parametrize(("precision", "within"), [("fp32", 2e-3), ("bf16", 0.15)])
@pytest.mark.parametrize("name", TINY)
def test_each_family(name, precision, within):
    assert_like_the_cpu(archspec.load(name), Execution(GPU, precision, False), within)


@pytest.mark.parametrize("attention", ["window", "neighbourhood"])
def test_local_attention(attention):
    spec = archspec.load("pixsgr_tiny", fine_attention=attention)
    assert_like_the_cpu(spec, Execution(GPU, "fp32", False), 2e-3)


@pytest.mark.parametrize(
    ("name", "kernels"),
    [("jit_tiny", "torch"), ("pixsgr_tiny", "torch"), *((name, "triton") for name in TINY)],
)
def test_compiled(name, kernels):
    assert_like_the_cpu(archspec.load(name), Execution(GPU, "fp32", True, kernels), 2e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("sizes", [(1024, 16, 64, False), (35, 20, 17, True)])
def test_the_sparse_kernel(dtype, sizes):
    from archspec_runtime.system.kernels import sparse as kernels

    assert_same_attention(kernels.sparse, GPU, dtype, *sizes)
    assert_same_attention(sparse, GPU, torch.float32, *sizes)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("sizes", [(64, 3, (5, 5), 2), (80, 2, (3, 7), 0)])
def test_the_head_kernel(dtype, sizes):
    assert_same_heads(GPU, dtype, *sizes)


@pytest.mark.parametrize("shape", [(1, 5, 5), (3, 256, 256), (3, 512, 512), (3, 700, 700)])
def test_the_noise_is_torchs_own(shape):
    """Which stored runs were trained on."""
    seeds = [0, 12345, 2**64 - 3]
    generators = (torch.Generator(GPU).manual_seed(seed) for seed in seeds)
    expected = torch.stack([torch.randn(shape, device=GPU, generator=g) for g in generators])
    assert expected.std() > 0.5
    torch.testing.assert_close(gaussian(seeds, shape, GPU), expected, atol=1e-4, rtol=0)


def test_replayed_steps_are_the_plain_ones():
    """With dropout, and with a validation's mode between two of them."""
    recipe = {"batch_size": 8, "warmup_steps": 0}
    spec = archspec.load("pixelu_tiny", **MICRO, dropout=0.3, train=recipe)
    replayed, plain = (ready_trainer(spec, Execution(GPU, "bf16", False)) for _ in range(2))
    plain.cuda_graphs, batches = None, [random_batch(spec, GPU) for _ in range(5)]

    def figures(trainer):
        for batch in batches:
            yield trainer.train_step(batch)
            with trainer.evaluating():
                pass

    found, expected = list(figures(replayed)), list(figures(plain))
    assert len(replayed.cuda_graphs.recorded) == 1
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    torch.testing.assert_close(state_of(replayed), state_of(plain), rtol=0, atol=0)


@pytest.mark.parametrize("name", TINY)
def test_replayed_samples_are_the_plain_ones(name):
    """With and without guidance, and with a shorter last batch."""
    spec = archspec.load(name, sample={"steps": 6, "cfg_interval": [0.4, 1]})
    sampler = Sampler(randomised(archspec.build(spec)), spec.sample, GPU, 8, 3)
    batch = random_batch(archspec.load(spec, train={"batch_size": 8}), GPU)
    found, replayed = sampler(batch.conditions, batch.noise), sampler.guided.model
    sampler.guided.model = replayed.model
    assert len(replayed.cuda_graphs.recorded) >= 2
    assert found.isfinite().all() and torch.equal(found, sampler(batch.conditions, batch.noise))


def test_float8_when_compiled():
    if torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this card has no float8")
    assert_like_the_cpu(archspec.load("jit_tiny"), Execution(GPU, "fp8", True, "triton"), 0.3)


def test_batches_arrive_whole_behind_other_work():
    examples = Examples(open_data("digits"), archspec.load("pixelu_tiny"))
    spans = [range(start, start + 64) for start in range(0, 1280, 64)]
    busy, found = torch.ones(2048, 2048, device=GPU), []
    for batch in examples.batches(spans, GPU):
        found.append((batch.x + 0 * (busy @ busy)[0, 0], batch.y.clone(), batch.t.clone()))
    expected = [(batch.x, batch.y, batch.t) for batch in examples.batches(spans, CPU)]
    torch.testing.assert_close(found, expected, check_device=False)


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_the_host_never_waits_inside_a_step(optimizer):
    spec = archspec.load("pixsgr_tiny", train={"optimizer": optimizer})
    trainer, batch = ready_trainer(spec, Execution(GPU, "bf16", False)), random_batch(spec, GPU)
    for _ in range(2):  # the second is recorded
        trainer.train_step(batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        figures = trainer.train_step(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert figures["loss"].isfinite()


def test_a_run_resumes():
    for folder, steps in ("whole", 12), ("resumed", 6), ("resumed", 12):
        recipe = RECIPE | {"steps": steps, "precision": "fp32"}
        train("pixelu_tiny", folder, GPU.type, **MICRO, train=recipe)
    torch.testing.assert_close(state("resumed")["raw"], state("whole")["raw"], atol=1e-3, rtol=0)


def test_a_tiny_model_learns_samples_and_scores(scoring):
    run = train("pixelu_tiny", "run", GPU.type, train={"steps": 300}, score=scoring)
    assert column(run)[-1] < column(run)[0] / 3
    model, labels = load_model(run), list(range(10))
    expected = sample(model, labels, seed=0, precision="fp32")
    assert distance(sample(model.to(GPU), labels, seed=0, precision="fp32"), expected) < 1e-3
    assert distance(sample(model, labels, seed=0, precision="bf16"), expected) < 0.1
    settings = {"score": scoring, "sample": {"precision": "fp32"}}
    [on_gpu] = score(run, device=GPU.type, **settings)
    (run / "scores.jsonl").unlink()
    [on_cpu] = score(run, device="cpu", **settings)
    assert on_gpu["fd_dinov2"] == pytest.approx(on_cpu["fd_dinov2"], rel=1e-2)


def test_bench():
    found = bench(archspec.load("pixelu_tiny", train={"compile": False}), GPU, seconds=0.1)
    assert 0 < found["training_share"] < 1 and found["peak_bytes"] > 0
