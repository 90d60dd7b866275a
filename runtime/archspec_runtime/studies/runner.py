"""Running a study here: round by round, with as many runs at once as the machine has room for."""

import time

from archspec import InputError
from archspec.launch import RankProcesses
from archspec.signals import STOP_SIGNALS, STOPPED, signal_handlers
from archspec_runtime.studies.halving import rounds
from archspec_runtime.studies.plan import Plan, Trial, by_task
from archspec_runtime.studies.result_store import ResultStore
from archspec_runtime.studies.tasks import unfinished
from archspec_runtime.studies.workers import worker_environments
from archspec_runtime.system.progress import say


def run_here(
    plan: Plan,
    result_store: ResultStore,
    arguments: list[str],
    device: str,
    devices: int,
    jobs: int | None,
) -> int:
    """Each run has processes of its own, so that no crash stops the rest. Gives an exit status."""
    status, trials = 0, list[Trial]()
    for number, trials in enumerate(rounds(plan, result_store)):
        if not (tasks := work_left(plan, number, trials, result_store)):
            continue
        specs = [own[-1].row.spec for own in by_task(trials).values()]
        free = worker_environments(specs, device, devices)[: min(jobs or len(tasks), len(tasks))]
        command = [*arguments, f"--round={number}"]
        if (outcome := _run_tasks(tasks, result_store, command, devices, free)) == STOPPED:
            say("The study has stopped. The same command resumes from there.")
            return STOPPED
        status |= outcome
    if not status and not all(result_store.read(trial).is_done for trial in trials):
        raise InputError(
            "another job is at work on these rows\n  hint: run this again once it ends"
        )
    return status


def work_left(
    plan: Plan, number: int, trials: list[Trial], result_store: ResultStore
) -> dict[str, list[Trial]]:
    """The unfinished tasks of this round, which it announces."""
    tasks, count = unfinished(trials, result_store), len(plan.shares)
    title = f"Round {number + 1} of {count}: " * (count > 1)
    say(f"{title}{len(tasks)} of {len(by_task(trials))} runs have work left.")
    return tasks


def _run_tasks(
    tasks: dict[str, list[Trial]],
    result_store: ResultStore,
    command: list[str],
    devices: int,
    free: list[dict[str, str]],
) -> int:
    waiting, is_shared = list(enumerate(tasks, 1)), len(free) > 1
    running: dict[RankProcesses, tuple[str, dict[str, str]]] = {}
    statuses: set[int] = set()
    heard: list[int] = []
    with signal_handlers(STOP_SIGNALS, lambda number, _: heard.append(number)):
        while running or (waiting and STOPPED not in statuses):
            while heard:
                statuses.add(STOPPED)
                number = heard.pop()
                for job in running:
                    job.send_signal(number)
            if waiting and free and STOPPED not in statuses:
                (number, key), environment = waiting.pop(0), free.pop(0)
                first, label = tasks[key][0], f"run {number}" * is_shared
                others = f", and {len(tasks[key]) - 1} that share its run" * (len(tasks[key]) > 1)
                say(f"Run {number} of {len(tasks)}: {first.row.name}, seed {first.seed}{others}")
                running[RankProcesses([*command, "--task", key], devices, environment, label)] = (
                    key,
                    environment,
                )
            else:
                time.sleep(0.05)
            for job, status in [(job, own) for job in running if (own := job.poll()) is not None]:
                key, environment = running.pop(job)
                free.append(environment)
                statuses.add(status)
                result_store.refresh()
                if status not in (0, STOPPED):
                    give_up(tasks[key], result_store, f"its process ended with status {status}")
    return STOPPED if heard or STOPPED in statuses else int(statuses != {0})


def give_up(trials: list[Trial], result_store: ResultStore, reason: str) -> None:
    """Write down as failed those that have neither a result nor an error of their own."""
    for trial in trials:
        if not ((entry := result_store.read(trial)).is_done or entry.error):
            result_store.fail(trial, reason)
