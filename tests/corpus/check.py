"""Compares what gradloom would train in each file of the corpus with what the file's author meant."""

import json
import math
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from typing import Any

from truth import FOLDER, Truth

LEAST_QUIET = 0.85


def gradloom(command: str, name: str, truth: Truth, *options: str) -> tuple[Any, str]:
    """What it printed, if anything, and its error."""
    files = [FOLDER / f"{name}.onnx", "--data", FOLDER / f"{name}.npz"]
    call = [os.environ["GRADLOOM"], command, *map(str, files), *truth.options, *options, "--json"]
    done = subprocess.run(call, capture_output=True, text=True)
    error = done.stderr[max(done.stderr.find("error"), 0) :].strip()
    return json.loads(done.stdout or "null"), error if done.returncode else ""


def listed(names: Iterable[str]) -> str:
    every = sorted(names)
    return ", ".join(every[:4]) + (f" and {len(every) - 4} more" if len(every) > 4 else "")


def asked_about(plan: Any) -> set[str]:
    return {name for question in plan.get("questions", []) for name in question["tensors"]}


def wrong_shapes(plan: Any, truth: Truth) -> Iterator[str]:
    asked = asked_about(plan)
    meant = Counter(map(str, truth.shapes))
    unsure = Counter(str(each["shape"]) for each in plan["parameters"] if each["name"] in asked)
    train = Counter(
        str(each["shape"]) for each in plan["parameters"] if each["trainable"] and each["name"] not in asked
    )
    if extra := train - meant:
        yield f"trains constants shaped {listed(extra.elements())}"
    if frozen := meant - train - unsure:
        yield f"freezes parameters shaped {listed(frozen.elements())}"


def wrong_tensors(plan: Any, truth: Truth) -> Iterator[str]:
    asked = asked_about(plan)
    in_file = {*truth.parameters, *truth.constants}
    weights: list[set[str]] = []  # the names of each one that trains
    for entry in plan["parameters"]:
        names = {entry["name"], *entry.get("aliases", [])}
        if names & asked:
            asked |= names
        elif entry["trainable"]:
            weights.append(names)
    faults: dict[str, list[str]] = {
        "trains constants": [name for name in truth.constants if any(name in names for names in weights)],
        "trains what the model lacks": [min(each) for each in weights if not each & {*in_file, *truth.source_names}],
    }
    tied = {name for group in truth.ties for name in group}
    for group in [*truth.ties, *([name] for name in truth.parameters if name not in tied)]:
        count, meant = sum(not names.isdisjoint(group) for names in weights), truth.parameters[group[0]]
        if count != meant and asked.isdisjoint(group):
            fault = "freezes parameters" if count == 0 else "ties" if count < meant else "unties"
            faults.setdefault(fault, []).append(" = ".join(group))
    yield from (f"{fault}: {listed(names)}" for fault, names in faults.items() if names)


def wrong_modes(plan: Any, truth: Truth) -> Iterator[str]:
    modes = plan["layer_modes"]
    if modes["batch_norm"]["training"] != truth.batch_norm:
        yield f"{modes['batch_norm']['training']} of {truth.batch_norm} BatchNorm layers use the batch's statistics"
    least, most = truth.dropout
    if not least <= modes["dropout"]["on"] <= most:
        yield f"{modes['dropout']['on']} dropouts are on, where the file has {least} and the model had {most}"


def check(name: str, truth: Truth) -> tuple[str, list[str]]:
    plan, error = gradloom("plan", name, truth)
    if plan is None:
        return "refused", [error]
    faults = list((wrong_shapes if truth.shapes else wrong_tensors)(plan, truth))
    questions = [f"{each['text']} [{listed(each['tensors'])}]" for each in plan.get("questions", [])]
    blockers = [str(blocker) for blocker in plan.get("blockers", [])] if truth.parameters else []
    if truth.parameters and not blockers and not questions:
        faults += wrong_modes(plan, truth)
        # A wrong sample axis, class axis or second softmax changes the loss. The labels are the likeliest tokens,
        # which in a fresh language model are its input, and the reference does not shift them.
        result, error = gradloom("eval", name, truth, "--no-shift-labels")
        if result is None:
            blockers.append(error)
        elif truth.loss is not None and not math.isclose(result["loss"], truth.loss, rel_tol=1e-3, abs_tol=1e-5):
            faults.append(f"the loss is {result['loss']:.6g}, and should be {truth.loss:.6g}")
    verdict = "refused" if blockers else "wrong" if faults else "asks" if questions else "asks nothing"
    return verdict, faults + blockers + questions


def main() -> int:
    verdicts: Counter[str] = Counter()
    exporters: Counter[str] = Counter()
    for path in sorted(FOLDER.glob("*.truth.json")):
        name = path.name.removesuffix(".truth.json")
        if any(fnmatch(name, pattern) for pattern in sys.argv[1:] or ["*"]):
            truth = Truth(**json.loads(path.read_text()))
            verdict, details = check(name, truth)
            print(f"{name:34}{truth.exporter:13}{verdict}", *details, sep="\n    ", flush=True)
            verdicts[verdict] += 1
            exporters[truth.exporter] += 1
    if not verdicts:
        sys.exit(f"No file of the corpus matches {' '.join(sys.argv[1:])}")
    quiet = verdicts["asks nothing"] / verdicts.total()
    print(f"\n{verdicts.total()} files:", ", ".join(f"{count} {name}" for name, count in exporters.most_common()))
    print(
        f"{verdicts['wrong']} wrong, {verdicts['refused']} refused, {verdicts['asks']} ask,",
        f"{verdicts['asks nothing']} ask nothing ({quiet:.0%}; the goal is {LEAST_QUIET:.0%}, with none wrong)",
    )
    return int(verdicts["wrong"] > 0 or quiet < LEAST_QUIET)


if __name__ == "__main__":
    sys.exit(main())
