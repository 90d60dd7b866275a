"""Commands on specs alone. None imports torch, except `check --trace`."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from archspec.api import load_with
from archspec.cli.options import (
    Force,
    GpuCount,
    GpuName,
    Json,
    Plugins,
    Settings,
    SpecName,
    SpecNames,
    gpu_from_flags,
    overrides,
)
from archspec.files import atomic
from archspec.graph.spec import Spec
from archspec.graph.summary import summary
from archspec.outputs import file_stem, refuse_existing
from archspec.png_marker import with_png_marker
from archspec.spec.diagnostics import InputError, SpecError
from archspec.spec.loader import default_specs
lazy from archspec.cli.tables import diff_text, estimate_text, info_text
lazy from archspec.codegen.files import generated_files, write_generated
lazy from archspec.estimate.report import estimate
lazy from archspec.graph.drawing import draw as rendered
lazy from archspec.reference.editors import json_schema
lazy from archspec.reference.manual import reference_text
lazy from archspec_runtime.analysis.trace import check_by_tracing
lazy from archspec_runtime.data.spec_data import training_data, with_data

ClassesFrom = Annotated[
    str | None, Option("--data", help="Count with this data's number of classes, as a run does.")
]


def check(
    specs: SpecNames = None,
    settings: Settings = None,
    plugins: Plugins = None,
    trace: Annotated[
        bool,
        Option("--trace", help="Also build the model, and compare shapes, parameters and MACs."),
    ] = False,
) -> None:
    """Validate specs, and the figures that they expect.

    Example: archspec check pixelu_b16 --set depths=5,2,5
    """

    def check_one(spec: Spec) -> None:
        if problems := spec.unmet_expectations():
            raise SpecError(problems)
        if trace:
            check_by_tracing(spec)
        print(f"{spec.name}: ok, {_costs(spec)}{', as traced' * trace}")

    _for_each(specs, settings, check_one)


def info(
    spec: SpecName,
    settings: Settings = None,
    plugins: Plugins = None,
    as_json: Json = False,
    depth: Annotated[int, Option(min=0, help="How many levels of modules to open.")] = 0,
    device: GpuName = None,
    devices: GpuCount = 1,
    data: ClassesFrom = None,
) -> None:
    """Show a spec's parameters, and its shapes and cost by node; or with --device, its memory.

    Example: archspec info pixelu_h16 --set repa_depth=0
    """
    gpu = gpu_from_flags(device, devices)
    checked = _with_classes_of(load_with(spec, overrides(settings)), data)
    found = estimate(checked, gpu, devices) if gpu else {}
    if as_json:
        print(json.dumps(summary(checked) | found, indent=2))
        return
    print(f"{checked.name}: {_costs(checked)}" if gpu and not depth else info_text(checked, depth))
    if gpu:
        print(f"\n{estimate_text(checked, gpu, devices, found)}")


def compile(
    specs: SpecNames = None,
    settings: Settings = None,
    plugins: Plugins = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where to write.")] = Path("generated"),
    check: Annotated[
        bool, Option("--check", help="Write nothing; fail if a file is missing or stale.")
    ] = False,
) -> None:
    """Write each spec as a PyTorch module, in generated/NAME.py.

    Example: archspec compile pixelu_b16 --out models
    """
    if out.suffix == ".py":
        raise BadParameter("name a folder: each spec gets NAME.py in it", param_hint="--out")
    written: set[Path] = set()

    def compile_one(spec: Spec) -> None:
        path = write_generated(spec, out, written, check)
        written.add(path)
        print(f"{path}: up to date" if check else path)

    _for_each(specs, settings, compile_one)
    if check and not specs and (orphans := sorted(generated_files(out) - written)):
        raise InputError("\n".join(f"{path} has no spec any more: delete it" for path in orphans))


def draw(
    spec: SpecName,
    out: Annotated[
        Path | None, Option(help="A .svg, .png, .pdf or .dot file. [default: NAME.svg]")
    ] = None,
    node: Annotated[
        str | None, Option(help="Draw the inside of this node, such as 'body.middle[0]'.")
    ] = None,
    settings: Settings = None,
    plugins: Plugins = None,
    force: Force = False,
) -> None:
    """Draw a model, with each stage's shape and share of the cost.

    Example: archspec draw pixelu_h16 --out pixelu.png
    """
    checked = load_with(spec, overrides(settings))
    out = out or Path(f"{file_stem(checked.name)}.svg")
    refuse_existing(out, force)
    picture = rendered(checked.graph, node, out.suffix.lower().removeprefix("."))
    with atomic(out) as partial:
        partial.write_bytes(with_png_marker(picture))
    print(out)


def diff(
    before: Annotated[str, Argument(metavar="A", help="A spec.")],
    after: Annotated[str | None, Argument(metavar="[B]", help="Another. [default: A]")] = None,
    settings: Settings = None,
    plugins: Plugins = None,
    data: ClassesFrom = None,
) -> None:
    """Show what differs from A to B, and what that costs. --set changes B alone.

    Example: archspec diff pixelu_b16 --set depths=5,2,5
    """
    specs = load_with(before, []), load_with(after or before, overrides(settings))
    print(diff_text(*(_with_classes_of(spec, data) for spec in specs)))


def schema(
    reference: Annotated[
        bool, Option("--reference", help="Print the ops and losses as Markdown instead.")
    ] = False,
    plugins: Plugins = None,
) -> None:
    """Print the JSON Schema with which editors complete and check specs.

    Example: archspec schema > archspec.schema.json
    """
    print(reference_text() if reference else json.dumps(json_schema(), indent=1))


def _costs(spec: Spec) -> str:
    return f"{spec.graph.cost.params:,} parameters, {spec.graph.cost.macs:,} MACs"


def _with_classes_of(spec: Spec, data: str | None) -> Spec:
    if data is None:
        return spec
    spec = load_with(spec, overrides(None, "train", data=data))
    return with_data(spec, training_data(spec))[0]


def _for_each(names: list[str] | None, settings: Settings, task: Callable[[Spec], None]) -> None:
    """A problem in one spec is printed, and does not keep the others from being done."""
    changes, failed = overrides(settings), False
    sources = names or default_specs()
    if not sources:
        raise InputError(
            "there are no .yaml files in ./specs\n  hint: name a spec, such as jit_b16"
        )
    for source in sources:
        try:
            task(load_with(source, changes))
        except InputError as error:
            print(error, file=sys.stderr)
            failed = True
    if failed:
        raise Exit(1)
