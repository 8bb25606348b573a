"""Does gradloom train as PyTorch does? Compares gradients, five steps of loss, and the trained file's output.

The truth is PyTorch in float64. gradloom may stray from it by 1e-3, plus five times what PyTorch in float32 does.
"""

import argparse
import fnmatch
import importlib.util
import shlex
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import peer_torch
import program
import torch
from architectures import ARCHITECTURES
from export import exported
from jobs import ALL_JOBS, JOBS
from numpy.typing import NDArray
from workload import Workload

Arrays = dict[str, NDArray[np.float32]]

WORKLOADS = ARCHITECTURES | ALL_JOBS
STEPS = 5
FLOOR = 1e-3
HAS_ONNXRUNTIME = importlib.util.find_spec("onnxruntime") is not None


def in_pytorch(job: Workload, dtype: torch.dtype) -> Arrays:
    data = {k: v.to(dtype) if v.is_floating_point() else v for k, v in job.data().items()}
    *inputs, target = next(peer_torch.batches(data, job.batch))
    model = job.model().to(dtype)
    peer_torch.loss_of(job.loss, model(*inputs), target).backward()
    result = {f"grad:{k}": p.grad for k, p in model.named_parameters(remove_duplicate=False) if p.grad is not None}
    model = job.model().to(dtype)
    result["losses"] = torch.tensor(peer_torch.train(job, model, data, STEPS)[0])
    result["output"] = model.eval()(*inputs).detach()
    return {key: value.float().numpy() for key, value in result.items()}


def reference(job: Workload, files: Path, dtype: torch.dtype) -> Arrays:
    path = files / f"{job.optimizer}-{job.lr}-{STEPS}-{dtype}.npz"
    if not path.exists():
        np.savez(path, allow_pickle=False, **in_pytorch(job, dtype))
    return dict(np.load(path))


def in_onnxruntime(model: Path, job: Workload, files: Path) -> Arrays:
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)
    session, data = onnxruntime.InferenceSession(model), np.load(files / "data.npz")
    return {"output": session.run(["output"], {i.name: data[i.name][: job.batch] for i in session.get_inputs()})[0]}


def in_gradloom(job: Workload, files: Path, out: Path, flags: Sequence[str]) -> Arrays:
    """With flags, which belong to `train`, the gradients are left out."""
    result = {"losses": np.array([line["loss"] for line in program.train(job, files, out, STEPS, flags)])}
    if HAS_ONNXRUNTIME:
        result |= in_onnxruntime(out / "trained.onnx", job, files)
    if flags:
        return result
    program.run(
        *program.GRADLOOM, "grad", files / "model.onnx", "--data", files / "data.npz", "--batch-size", job.batch,
        "--loss", job.loss, "--out", out / "grad.npz",
    )  # fmt: skip
    return result | {f"grad:{name}": value for name, value in np.load(out / "grad.npz").items()}


def gradient_keys(files: Path, got: Arrays, truth: Arrays) -> list[str]:
    """The gradients to compare: the file's tensors that PyTorch trains. gradloom must train those and no others."""
    stored = onnx.load(files / "model.onnx", load_external_data=False).graph.initializer
    keys = {f"grad:{tensor.name}" for tensor in stored} & truth.keys()
    found = {key for key in got if key.startswith("grad:")}
    if found != keys:
        raise program.Failed(f"missing {sorted(keys - found)}, unexpected {sorted(found - keys)}")
    return sorted(keys)


def errors(got: Arrays, truth: Arrays, gradients: Sequence[str]) -> dict[str, float]:
    """Relative errors. A gradient that is next to zero is judged against the largest one."""
    norm = np.linalg.norm
    result = {"losses": float(np.max(np.abs(got["losses"] / truth["losses"] - 1)))}
    if "output" in got:
        result["output"] = float(norm(got["output"] - truth["output"]) / norm(truth["output"]))
    if gradients:
        sizes = np.array([norm(truth[key]) for key in gradients])
        distances = np.array([norm(got[key] - truth[key]) for key in gradients])
        result["gradients"] = float(np.max(distances / np.maximum(sizes, 1e-3 * sizes.max())))
    return result


def agrees(name: str, job: Workload, flags: Sequence[str]) -> bool:
    files = exported(name, job)
    truth, single = reference(job, files, torch.float64), reference(job, files, torch.float32)
    try:
        with tempfile.TemporaryDirectory() as out:
            got = in_gradloom(job, files, Path(out), flags)
        gradients = [] if flags else gradient_keys(files, got, truth)
    except program.Failed as failure:
        print(f"{name}: FAILED, {failure}", flush=True)
        return False
    found = errors(got, truth, gradients)
    allowed = {part: FLOOR + 5 * error for part, error in errors(single, truth, gradients).items()}
    holds = all(found[part] <= allowed[part] for part in found)
    figures = ", ".join(f"{part} {found[part]:.1e} (allowed {allowed[part]:.1e})" for part in found)
    print(f"{name}, {job.optimizer}: {'agrees' if holds else 'DIFFERS'}, {figures}", flush=True)
    return holds


def check(name: str, flags: Sequence[str]) -> bool:
    """Adam hides a gradient that is off by a factor, so where gradients are not compared SGD is tried too."""
    job = WORKLOADS[name]
    with_sgd = [replace(job, optimizer="sgd", lr=10 * job.lr)] if flags and job.optimizer != "sgd" else []
    return all(agrees(name, variant, flags) for variant in [job, *with_sgd])


def select(pattern: str) -> list[str]:
    groups = {"jobs": list(JOBS), "architectures": list(ARCHITECTURES)}
    if names := groups.get(pattern) or fnmatch.filter(WORKLOADS, pattern):
        return names
    raise argparse.ArgumentTypeError(f"'{pattern}' matches none of {', '.join([*groups, *WORKLOADS])}")


def main() -> None:
    parser = argparse.ArgumentParser("./dev bench check", description=__doc__)
    parser.add_argument(
        "models", nargs="*", type=select, help="`jobs`, `architectures`, names or globs; by default all"
    )
    parser.add_argument("--flags", type=shlex.split, default=[], help="for `train`, as --flags='--micro-batches 2'")
    args = parser.parse_args()
    if not HAS_ONNXRUNTIME:
        print("skipped the trained files' outputs: there is no onnxruntime")
    agreed = [check(name, args.flags) for names in args.models or [WORKLOADS] for name in names]
    print(f"{sum(agreed)} of {len(agreed)} agree with PyTorch")
    sys.exit(not all(agreed))


if __name__ == "__main__":
    main()
