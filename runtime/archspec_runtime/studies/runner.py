"""Running a study's tasks: one after another here, or as a Slurm job array."""

import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from archspec import InputError
from archspec.launch import STOPPED, launch
from archspec_runtime.studies.ledger import Ledger
from archspec_runtime.studies.plan import Trial
from archspec_runtime.system.progress import say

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


def run_here(
    tasks: dict[str, list[Trial]], ledger: Ledger, arguments: list[str], devices: int
) -> int:
    """Each in processes of its own, so that no crash stops the rest. Gives an exit status."""
    failures = 0
    for number, (key, trials) in enumerate(tasks.items(), 1):
        say(f"\nRun {number} of {len(tasks)}: {trials[0].row.name}, seed {trials[0].seed}")
        status = launch([*arguments, "--task", key], devices)
        ledger.refresh()
        if status == STOPPED:
            say("The study has stopped. The same command carries on from there.")
            return STOPPED
        failures += status != 0
        for trial in trials if status else []:
            if not ((entry := ledger.read(trial)).score or entry.error):
                ledger.fail(trial, f"its process ended with status {status}")
    return min(failures, 1)


def job_script(keys: Sequence[str], arguments: list[str]) -> str:
    arguments = [argument for argument in arguments if argument != "--dry-run"]
    command = shlex.join([sys.executable, "-P", "-m", "archspec", *arguments])
    folder = shlex.quote(str(Path.cwd()))
    tasks, last = " ".join(keys), len(keys) - 1
    return _SCRIPT.format(tasks=tasks, last=last, folder=folder, command=command, stopped=STOPPED)


def submit(script: str, name: str, logs: Path, options: Sequence[str]) -> int:
    if not shutil.which("sbatch"):
        raise InputError("there is no `sbatch` here\n  hint: --dry-run prints the job script")
    logs.mkdir(parents=True, exist_ok=True)
    output = str(logs.resolve()).replace("%", "%%") + "/%A_%a.log"
    ours = [f"--job-name={name}", f"--output={output}"]
    return subprocess.run(["sbatch", *ours, *options], input=script, text=True).returncode
