"""`archspec study`. Only `run` imports torch."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Exit, Option

from archspec.cli.options import (
    DATA_HELP,
    Card,
    Cards,
    Device,
    Devices,
    Json,
    Plugins,
    Settings,
    card_of,
    overrides,
    spread,
)
from archspec.cli.tables import layout_text, table
from archspec.estimate.devices import GIB
from archspec.estimate.report import estimate
from archspec.graph.summary import summary
from archspec.outputs import file_stem
from archspec.spec.diagnostics import InputError
lazy from archspec_runtime.studies import runner, tasks
lazy from archspec_runtime.studies.ledger import Ledger
lazy from archspec_runtime.studies.plan import Plan, Row
lazy from archspec_runtime.studies.report import write_report
lazy from archspec_runtime.studies.results import Results, cost_table
lazy from archspec_runtime.studies.rows import plan_study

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
    device: Card = None,
    devices: Cards = 1,
    as_json: Json = False,
    plugins: Plugins = None,
) -> None:
    """Check every row, and show its cost and the study's training compute.

    Example: archspec study plan pixelu_table5 --device h100 --devices 8
    """
    study = _planned(file, settings, data, seeds)
    card = card_of(device, devices)
    found = {row: estimate(row.spec, card, devices) for row in study.rows} if card else {}
    if not as_json:
        print(_plan_text(study, tflops))
        if card:
            print(f"\n{_estimates_text(study, found, card.name, devices)}")
        return
    rows = [
        {
            **summary(row.spec),
            "name": row.name,
            "published": row.published,
            "seeds": [trial.seed for trial in study.trials(row)],
            "training_flops": study.training_flops(row),
            **found.get(row, {}),
        }
        for row in study.rows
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
    task: Annotated[str | None, Option(hidden=True)] = None,
    plugins: Plugins = None,
    device: Device = "auto",
    devices: Devices = 1,
) -> None:
    """Train and score whatever is missing. One failed row does not stop the rest.

    Example: archspec study run pixelu_table5 --data imagenet-256 --devices 8 --slurm
    """
    ledger = _ledger(file, runs)
    study = ledger.with_stored_floors(_planned(file, settings, data, seeds))
    if task:
        spread(context, devices)
        if task not in study.tasks():
            raise InputError(f"{file} has changed since this task began: run the study again")
        return tasks.run_task(study.tasks()[task], ledger, device)
    if any(row.spec.train.data is None for row in study.rows):
        raise InputError(f"{study.name} needs data to train on\n  hint: add --data DATA")
    missing = tasks.unfinished(study, ledger)
    for trial in [] if dry_run else [t for trials in study.tasks().values() for t in trials]:
        ledger.adopt(trial)
    print(f"{len(missing)} of {len(study.tasks())} runs have work left.", file=sys.stderr)
    if missing and (slurm or sbatch):
        script, logs = (
            runner.job_script(list(missing), context.obj),
            ledger.runs / "studies" / "logs",
        )
        if dry_run:
            return print(script, end="")
        try:
            options = shlex.split(sbatch)
        except ValueError as error:
            raise BadParameter(str(error), param_hint="--sbatch") from None
        raise Exit(runner.submit(script, file_stem(study.name), logs, options))
    status = 0 if dry_run else runner.run_here(missing, ledger, context.obj, devices)
    print(table(Results(study, ledger).states(), "<><<"))
    print(
        *study.notes(),
        "`archspec study report`, with the same settings, writes the table.",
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
    """Show each row's state and results, and write Markdown, CSV, LaTeX and an HTML page.

    It takes the settings that `run` had.

    Example: archspec study report pixelu_table5 --data imagenet-256
    """
    ledger = _ledger(file, runs)
    results = Results(ledger.with_stored_floors(_planned(file, settings, data, seeds)), ledger)
    paths = write_report(results, out or Path("reports", file_stem(results.plan.name)))
    parts = table(results.states(), "<><<"), _numbers(results.table()), "\n".join(results.notes())
    print(*filter(None, parts), "\n".join(map(str, paths)), sep="\n\n")


def _ledger(file: str, runs: Path | None) -> Ledger:
    """By default `./runs`, unless only the study's own folder has results."""
    usual = Path("runs"), Path(file).parent / "runs"
    return Ledger(runs or next((path for path in usual if (path / "studies").is_dir()), usual[0]))


def _planned(file: str, settings: list[str] | None, data: str | None, seeds: str) -> Plan:
    numbers = seeds.replace(",", " ").split()
    if not all(number.isdecimal() and len(number) < 19 for number in numbers):
        raise BadParameter("write it as 0,1,2", param_hint="--seeds")
    return plan_study(file, overrides(settings, "train", data=data), list(map(int, numbers)))


def _numbers(rows: list[list[str]]) -> str:
    return table(rows, "<" + ">" * (len(rows[0]) - 1))


def _plan_text(study: Plan, tflops: float | None) -> str:
    def compute(flops: float | None) -> str:
        hours = f" ({flops / tflops / 3.6e15:,.1f} h)" if flops and tflops else ""
        return f"{flops:.3g}{hours}" if flops else "unknown"

    rows = cost_table(study.rows, [row.spec for row in study.rows])
    first: dict[str, Row] = {}
    rows[0].append("training FLOPs")
    for row, cells in zip(study.rows, rows[1:], strict=True):
        twin = first.setdefault(study.trials(row)[0].task, row)
        cells.append(compute(study.training_flops(row)) if twin is row else f"as {twin.name}")
    runs = [study.training_flops(trials[0].row) for trials in study.tasks().values()]
    total = compute(sum(filter(None, runs)) if all(runs) else None)
    notes = [f"{len(runs)} run{'s' * (len(runs) > 1)}, with training FLOPs of {total} in all."]
    if tflops:
        notes.append(f"Hours are for one device at {tflops:g} TFLOP/s.")
    if any(row.spec.train.epochs for row in study.rows):
        size = f"{study.images:,} images" if study.images else "unknown: give the study `images:`"
        notes.append(f"An epoch is {size}.")
    notes += study.notes()
    if study.dropped:
        notes.append(f"`keep` leaves out: {'; '.join(study.dropped)}.")
    return "\n\n".join(
        [f"{study.name}: {study.doc}".rstrip(": "), _numbers(rows), "\n".join(notes)]
    )


def _estimates_text(study: Plan, found: dict[Row, dict[str, Any]], card: str, devices: int) -> str:
    def hours(rows: list[Row]) -> str:
        each = [(study.steps(row) or 0) * found[row]["step_seconds"] / 3600 for row in rows]
        return f"{sum(each):,.1f}" if all(each) else "unknown"

    lines = [[f"estimate for {devices} x {card}", "GiB on each", "ms a step", "hours", ""]]
    for row, own in found.items():
        figures = f"{own['train_bytes'] / GIB:,.1f}", f"{1000 * own['step_seconds']:,.1f}"
        lines.append([row.name, *figures, hours([row]), layout_text(own, devices)])
    total = hours([trials[0].row for trials in study.tasks().values()])
    return f"{table(lines, '<>>><')}\n\nHours of training, for all runs in turn: {total}."
