"""Leaves in build/package-gpu the program, the device tests and the benchmark, for a machine with CUDA and PyTorch."""

import argparse
import shutil
import sys

from package import ROOT, bundle

MOST_MIB = 64
BINARIES = ["bin/gradloom", "lib/libgradloom.so.2", "lib/gradloom/gradloom-cuda.so", "lib/gpu_test", "lib/cuda_test"]


def main() -> None:
    argparse.ArgumentParser("./dev package-gpu", description=__doc__).parse_args()
    folder = ROOT / "build/package-gpu"
    shutil.rmtree(folder, ignore_errors=True)
    for name in BINARIES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / "build" / name, folder / name)
    bundle(folder)
    shutil.copytree(ROOT / "bench", folder / "bench", ignore=shutil.ignore_patterns("kernels", "__pycache__"))
    shutil.copy(ROOT / "packaging/run-gpu", folder / "run")
    shutil.copy(ROOT / "LICENSE", folder)
    mib = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 2**20
    print(f"{folder.relative_to(ROOT)}  {mib:.1f} MiB")
    if mib >= MOST_MIB:
        sys.exit(f"expected less than {MOST_MIB} MiB")


if __name__ == "__main__":
    main()
