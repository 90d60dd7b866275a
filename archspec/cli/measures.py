"""Commands that measure a model."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Context, Option

from archspec.api import load_with
from archspec.cli.options import (
    Device,
    Devices,
    Ema,
    EmaWidth,
    Force,
    Guide,
    GuideStep,
    Json,
    ModelPath,
    Plugins,
    Settings,
    SpecName,
    launch_ranks,
    model_overrides,
    overrides,
    result,
)
from archspec.outputs import refuse_existing
from archspec.spec.metrics import METRICS
lazy from archspec.cli.tables import table
lazy from archspec_runtime import load_model
lazy from archspec_runtime.analysis import bench as timing
lazy from archspec_runtime.analysis import figures
lazy from archspec_runtime.scoring.display import NAMES, heading, number, protocol_text
lazy from archspec_runtime.scoring.sweep import score_with
lazy from archspec_runtime.store.ema import width_name
lazy from archspec_runtime.system.devices import pick_device
lazy from archspec_runtime.system.ranks import process_group

_BENCH = """\
{name}: {execution}, batch {batch_size}
training  {training_images_per_second:10,.1f} images/s  {training_share:4.0%} of matmul throughput
sampling  {sampling_images_per_second:10,.2f} images/s  {sampling_share:4.0%} of matmul throughput
A step takes {step_seconds:.3g} s and {gib:.1f} GiB. Large matmuls run at {gflops:,.0f} GFLOP/s."""


def score(
    context: Context,
    source: Annotated[str, Argument(metavar="A", help="A model, a folder of images or a .npz.")],
    reference: Annotated[
        str | None,
        Option(metavar="B", help="A data set or a statistics file. [default: the model's data]"),
    ] = None,
    n: Annotated[int | None, Option("--n", help="How many images a model draws.")] = None,
    metrics: Annotated[str | None, Option(help=f"Some of {','.join(METRICS)}.")] = None,
    protocol: Annotated[str | None, Option(help="jit (even labels) or adm (random ones).")] = None,
    ema: Annotated[str, Option(help="EMAs to try, with commas between, or `all`.")] = "",
    ema_width: Annotated[str, Option(help="Post-hoc EMAs to try, as in 0.05,0.07,0.1.")] = "",
    cfg: Annotated[str, Option(help="Guidance scales to try, with commas between.")] = "",
    autoguidance: Annotated[str, Option(help="Its scales to try. It needs a guide.")] = "",
    guide: Guide = None,
    guide_step: GuideStep = None,
    search: Annotated[
        str | None, Option(metavar="cfg|autoguidance", help="Find this scale's best value.")
    ] = None,
    solver: Annotated[str | None, Option(help="As for `sample`.")] = None,
    steps: Annotated[int | None, Option(help="Solver steps.")] = None,
    seed: Annotated[int | None, Option(help="For the noise and the labels.")] = None,
    inception_weights: Annotated[
        str | None, Option(metavar="F", help="torch-fidelity's weights. [default: download]")
    ] = None,
    save_reference: Annotated[
        Path | None, Option(metavar="F.npz", help="Also write the reference's statistics.")
    ] = None,
    as_json: Json = False,
    settings: Settings = None,
    plugins: Plugins = None,
    device: Device = "auto",
    devices: Devices = 1,
) -> None:
    """FID, sFID, IS, precision, recall and the Fréchet distance on DINOv2 features.

    Example: archspec score runs/first --reference photos --n 10000 --ema all --cfg 1,2,3
    """
    changes = model_overrides(settings, "sample", solver=solver, steps=steps)
    changes += overrides(None, "sample", guide=guide, guide_step=guide_step)
    changes += overrides(
        None, "score", reference=reference, samples=n, protocol=protocol, seed=seed, search=search
    )
    changes += overrides(
        None, "score", metrics=_listed(metrics) or None, inception_weights=inception_weights
    )
    scales = {"cfg": _numbers(cfg, "cfg"), "autoguidance": _numbers(autoguidance, "autoguidance")}
    widths = _numbers(ema_width, "ema-width")
    launch_ranks(context, devices)
    with process_group(device) as ranks:
        emas = [*_listed(ema), *map(width_name, widths)]
        results = score_with(source, changes, ranks, emas, scales, save_reference)
    shown = results if len(results) > 1 else results[0]
    result(json.dumps(shown, indent=2) if as_json else _scores_text(results))


def analyze(
    figure: Annotated[
        Literal["trajectory", "tsne", "spectrum"], Argument(metavar="trajectory|tsne|spectrum")
    ],
    model: ModelPath,
    out: Annotated[Path, Option(help="A .png, .pdf or .svg file.")],
    node: Annotated[
        list[str] | None,
        Option(help="As `info` names it. Repeatable. [default: the block halfway; or all blocks]"),
    ] = None,
    data: Annotated[str | None, Option(help="Real images. [default: the model's data]")] = None,
    n: Annotated[int | None, Option("--n", min=1, max=10**5, help="How many images.")] = None,
    t: Annotated[float, Option("--t", min=0, max=1, help="Their time: 0 is noise, 1 clean.")] = 0.5,
    seed: Annotated[int, Option(min=0, max=2**63 - 1, help="For the noise and the images.")] = 0,
    ema: Ema = None,
    ema_width: EmaWidth = None,
    settings: Settings = None,
    plugins: Plugins = None,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Draw the predicted image along sampling, a t-SNE of features, or their spectrum.

    Example: archspec analyze spectrum runs/first --out spectrum.png
    """
    changes = model_overrides(settings)
    if out.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise BadParameter("name a .png, .pdf or .svg file", param_hint="--out")
    refuse_existing(out, force)
    loaded = load_model(model, ema, ema_width).to(pick_device(device))
    loaded.spec = load_with(loaded.spec, changes)
    if figure == "trajectory":
        figures.trajectory(loaded, out, node or [], n or 6, seed, data)
    elif figure == "tsne":
        figures.tsne(loaded, out, node or [], figures.Probe(data, n or 1000, t, seed))
    else:
        shares = figures.spectrum(loaded, out, node or [], figures.Probe(data, n or 256, t, seed))
        print(
            table(
                [["node", "high-frequency share"], *([k, f"{v:.1%}"] for k, v in shares.items())],
                "<>",
            )
        )
    print(out)


