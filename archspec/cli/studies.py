"""`archspec study`. Only `run` imports torch."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Context, Exit, Option

from archspec.cli.options import (
    DATA_HELP,
    Device,
    Devices,
    GpuCount,
    GpuName,
    Json,
    Plugins,
    Settings,
    gpu_from_flags,
    launch_ranks,
    overrides,
)
from archspec.cli.tables import table
from archspec.estimate.report import estimate
from archspec.graph.summary import summary
from archspec.outputs import file_stem
from archspec.spec.diagnostics import InputError
lazy from archspec import Spec
lazy from archspec.cli.plans import columns_text, estimates_text, plan_text
lazy from archspec_runtime.data.spec_data import with_data
lazy from archspec_runtime.studies import runner, tasks
lazy from archspec_runtime.studies import slurm as job_arrays
lazy from archspec_runtime.studies.entries import DatasetCache
lazy from archspec_runtime.studies.halving import rounds
lazy from archspec_runtime.studies.plan import Plan, Row
lazy from archspec_runtime.studies.report import write_report
lazy from archspec_runtime.studies.result_store import ResultStore
lazy from archspec_runtime.studies.results import Results
lazy from archspec_runtime.studies.rows import plan_study
lazy from archspec_runtime.studies.table import result_columns

File = Annotated[str, Argument(metavar="FILE", help="A study's path, or a shipped one's name.")]
Data = Annotated[str | None, Option(help=f"For every row. {DATA_HELP}")]
Seeds = Annotated[str, Option(help="With commas between, in place of the study's own.")]
Runs = Annotated[
    Path | None, Option(metavar="DIR", help="Where runs are kept, for all studies. [default: runs]")
]


def plan(
    file: File,
    settings: Settings = None,
    data: Data = None,
    seeds: Seeds = "",
    tflops: Annotated[
        float | None, Option(min=1e-9, help="The rate that one device sustains, to get hours.")
    ] = None,
    device: GpuName = None,
    devices: GpuCount = 1,
    as_json: Json = False,
    plugins: Plugins = None,
) -> None:
    """Check every row, and show its cost and the study's training compute.

    Example: archspec study plan pixelu_table5 --device h100 --devices 8
    """
    study = _planned(file, settings, data, seeds)
    gpu = gpu_from_flags(device, devices)
    specs = _planned_specs(study, data)
    found = {row: estimate(spec, gpu, devices) for row, spec in specs.items()} if gpu else {}
    if not as_json:
        print(plan_text(study, specs, tflops))
        if gpu:
            print(f"\n{estimates_text(study, found, gpu.name, devices)}")
        return
    rows = [
        {
            **summary(spec),
            "name": row.name,
            "published": row.published,
            "seeds": [trial.seed for trial in study.trials(row)],
            "training_flops": study.training_flops(spec),
            "snapshot_bytes": study.snapshot_bytes(spec),
            **found.get(row, {}),
        }
        for row, spec in specs.items()
    ]
    print(json.dumps(rows, indent=2))


def run(
    context: Context,
    file: File,
    settings: Settings = None,
    data: Data = None,
    seeds: Seeds = "",
    runs: Runs = None,
    slurm: Annotated[
        bool, Option("--slurm", help="Submit a job array, a task for each run.")
    ] = False,
    sbatch: Annotated[
        str,
        Option(metavar="OPTIONS", help="For sbatch, as in '--gpus-per-node=8 --time=24:00:00'."),
    ] = "",
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only list what is missing, or print the job script.")
    ] = False,
    jobs: Annotated[
        int | None, Option(min=1, help="The most runs at one time. [default: as many as fit]")
    ] = None,
    task: Annotated[str | None, Option(hidden=True)] = None,
    round_number: Annotated[int, Option("--round", hidden=True)] = 0,
    plugins: Plugins = None,
    device: Device = "auto",
    devices: Devices = 1,
) -> None:
    """Train and score whatever is missing. One failed row does not stop the rest.

    Example: archspec study run pixelu_table5 --data imagenet-256 --devices 8 --slurm
    """
    result_store = _result_store(file, runs)
    study = result_store.with_stored_floors(_planned(file, settings, data, seeds))
    if task:
        launch_ranks(context, devices)
        trials = job_arrays.trials_of_task(study, result_store, round_number, task)
        return tasks.run_task(trials, result_store, device, study.name)
    if any(row.spec.train.data is None for row in study.rows):
        raise InputError(f"{study.name} needs data to train on\n  hint: add --data DATA")
    for trial in [] if dry_run else [t for trials in study.tasks().values() for t in trials]:
        result_store.adopt(trial)
    status = 0
    if slurm or sbatch:
        if scripts := job_arrays.job_scripts(study, result_store, context.obj):
            if dry_run:
                return print(*scripts, sep="\n", end="")
            logs, name = result_store.runs / "studies" / "logs", file_stem(study.name)
            raise Exit(job_arrays.submit(scripts, name, logs, _words(sbatch)))
    elif dry_run:
        for number, trials in enumerate(rounds(study, result_store)):
            runner.work_left(study, number, trials, result_store)
    else:
        status = runner.run_here(study, result_store, context.obj, device, devices, jobs)
    results = Results(study, result_store)
    print(table(results.states(), "<><<"))
    print(
        *results.row_notes(),
        f"To write the table: {_report_command(file, settings, data, seeds, runs, plugins)}",
        sep="\n",
        file=sys.stderr,
    )
    raise Exit(status)


def report(
    file: File,
    settings: Settings = None,
    data: Data = None,
    seeds: Seeds = "",
    runs: Runs = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="[default: reports/NAME]")] = None,
    plugins: Plugins = None,
) -> None:
    """Show each row's state and results, and write Markdown, CSV, LaTeX, PDF figures and a page.

    It takes the settings that `run` had.

    Example: archspec study report pixelu_table5 --data imagenet-256
    """
    result_store = _result_store(file, runs)
    study = _planned(file, settings, data, seeds)
    try:
        results = Results(result_store.with_stored_floors(study), result_store)
    except InputError as error:
        message = "cannot find the results. `report` needs the --data and --set that `run` had"
        raise InputError(f"{message}\n  cause: {error}") from None
    paths = write_report(results, out or Path("reports", file_stem(results.plan.name)))
    notes = "\n".join([*results.caption(), *results.details()])
    parts = table(results.states(), "<><<"), columns_text(result_columns(results)), notes
    print(*filter(None, parts), "\n".join(map(str, paths)), sep="\n\n")


def _planned_specs(study: Plan, data: str | None) -> dict[Row, Spec]:
    """Each with its data's classes. Only data that `--data` names may be downloaded for that."""
    sources, specs = DatasetCache(), dict[Row, Spec]()
    for row in study.rows:
        source = row.spec.train.data
        is_wanted = data or (source and Path(source).expanduser().exists())
        dataset = sources.data(source, row.spec.data) if is_wanted else None
        if data and not dataset and not specs:
            print(f"Cannot read {data}, so each row has its spec's classes.", file=sys.stderr)
        specs[row] = with_data(row.spec, dataset)[0] if dataset else row.spec
    for row in study.rows:
        row.check_budget(specs)
    return specs


