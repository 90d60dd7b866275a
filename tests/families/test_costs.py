"""The published costs of each family, computed from the graph."""

import json
import subprocess
import sys

import pytest

import archspec
from archspec.spec.loader import SHIPPED, specs_in

VANILLA = "context_tokens=0 repa_depth=0"

# Spec, settings, parameters, MACs without attention, and GMACs with it.
PIXELU = [
    ("b16", f"{VANILLA} skip=none downsample=none", 131_099_136, 21_989_031_936, 23.197),
    ("b16", f"{VANILLA} depths=12", 131_099_136, 21_989_031_936, 23.197),
    ("b16", f"{VANILLA} skip=none", 153_659_904, 18_251_907_072, 19.082),
    ("b16", f"{VANILLA} downsample=none", 135_820_800, 23_196_991_488, 24.405),
    ("b16", VANILLA, 158_381_568, 19_459_866_624, 20.290),
    ("b16", f"{VANILLA} depths=[5,2,5]", 159_561_984, 22_479_765_504, 23.499),
    ("b16", f"{VANILLA} depths=3,6,3", 157_201_152, 16_439_967_744, 17.082),
    ("b16", f"{VANILLA} depths=2,2,4,2,2", 180_942_336, 12_636_782_592, 13.066),
    ("b16", "repa_depth=0", 158_406_144, 21_422_800_896, 22.392),
    ("b16", "", 163_715_328, 21_762_539_520, 22.731),
    ("b32", "", 165_782_016, 22_291_021_824, 23.260),
    ("l16", "", 522_849_760, 73_133_195_264, 75.717),
    ("l32", "", 525_506_272, 73_812_672_512, 76.396),
    ("h16", VANILLA, 1_159_421_032, 117_864_071_168, 120.758),
    ("h16", "repa_depth=0", 1_159_461_992, 136_317_861_888, 139.831),
    ("h16", "", 1_168_310_120, 136_884_092_928, 140.397),
    ("h32", "", 1_171_851_368, 137_790_062_592, 141.303),
]
JIT = [
    ("b16", 131_123_712, 25.223),
    ("l16", 458_877_664, 87.944),
    ("h16", 952_514_368, 181.946),
    ("h32", 956_055_616, 182.852),
    ("g16", 2_007_130_000, 383.743),
]


@pytest.fixture
def info(cli):
    def info(spec, settings=""):
        status, out, err = cli("info", spec, "--json", *(f"--set={s}" for s in settings.split()))
        assert status == 0, err
        return json.loads(out)

    return info


@pytest.mark.parametrize(("size", "settings", "params", "plain_macs", "gmacs"), PIXELU)
def test_pixelu(info, size, settings, params, plain_macs, gmacs):
    found = info(f"pixelu_{size}", settings)
    assert found["params"] == params
    assert found["macs"] - found["attention_macs"] == found["macs_without_attention"] == plain_macs
    assert round(found["macs"] / 1e9, 3) == gmacs


@pytest.mark.parametrize(("size", "params", "gmacs"), JIT)
def test_jit(info, size, params, gmacs):
    found = info(f"jit_{size}")
    assert (found["params"], round(found["macs"] / 1e9, 3)) == (params, gmacs)


@pytest.mark.parametrize(
    ("spec", "params"),
    [
        ("dit_b2", 130_303_504),
        ("dit_xl2", 674_816_272),
        ("uvit_l2", 286_763_172),
        ("uvit_h2", 500_832_016),
        ("ddt_xl2", 674_646_352),
    ],
)
def test_models_that_were_published_on_latents(info, spec, params):
    assert info(spec, "channels=4")["params"] == params


@pytest.mark.parametrize(
    ("settings", "params", "gflops"),
    [
        ("depths=0,12,0 head_type=linear early_prediction=false", 131_123_712, 47.602),
        ("depths=2,10,0 head_type=linear early_prediction=false", 114_812_800, 41.967),
        ("depths=2,10,0 head_type=linear", 116_585_344, 42.271),
        ("", 119_388_787, 51.417),
    ],
)
def test_pixsgr(info, settings, params, gflops):
    found = info("pixsgr_b16", settings)
    assert (found["params"], round(found["flops_without_attention"] / 1e9, 3)) == (params, gflops)


def test_sparse_attention_costs_its_keys(info):
    fine = (
        info("pixsgr_b16")["attention_macs"] - info("pixsgr_b16", "depths=2,10,0")["attention_macs"]
    )
    assert fine == 2 * 32**2 * (64 + 32) * 192


@pytest.mark.slow
@pytest.mark.parametrize("path", specs_in(SHIPPED), ids=lambda path: path.stem)
def test_each_shipped_spec_costs_what_tracing_finds(cli, path):
    """The large ones keep their depth and their grids, and are made narrow."""
    settings = ["width=64", "heads=1" if "ddpm" in path.stem else "heads=2"]
    if "hdit" in path.stem:
        settings = [f"widths={[64] * len(archspec.load(path).graph.params['widths'])}"]
    flags = [] if "tiny" in path.stem else [f"--set={setting}" for setting in settings]
    status, out, err = cli(
        "check", path, "--trace", *flags, *["--set=narrow=32"] * ("sgr" in path.stem)
    )
    assert status == 0 and "as traced" in out, err


def test_sampling_costs_what_the_model_without_its_side_outputs_does(info):
    without = info("pixelu_b16", "repa_depth=0")
    sampling = info("pixelu_b16")["sampling"]
    assert sampling == {key: without[key] for key in sampling}


def test_the_nodes_add_up(info):
    found = info("pixelu_b16")
    for figure in ("params", "macs", "attention_macs"):
        assert sum(node[figure] for node in found["nodes"] if node["primitive"]) == found[figure]


@pytest.mark.parametrize("path", specs_in(SHIPPED), ids=lambda path: path.stem)
def test_each_shipped_spec_meets_its_expectations(cli, path):
    status, _, err = cli("check", path)
    assert status == 0, err


@pytest.mark.parametrize("command", ["info", "check", "compile"])
def test_specs_are_handled_without_torch(command):
    script = (
        "import sys, atexit; from archspec.cli import main\n"
        "atexit.register(lambda: print('torch' in sys.modules))\n"
        f"main([{command!r}, 'pixelu_h16'])"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines()[-1] == "False"
