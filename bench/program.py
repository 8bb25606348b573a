"""Runs gradloom, or any command, and reads back what it did."""

import json
import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from workload import Workload

GRADLOOM = shlex.split(os.environ.get("GRADLOOM", "build/bin/gradloom"))


class Failed(Exception):
    pass


def run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        raise Failed(f"exit {done.returncode}: {done.stderr.strip()[-500:]}")
    return done.stdout


def options(job: Workload, files: Path) -> list[object]:
    optimizer = ["--momentum", 0.9] if job.optimizer == "sgd" else ["--weight-decay", 0.01]
    return [
        files / "model.onnx", "--data", files / "data.npz", "--loss", job.loss,
        "--optimizer", job.optimizer, *optimizer, "--lr", job.lr, "--batch-size", job.batch,
        *(["--lora", job.lora] if job.lora else []),
    ]  # fmt: skip


def plan(job: Workload, files: Path, flags: Sequence[str] = ()) -> dict[str, int]:
    """The planned memory."""
    return dict(json.loads(run(*GRADLOOM, "plan", *options(job, files), *flags, "--json"))["memory"])


def train(
    job: Workload, files: Path, out: Path, steps: int, flags: Sequence[str] = (), under: Sequence[object] = ()
) -> list[dict[str, float]]:
    """Trains the export in `files`, leaves trained.onnx in `out`, and returns the log's line for each step."""
    outputs = ["--log", out / "log.jsonl", "--out", out / "trained.onnx"]
    run(*under, *GRADLOOM, "train", *options(job, files), "--steps", steps, "--no-shuffle", *outputs, *flags)
    lines = [line for line in map(json.loads, (out / "log.jsonl").read_text().splitlines()) if "loss" in line]
    if len(lines) != steps:
        raise Failed(f"the log holds {len(lines)} steps, not {steps}")
    return lines
