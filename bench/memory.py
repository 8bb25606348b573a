"""Measures gradloom alone: what 16 bits and a memory budget save and cost, and the process's peak beside the plan."""

import argparse
import statistics
import tempfile
from pathlib import Path

import program
from export import exported
from jobs import JOBS
from workload import Workload

ROUNDS = 2
STEPS = 5


def measure(job: Workload, files: Path, flags: list[str]) -> tuple[float, int]:
    """The median step's seconds, and the process's peak in bytes."""
    with tempfile.TemporaryDirectory() as folder:
        peak = Path(folder) / "peak"
        log = program.train(job, files, Path(folder), STEPS, flags, under=["time", "-f", "%M", "-o", peak])
        return statistics.median(line["seconds"] for line in log[1:]), 1024 * int(peak.read_text())


def main() -> None:
    parser = argparse.ArgumentParser("./dev bench memory", description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=f"of {', '.join(JOBS)}; by default all")
    print("| Job | Peak over `total`, MiB | Saved in 16 bits | Time, bf16 | Time, fp16 | Time, half the arena |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in parser.parse_args().jobs:
        job, files = JOBS[name], exported(name, JOBS[name])
        whole = program.plan(job, files)
        saved = program.plan(job, files, ["--precision", "bf16"])["saved_activations"] / whole["saved_activations"]
        halved = ["--memory-budget", str(whole["total"] - whole["arena"] // 2)]
        variants = [[], ["--precision", "bf16"], ["--precision", "fp16"], halved]
        try:
            program.plan(job, files, halved)
        except program.Failed:
            variants.pop()
        turns = [[measure(job, files, flags) for flags in variants] for _ in range(ROUNDS)]
        (seconds, peak), *others = map(min, zip(*turns, strict=True))
        times = [f"{other / seconds:.2f}x" for other, _ in others] + ["does not fit"] * (halved not in variants)
        print(f"| {name} | {(peak - whole['total']) / 2**20:.0f} | {saved:.2f}x | {' | '.join(times)} |", flush=True)


if __name__ == "__main__":
    main()
