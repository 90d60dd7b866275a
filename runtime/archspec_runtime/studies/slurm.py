"""Running a study as Slurm job arrays: one for each round, which waits for the one before."""

import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from archspec import InputError
from archspec.signals import STOPPED
from archspec_runtime.studies.halving import rounds
from archspec_runtime.studies.plan import Plan, Trial, by_task
from archspec_runtime.studies.result_store import ResultStore
from archspec_runtime.studies.runner import give_up, work_left

_SCRIPT = """\
#!/bin/bash
#SBATCH --array=0-{last} --nodes=1 --ntasks=1 --requeue --open-mode=append --signal=USR1@300
tasks=({tasks})
cd {folder} || exit
srun --cpus-per-task="${{SLURM_CPUS_ON_NODE:-1}}" \\
    {command} --task "${{tasks[$SLURM_ARRAY_TASK_ID]}}"
status=$?
if [ $status = {stopped} ]; then
    scontrol requeue "${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID"
fi
exit $status
"""


def job_scripts(plan: Plan, result_store: ResultStore, arguments: list[str]) -> list[str]:
    """Who is in a later round is not yet known, so its tasks go by their place, as in `2/9`."""
    for number, trials in enumerate(rounds(plan, result_store)):
        if tasks := work_left(plan, number, trials, result_store):
            scripts = [_script(list(tasks), number, arguments)]
            for later in range(number + 1, len(plan.shares)):
                count = min(plan.rows_in_round(later) * (len(plan.seeds) or 1), len(plan.tasks()))
                places = [f"{index}/{count}" for index in range(count)]
                scripts.append(_script(places, later, arguments))
            return scripts
    return []


def trials_of_task(
    plan: Plan, result_store: ResultStore, round_number: int, task: str
) -> list[Trial]:
    """By its key or its place. The rounds before its own have ended, however they did."""
    for number, trials in enumerate(rounds(plan, result_store)):
        if number == round_number:
            break
        give_up(trials, result_store, "its job ended without a result")
    else:
        trials = []
    tasks, (index, _, count) = by_task(trials), task.partition("/")
    if count:
        return [*own for own in list(tasks.values())[int(index) :: int(count)]]
    if task not in tasks:
        raise InputError(f"{plan.name} has changed since this task began: run the study again")
    return tasks[task]


def submit(scripts: Sequence[str], name: str, logs: Path, options: Sequence[str]) -> int:
    if not shutil.which("sbatch"):
        raise InputError("there is no `sbatch` here\n  hint: --dry-run prints the job script")
    logs.mkdir(parents=True, exist_ok=True)
    output = str(logs.resolve()).replace("%", "%%") + "/%A_%a.log"
    command = ["sbatch", f"--job-name={name}", f"--output={output}", *options]
    after: list[str] = []
    for script in scripts:
        done = subprocess.run([*command, *after], input=script, text=True, stdout=subprocess.PIPE)
        print(done.stdout, end="")
        job = re.search(r"^(?:Submitted batch job )?(\d+)", done.stdout, re.MULTILINE)
        if done.returncode:
            return done.returncode
        if not job and script is not scripts[-1]:
            raise InputError("sbatch printed no job's number, so the next round cannot wait for it")
        after = [f"--dependency=afterany:{job[1]}"] if job else []
    return 0


def _script(tasks: Sequence[str], round_number: int, arguments: list[str]) -> str:
    arguments = [*(word for word in arguments if word != "--dry-run"), f"--round={round_number}"]
    return _SCRIPT.format(
        tasks=" ".join(tasks),
        last=len(tasks) - 1,
        folder=shlex.quote(str(Path.cwd())),
        command=shlex.join([sys.executable, "-P", "-m", "archspec", *arguments]),
        stopped=STOPPED,
    )
