"""Runs each job as `gradloom train` and as a saved step, and compares their bits, their speed and their memory."""

import json
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import program
from export import exported
from jobs import ALL_JOBS, JOBS
from safetensors.numpy import save_file

RUNTIME = Path(program.GRADLOOM[-1]).with_name("gradloom-runtime")
ROUNDS = 4
STEPS = {"mlp": 400, "convnet": 40}  # and 6 for the others


def seconds_to_load(step: Path) -> float:
    start = time.perf_counter()
    program.run(RUNTIME, "info", step)
    return time.perf_counter() - start


def measure(name: str, folder: Path) -> str:
    job, steps = ALL_JOBS[name], STEPS.get(name, 6)
    files, step, log = exported(name, job), folder / "step.loom", folder / "small.jsonl"
    save_file(dict(np.load(files / "data.npz")), folder / "data.safetensors")
    printed = program.run(*program.GRADLOOM, "compile", *program.options(job, files), "--out", step)
    command = [
        RUNTIME,
        "train",
        step,
        "--data",
        folder / "data.safetensors",
        "--steps",
        steps,
        "--no-shuffle",
        "--log",
        log,
    ]
    times: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        whole = program.train(job, files, folder, steps)
        program.run("/usr/bin/time", "-f", "%M", "-o", folder / "peak", *command)
        small = [json.loads(line) for line in log.read_text().splitlines()]
        for own, lines in zip(times, (whole, small), strict=True):
            own.append(statistics.median(line["seconds"] for line in lines[2:]))
    is_same = [line["loss"] for line in whole] == [line["loss"] for line in small]
    mib = re.findall(r"memory (\S+) MiB", printed)[0]
    peak, load = int((folder / "peak").read_text()) / 1024, min(seconds_to_load(step) for _ in range(5))
    return (
        f"| {name} | {'yes' if is_same else 'NO'} | {1e3 * min(times[0]):.1f} | {1e3 * min(times[1]):.1f} "
        f"| {mib} | {peak:.1f} | {step.stat().st_size / 2**20:.0f} | {1e3 * load:.0f} |"
    )


def main() -> None:
    print("| Job | Same losses | `train`, ms | Saved step, ms | Printed, MiB | Peak, MiB | File, MiB | `info`, ms |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name in sys.argv[1:] or [*JOBS, "lstm"]:
        with tempfile.TemporaryDirectory() as folder:
            print(measure(name, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
