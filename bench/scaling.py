"""Measures gradloom alone: the time to compile, the arena against its lower bound, and two threads against one."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import program
from export import exported
from jobs import JOBS
from torch import nn
from workload import Workload, images

ROUNDS = 3
STEPS = 6


def plan(job: Workload, files: Path) -> tuple[float, dict[str, int]]:
    """The seconds from the command's start until it has read the files and compiled, and the planned memory."""
    seconds = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        memory = program.plan(job, files)
        seconds.append(time.perf_counter() - start)
    return min(seconds), memory


def step_seconds(job: Workload, files: Path, threads: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        log = program.train(job, files, Path(folder), STEPS, ["--threads", str(threads)])
    return statistics.median(line["seconds"] for line in log[1:])


def transformer(layers: int) -> Workload:
    """So narrow that reading its weights takes no time."""

    def build() -> nn.Module:
        blocks = [nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True) for _ in range(layers)]
        return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(16 * 32, 10))

    return Workload(build, images((16, 32), 10), 4)


def main() -> None:
    parser = argparse.ArgumentParser("./dev bench scaling", description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=f"of {', '.join(JOBS)}; by default all")
    names = parser.parse_args().jobs
    print("| Job | Start to compiled, s | Arena, MiB | Over its lower bound | Two threads over one |")
    print("|---|--:|--:|--:|--:|")
    for name in names:
        job, files = JOBS[name], exported(name, JOBS[name])
        seconds, memory = plan(job, files)
        one, two = map(
            min, zip(*([step_seconds(job, files, threads) for threads in (1, 2)] for _ in range(ROUNDS)), strict=True)
        )
        excess = memory["arena"] / memory["arena_lower_bound"] - 1
        print(
            f"| {name} | {seconds:.2f} | {memory['arena'] / 2**20:.1f} | {excess:.1%} | {one / two:.2f}x |", flush=True
        )
    for layers in (12, 120):
        job = transformer(layers)
        seconds, _ = plan(job, exported(f"layers-{layers}", job))
        print(f"A narrow transformer of {layers} layers compiles in {seconds:.2f} s.")


if __name__ == "__main__":
    main()
