"""Times gradloom beside its peers, in turns, and against this machine's fp32 peak. Run nothing else meanwhile."""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import peer_torch
import program
import torch
from export import exported
from jobs import ALL_JOBS, JOBS
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import flop_counter
from workload import Workload

HERE = Path(__file__).parent
PEERS = (*peer_torch.MODES, "jax")
WARM_UP = 2  # steps
GIGAFLOP_TIMED = 150  # in each run, unless five steps are more


@dataclass(frozen=True)
class Timing:
    seconds: float  # the median step
    peak_mib: float


@dataclass(frozen=True)
class Result:
    gigaflop: float
    speedup: float  # over the fastest peer
    memory: float  # as a share of the leanest peer's
    of_peak: float
    timings: dict[str, Timing]


def gigaflop(job: Workload) -> float:
    """The matrix and convolution work of one step, done the direct way."""

    def conv_backward(output: torch.Size, _input: torch.Size, weight: torch.Size, *rest: Any, **_: Any) -> int:
        """PyTorch's own count ignores groups. The last argument says which gradients are wanted."""
        return int(2 * output.numel() // output[1] * weight.numel() * sum(rest[-1][:2]))

    *inputs, target = job.data(1).values()
    counts = {torch.ops.aten.convolution_backward: conv_backward}
    with flop_counter.FlopCounterMode(display=False, custom_mapping=counts) as counter, sdpa_kernel(SDPBackend.MATH):
        peer_torch.loss_of(job.loss, job.model()(*inputs), target).backward()
    return float(counter.get_total_flops() / 1e9)


def time_one(who: str, name: str, steps: int, precision: str) -> Timing:
    job = ALL_JOBS[name]
    files = exported(name, job)
    with tempfile.TemporaryDirectory() as folder:
        # GNU time reads the peak: a child forked from this process would be charged with this process's memory.
        peak = Path(folder) / "peak"
        timed = ["time", "-f", "%M", "-o", peak]
        if who == "gradloom":
            log = program.train(job, files, Path(folder), steps, ["--precision", precision], under=timed)
            seconds = [line["seconds"] for line in log]
        else:
            in_jax = [HERE / "peer_jax.py", files, job.optimizer, job.lr, job.batch]
            script = in_jax if who == "jax" else [HERE / "peer_torch.py", name, who, precision]
            seconds = json.loads(program.run(*timed, sys.executable, *script, steps).splitlines()[-1])
        return Timing(statistics.median(seconds[WARM_UP:]), int(peak.read_text()) / 1024)


def measure(name: str, peers: Sequence[str], rounds: int, peak: float, precision: str) -> Result:
    work = gigaflop(ALL_JOBS[name])
    steps = WARM_UP + max(5, int(GIGAFLOP_TIMED / work))
    if not any(isinstance(module, torch.nn.Conv2d) for module in ALL_JOBS[name].model().modules()):
        peers = list(dict.fromkeys(who.removesuffix("-nhwc") for who in peers))
    peers = [who for who in peers if who != "jax" or (name in JOBS and precision == "fp32")]  # written by hand
    turns = [{who: time_one(who, name, steps, precision) for who in ["gradloom", *peers]} for _ in range(rounds)]
    best = {who: min((turn[who] for turn in turns), key=lambda timing: timing.seconds) for who in turns[0]}
    ours, fastest = best["gradloom"], min(peers, key=lambda who: best[who].seconds)
    result = Result(
        gigaflop=work,
        speedup=best[fastest].seconds / ours.seconds,
        memory=ours.peak_mib / min(best[who].peak_mib for who in peers),
        of_peak=work / ours.seconds / peak,
        timings=best,
    )
    print(
        f"{name}: {1e3 * ours.seconds:.1f} ms, {result.speedup:.2f}x {fastest} ({1e3 * best[fastest].seconds:.1f} ms), "
        f"{result.of_peak:.0%} of peak, {ours.peak_mib:.0f} MiB = {result.memory:.2f}x the leanest peer",
        flush=True,
    )
    return result


def main() -> None:
    parser = argparse.ArgumentParser("./dev bench speed", description=__doc__)
    parser.add_argument(
        "jobs", nargs="*", default=list(JOBS), help=f"of {', '.join(ALL_JOBS)}; by default the first six"
    )
    parser.add_argument("--peers", type=lambda text: text.split(","), default=PEERS, help=f"of {','.join(PEERS)}")
    parser.add_argument("--rounds", type=int, default=2, help="each program's best round counts")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32", help="PyTorch then uses autocast")
    parser.add_argument("--json", type=Path, help="a file for every figure")
    args = parser.parse_args()
    if unknown := {*args.jobs} - {*ALL_JOBS} | {*args.peers} - {*PEERS}:
        parser.error(f"there is no job or peer {', '.join(sorted(unknown))}")
    peak = float(program.run("build/bin/peak_bench"))
    print(f"fp32 peak: {peak:.0f} GFLOP/s")
    results = {name: measure(name, args.peers, args.rounds, peak, args.precision) for name in args.jobs}
    if args.json:
        args.json.write_text(json.dumps({name: asdict(result) for name, result in results.items()}, indent=2))
    speedup = statistics.geometric_mean(result.speedup for result in results.values())
    memory = statistics.geometric_mean(result.memory for result in results.values())
    print(f"geometric mean: {speedup:.2f}x the speed, {memory:.2f}x the memory")


if __name__ == "__main__":
    main()
