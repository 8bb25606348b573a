"""Exports a scikit-learn classifier, fine-tunes it from a CSV file, and writes its predictions as a table."""

import argparse
import shlex
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from skl2onnx import to_onnx
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

TARGET = "cultivar"


def prepare(work: Path) -> None:
    """Leaves a model that has seen only six wines, a table of more, and a table to test on."""
    wines = load_wine(as_frame=True)
    table = wines.data.assign(**{TARGET: wines.target_names[wines.target]})
    rest, test = train_test_split(table, test_size=60, stratify=table[TARGET], random_state=0)
    more, first = train_test_split(rest, test_size=6, stratify=rest[TARGET], random_state=0)
    more.to_csv(work / "more.csv", index_label="id")
    test[sorted(test.columns)].to_csv(work / "test.csv", index_label="id")  # in another order

    features = first.drop(columns=TARGET).to_numpy(np.float32)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(features, first[TARGET])
    onnx.save(to_onnx(pipeline, features), work / "first.onnx")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gradloom", type=Path, default=Path("build/bin/gradloom"))
    parser.add_argument("--work", type=Path, default=Path("build/table_model"), help="the folder to write to")
    arguments = parser.parse_args()
    work: Path = arguments.work
    work.mkdir(parents=True, exist_ok=True)
    prepare(work)

    def gradloom(command: str) -> None:
        print(f"\n$ gradloom {command}", flush=True)
        subprocess.run([arguments.gradloom.resolve(), *shlex.split(command)], cwd=work, check=True)

    data = f"--data more.csv --target {TARGET} --drop id --loss cross-entropy"
    gradloom(f"eval first.onnx {data}")
    gradloom(f"train first.onnx {data} --epochs 30 --lr 0.02 --out tuned.onnx")
    gradloom("eval tuned.onnx --data test.csv --loss cross-entropy")
    gradloom("run tuned.onnx --data test.csv --out predictions.csv")
    print(pd.read_csv(work / "predictions.csv").head().to_string(index=False))


if __name__ == "__main__":
    main()
