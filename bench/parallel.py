"""Times two ranks of one thread each against one, beside PyTorch's DistributedDataParallel and the plan's forecast."""

import argparse
import json
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import program
from export import exported
from jobs import JOBS
from workload import Workload

STEPS = 6
WARM_UP = 2
LAUNCHER = ["mpirun", "-n", "2"]
LAYOUTS = ["data=2", "data=2 --zero 1", "tensor=2", "pipeline=2 --micro-batches 8"]
ONE = "one rank"
PEER = "PyTorch's DDP on Gloo"


def flags_for(layout: str) -> list[str]:
    return ["--threads", "1", *(["--parallel", *layout.split()] if layout else [])]


def step_seconds(job: Workload, files: Path, layout: str, launcher: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        log = program.train(job, files, Path(folder), STEPS, flags_for(layout), launcher)
    return statistics.median(line["seconds"] for line in log[WARM_UP:])


def peer_seconds(name: str) -> float:
    printed = program.run(sys.executable, Path(__file__).with_name("peer_ddp.py"), name, 2, STEPS)
    return float(statistics.median(json.loads(printed.splitlines()[-1])[WARM_UP:]))  # Gloo prints too


def forecast(job: Workload, files: Path, layout: str) -> float:
    text = program.run(*program.GRADLOOM, "plan", *program.options(job, files), *flags_for(layout), "--json")
    return float(json.loads(text)["parallel"]["step_seconds"])


def main() -> None:
    parser = argparse.ArgumentParser("./dev bench parallel", description=__doc__)
    parser.add_argument("job", nargs="?", default="minilm", choices=list(JOBS))
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the best of so many")
    arguments = parser.parse_args()
    job, files = JOBS[arguments.job], exported(arguments.job, JOBS[arguments.job])
    runs = {(ONE, ""): partial(step_seconds, job, files, "", []), (PEER, ""): partial(peer_seconds, arguments.job)}
    for layout in LAYOUTS:
        runs[layout, "MPI"] = partial(step_seconds, job, files, layout, LAUNCHER)
        runs[layout, "forecast"] = partial(forecast, job, files, layout)
        runs[layout, "threads"] = partial(step_seconds, job, files, layout, [])
    times: dict[tuple[str, str], list[float]] = {}
    for _ in range(arguments.rounds):
        for key, run in runs.items():
            times.setdefault(key, []).append(run())
    seconds = {key: min(rounds) for key, rounds in times.items()}

    def cell(name: str, ranks: str) -> str:
        return f"{1e3 * seconds[name, ranks]:.0f} ({seconds[ONE, ''] / seconds[name, ranks]:.2f}x)"

    print("| Layout | Under MPI, ms | As threads, ms | Forecast, ms |\n|---|--:|--:|--:|")
    print(f"| {ONE} | | {cell(ONE, '')} | |\n| {PEER} | {cell(PEER, '')} | | |")
    for layout in LAYOUTS:
        foreseen = 1e3 * seconds[layout, "forecast"]
        print(f"| `{layout}` | {cell(layout, 'MPI')} | {cell(layout, 'threads')} | {foreseen:.0f} |")


if __name__ == "__main__":
    main()
