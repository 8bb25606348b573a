"""Runs all that needs a GPU: the device tests, the agreement with PyTorch, and the benchmark beside it in bf16.

The checks run side by side, and then the timings one at a time. What cannot be done here, or in time, is named,
and a second run with --timings-only can do the rest.
"""

import argparse
import importlib.util
import inspect
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import program
import torch
from jobs import JOBS
from large_jobs import LARGE_JOBS
from workload import Workload

HERE = Path(__file__).parent
GPU_JOBS = LARGE_JOBS | JOBS
# Enough to keep every multiprocessor of an H100 busy.
BATCH_SIZES = {
    "resnet50": 256, "bert-base": 64, "gpt2": 16, "vit-base": 128, "llama-lora": 8,
    "mlp": 16384, "convnet": 4096, "resnet18": 256, "mobilenetv2": 256, "minilm": 256, "distilgpt2": 32,
}  # fmt: skip
OURS = {"gradloom": [], "gradloom --autotune": ["--autotune"]}
WARM_UP = 5  # steps, in which PyTorch tunes its kernels and records its graphs
TIMED = 20
PROFILED = 3
TESTS = ("gpu_test", "cuda_test")
CHECKS_SHARE = 0.45  # of the time


@dataclass(frozen=True)
class Timing:
    seconds: float  # the median step
    peak_mib: float | None  # on the GPU, with the context and the libraries


@dataclass
class Outcome:
    failed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    timings: dict[str, dict[str, Timing]] = field(default_factory=dict)
    profiles: dict[str, str] = field(default_factory=dict)


def limited_to(deadline: float) -> list[object]:
    """What to run a command under. It ends the command's children too, with the status 124."""
    return ["timeout", "--kill-after=5", max(1, round(deadline - time.monotonic()))]


def missing_packages(job: Workload) -> list[str]:
    needed = ["onnx", *["onnxscript"] * (job.exporter == "dynamo"), *["peft"] * bool(job.lora)]
    needed += ["transformers"] * ("transformers" in inspect.getsource(job.build))
    return [package for package in needed if importlib.util.find_spec(package) is None]


def peers_of(name: str) -> list[str]:
    layout = "-nhwc" if "net" in name else ""
    return [f"eager{layout}", f"compile{layout}"]


def peer_command(name: str, mode: str, steps: int, device: str, batch: int) -> list[object]:
    return [sys.executable, HERE / "peer_torch.py", name, mode, "bf16", steps, device, batch]


def check_commands(tests: Path, names: Sequence[str], device: str, outcome: Outcome) -> dict[str, list[object]]:
    threads = f"OMP_NUM_THREADS={max(1, len(os.sched_getaffinity(0)) // 6)}"
    commands: dict[str, list[object]] = {
        f"agreement of {name}": ["env", threads, sys.executable, HERE / "check.py", name, f"--flags=--device {device}"]
        for name in names
        if name in JOBS
    }
    has_sanitizer = shutil.which("compute-sanitizer") is not None
    if not has_sanitizer:
        outcome.skipped.append("compute-sanitizer: it is not on the PATH")
    for test in TESTS:
        commands[test] = [tests / test, "--gtest_filter=Gpu*:*/Gpu", "--gtest_brief=1"]
        if has_sanitizer:  # some tests, and NCCL, make calls that fail on purpose
            sanitizer = ["compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no"]
            commands[f"{test} under compute-sanitizer"] = [*sanitizer, *commands[test]]
    return commands


def run_check(title: str, command: Sequence[object], deadline: float, outcome: Outcome) -> None:
    words = list(map(str, [*limited_to(deadline), *command]))
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    print(f"== {title}\n{done.stdout[-3000:].strip()}", flush=True)
    if done.returncode:
        outcome.failed.append(f"{title}: it ran out of time" if done.returncode == 124 else title)


def prepare(commands: Sequence[Sequence[object]], deadline: float) -> None:
    """Exports a job, or fills torch.compile's cache. A failure will show again when the job is timed."""
    for command in commands:
        subprocess.run(list(map(str, [*limited_to(deadline), *command])), capture_output=True, check=False)


def timed(device: str, train: Callable[[], list[float]]) -> Timing:
    """The memory is watched from outside, and so alike for every program."""
    free = [torch.cuda.mem_get_info()[0]] if device == "cuda" else []
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(train)
        while free and wait([training], timeout=0.01).not_done:
            free.append(torch.cuda.mem_get_info()[0])
    return Timing(statistics.median(training.result()[WARM_UP:]), (free[0] - min(free)) / 2**20 if free else None)


@contextmanager
def files_at_batch(name: str, job: Workload, deadline: float) -> Iterator[Path]:
    """The export of the job at its own small batch, which gradloom runs at the larger, with data for that."""
    from export import CACHE, folder_of  # which needs onnx

    model = folder_of(name, GPU_JOBS[name])
    if not (model / "data.npz").exists():
        program.run(*limited_to(deadline), sys.executable, HERE / "export.py", name)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        for path in model.glob("model.*"):
            shutil.copy(path, folder)
        np.savez(Path(folder, "data.npz"), **{key: column.numpy() for key, column in job.data().items()})
        yield Path(folder)


