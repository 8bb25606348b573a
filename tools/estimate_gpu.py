"""Reads the JSON of `gradloom plan --device cuda`, and estimates the step on an H100.

A kernel is taken to last as long as its arithmetic or its traffic, whichever is longer, and then its launches.
"""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

# The shares of an H100 SXM's stated peaks that a good kernel is assumed to reach.
FLOPS = {"f16": 0.7 * 989e12, "bf16": 0.7 * 989e12, "tf32": 0.7 * 495e12, "f32": 0.8 * 67e12, "f64": 0.8 * 67e12}
BYTES = 0.85 * 3.35e12
LAUNCH_SECONDS = 2e-6  # within a graph
ROWS = 12


@dataclass
class Kernel:
    name: str
    layer: str
    role: str
    types: str
    flops: float
    bytes: float
    launches: int
    slow_path: str
    seconds: float = 0


def kernels_of(work: Sequence[dict[str, Any]], has_tf32: bool) -> list[Kernel]:
    """A part without launches runs within the kernel before it."""
    kernels: list[Kernel] = []
    for part in work:
        if part["launches"] or part["bytes"] or not kernels:
            kernels.append(Kernel(name=part.pop("op"), **part))
        else:
            kernels[-1].flops += part["flops"]
            kernels[-1].name += "" if part["op"] in kernels[-1].name else f" + {part['op']}"
    for kernel in kernels:
        dtype = next(iter(re.findall(r"\bb?f\d\d\b", kernel.types)), "f32")
        rate = FLOPS["tf32" if has_tf32 and dtype == "f32" else dtype]
        kernel.seconds = max(kernel.flops / rate, kernel.bytes / BYTES) + kernel.launches * LAUNCH_SECONDS
    return kernels


def print_table(title: str, kernels: Sequence[Kernel], key: Callable[[Kernel], str], whole: float) -> None:
    groups: dict[str, list[Kernel]] = defaultdict(list)
    for kernel in kernels:
        groups[key(kernel)].append(kernel)
    print(f"\n{'est. ms':>9} {'share':>6} {'launches':>8} {'GFLOP':>9} {'MB':>8}  {title}")
    for label, group in sorted(groups.items(), key=lambda item: -sum(k.seconds for k in item[1]))[:ROWS]:
        seconds, launches = sum(k.seconds for k in group), sum(k.launches for k in group)
        flops, traffic = sum(k.flops for k in group), sum(k.bytes for k in group)
        print(
            f"{1e3 * seconds:9.3f} {seconds / whole:6.1%} {launches:8} {flops / 1e9:9.1f} {traffic / 1e6:8.1f}  {label}"
        )


def main() -> None:
    text = sys.stdin.read()
    if not text:
        sys.exit(1)  # the plan has said why
    plan = json.loads(text)
    if plan["blockers"]:
        sys.exit("\n".join(["The step cannot be compiled:", *map(str, plan["blockers"])]))
    kernels = kernels_of(plan["work"], "--tf32" in sys.argv)
    whole, launches = sum(k.seconds for k in kernels), sum(k.launches for k in kernels)
    print(f"On an H100, a step is estimated at {1e3 * whole:.2f} ms. Nothing was run or timed.")
    print(f"It makes {launches} launches, and plans {plan['memory']['total'] / 2**20:.0f} MiB.")
    print_table("kernel", kernels, lambda k: k.name, whole)
    print_table("role", kernels, lambda k: k.role, whole)
    print_table("kernel, by its types", kernels, lambda k: f"{k.name} {k.types[:160]}", whole)
    if slow := [k for k in kernels if k.slow_path]:
        print_table("slow path, which will take longer than this", slow, lambda k: f"{k.name}: {k.slow_path}", whole)
    else:
        print("\nNo kernel takes a slow path.")


if __name__ == "__main__":
    main()