def _report_command(
    file: str,
    settings: list[str] | None,
    data: str | None,
    seeds: str,
    runs: Path | None,
    plugins: list[Path] | None,
) -> str:
    flags = [("--data", data), ("--seeds", seeds), ("--runs", runs)]
    flags += [("--set", own) for own in settings or []] + [("--plugin", p) for p in plugins or []]
    words = (str(word) for flag in flags if flag[1] for word in flag)
    return shlex.join(["archspec", "study", "report", file, *words])


def _words(options: str) -> list[str]:
    try:
        return shlex.split(options)
    except ValueError as error:
        raise BadParameter(str(error), param_hint="--sbatch") from None


def _result_store(file: str, runs: Path | None) -> ResultStore:
    """By default `./runs`, unless only the study's own folder has results."""
    usual = Path("runs"), Path(file).parent / "runs"
    return ResultStore(
        runs or next((path for path in usual if (path / "studies").is_dir()), usual[0])
    )


def _planned(file: str, settings: list[str] | None, data: str | None, seeds: str) -> Plan:
    numbers = seeds.replace(",", " ").split()
    if not all(number.isdecimal() and len(number) < 19 for number in numbers):
        raise BadParameter("write it as 0,1,2", param_hint="--seeds")
    return plan_study(file, overrides(settings, "train", data=data), list(map(int, numbers)))