def bench(
    spec: SpecName,
    batch_size: Annotated[int, Option(help="Images in a step on this one device.")] = 32,
    seconds: Annotated[float, Option(min=0, max=3600, help="For each timing.")] = 3,
    as_json: Json = False,
    settings: Settings = None,
    plugins: Plugins = None,
    device: Device = "auto",
) -> None:
    """Time a training step and sampling on this device, as a long run would have them.

    Example: archspec bench pixelu_b16 --batch-size 128
    """
    checked = load_with(spec, overrides(settings, "train", batch_size=batch_size))
    found: dict[str, Any] = timing.bench(checked, pick_device(device), seconds)
    gib, gflops = found["peak_bytes"] / 2**30, 2 * found["product_macs_per_second"] / 1e9
    text = _BENCH.format(**found, name=checked.name, gib=gib, gflops=gflops)
    print(json.dumps(found, indent=2) if as_json else text)


def _listed(text: str | None) -> list[str]:
    return (text or "").replace(",", " ").split()


def _numbers(text: str, flag: str) -> list[float]:
    try:
        return [float(number) for number in _listed(text)]
    except ValueError:
        raise BadParameter("give numbers, with commas between", param_hint=f"--{flag}") from None


def _scores_text(results: list[dict[str, Any]]) -> str:
    protocol = results[0]["protocol"]
    metrics = [metric for metric in NAMES if metric in results[0]]
    usual = {"autoguidance": 1.0}  # which a score leaves out
    swept = [
        key
        for key in ("step", "ema", "cfg", "autoguidance")
        if any(r.get("sampled", {}).get(key) is not None for r in results)
    ]
    rows = [
        [*(str((usual | r["sampled"])[k]) for k in swept), *(number(r[m]) for m in metrics)]
        for r in results
    ]
    headings = [*swept, *(heading(metric, [protocol]) for metric in metrics)]
    return f"{table([headings, *rows], '>' * len(headings))}\n\n{protocol_text(protocol)}"