def time_job(name: str, batch: int, device: str, deadline: float, outcome: Outcome) -> None:
    job, flags = replace(GPU_JOBS[name], batch=batch), ["--device", device, "--precision", "bf16"]

    def train(who: str) -> list[float]:
        if who in OURS:
            log = program.train(job, files, files, WARM_UP + TIMED, flags + OURS[who], under=limited_to(deadline))
            return [line["seconds"] for line in log]
        output = program.run(*limited_to(deadline), *peer_command(name, who, WARM_UP + TIMED, device, batch))
        return list(json.loads(output.splitlines()[-1]))

    def measure(who: str) -> None:
        timing = outcome.timings.setdefault(name, {})[who] = timed(device, partial(train, who))
        memory = f", {timing.peak_mib:.0f} MiB" if timing.peak_mib else ""
        print(f"{name} at batch {batch}, {who}: {1e3 * timing.seconds:.2f} ms{memory}", flush=True)

    def profile() -> None:
        command = [*program.GRADLOOM, "train", *program.options(job, files), *flags, "--steps", PROFILED, "--profile"]
        outcome.profiles[name] = program.run(*limited_to(deadline), *command, "--out", files / "trained.onnx")

    ours = {f"timing {name} in {who}": partial(measure, who) for who in OURS if device == "cuda" or not OURS[who]}
    ours[f"profiling {name}"] = partial(profile)
    with files_at_batch(name, job, deadline) as files:
        for title, part in (
            ours | {f"timing {name} in {who}": partial(measure, who) for who in peers_of(name)}
        ).items():
            try:
                part()
            except program.Failed as failure:
                is_late = time.monotonic() > deadline - 1
                listed = outcome.failed if title in ours and not is_late else outcome.skipped
                listed.append(f"{title}: {'there is no time left' if is_late else failure}")
                print(listed[-1], flush=True)


def print_ratios(who: str, timings: dict[str, dict[str, Timing]]) -> None:
    """Beside the faster mode of PyTorch, for the jobs on which both modes ran."""
    speedups, memories = [], []
    for name, row in timings.items():
        if not {who, *peers_of(name)} <= row.keys():
            continue
        ours, fastest = row[who], min((row[peer] for peer in peers_of(name)), key=lambda timing: timing.seconds)
        speedups.append(fastest.seconds / ours.seconds)
        line = f"{who} on {name}: {speedups[-1]:.2f}x the speed"
        if ours.peak_mib and fastest.peak_mib:
            memories.append(ours.peak_mib / fastest.peak_mib)
            line += f", {memories[-1]:.2f}x the memory"
        print(line)
    for what, ratios in {"speed": speedups, "memory": memories}.items():
        if ratios:
            print(f"{who}, geometric mean of {len(ratios)}: {statistics.geometric_mean(ratios):.2f}x the {what}")


def run_checks(args: argparse.Namespace, batches: dict[str, int], deadline: float, outcome: Outcome) -> None:
    """Meanwhile it prepares the timings."""
    checks = check_commands(args.tests, list(batches), args.device, outcome)
    exports = [[sys.executable, HERE / "export.py", name] for name in batches if name in LARGE_JOBS]
    compiles = [peer_command(name, peers_of(name)[1], 1, args.device, batch) for name, batch in batches.items()]
    with ThreadPoolExecutor(len(checks) + len(exports) + 3) as pool:
        tasks = [pool.submit(run_check, title, command, deadline, outcome) for title, command in checks.items()]
        tasks += [pool.submit(prepare, [export], deadline) for export in exports]
        # Three at a time, for the sake of the GPU's memory.
        tasks += [pool.submit(prepare, compiles[first::3], deadline) for first in range(3)]
    for task in tasks:
        task.result()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("run", description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(GPU_JOBS), help=f"of {', '.join(GPU_JOBS)}; by default all")
    parser.add_argument("--tests", type=Path, required=True, help=f"the folder of {' and '.join(TESTS)}")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tries the script itself")
    parser.add_argument("--minutes", type=float, default=9.5, help="the time that it may take")
    parser.add_argument("--timings-only", action="store_true", help="leaves out the checks")
    parser.add_argument("--json", type=Path, default=Path("gpu.json"), help="the file for every figure and profile")
    args = parser.parse_args()
    if unknown := {*args.jobs} - {*GPU_JOBS}:
        parser.error(f"there is no job {', '.join(sorted(unknown))}")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error(f"PyTorch {torch.__version__} finds no GPU")
    return args


def main() -> None:
    args, outcome, start = parse_arguments(), Outcome(), time.monotonic()
    print(f"{torch.cuda.get_device_name() if args.device == 'cuda' else 'CPU'}, PyTorch {torch.__version__}")
    batches = {}
    for name in args.jobs:
        if missing := missing_packages(GPU_JOBS[name]):
            outcome.skipped.append(f"{name}: there is no {' or '.join(missing)}")
        else:
            batches[name] = BATCH_SIZES[name] if args.device == "cuda" else GPU_JOBS[name].batch

    if not args.timings_only:
        run_checks(args, batches, start + 60 * args.minutes * CHECKS_SHARE, outcome)

    print("== timings", flush=True)
    deadline = start + 60 * args.minutes
    for name, batch in batches.items():
        if time.monotonic() > deadline:
            outcome.skipped.append(f"timing {name}: there is no time left")
            continue
        try:
            time_job(name, batch, args.device, deadline, outcome)
        except program.Failed as failure:
            outcome.failed.append(f"exporting {name}: {failure}")
        args.json.write_text(json.dumps(asdict(outcome), indent=2))  # in case the run is cut short
    args.json.write_text(json.dumps(asdict(outcome), indent=2))
    for who in OURS:
        print_ratios(who, outcome.timings)
    for line in [*(f"skipped {what}" for what in outcome.skipped), *(f"FAILED {what}" for what in outcome.failed)]:
        print(line)
    sys.exit(bool(outcome.failed))


if __name__ == "__main__":
    main()
