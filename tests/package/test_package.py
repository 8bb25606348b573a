"""What `./dev package` leaves, and the other ways to install, used from outside the checkout."""

import itertools
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import onnx
import pyarrow.csv
import pyarrow.parquet
import pytest
from PIL import Image
from safetensors.numpy import save_file

ROOT = Path(__file__).parents[2]
EXAMPLE = ["model.onnx", "data.npz", "trained.onnx"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "g (float[N,1,2,2] x) => (float[N,2] y) { f = Flatten(x)  y = MatMul(f, w) }"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((4, 2), "f"), "w"))
    onnx.save(model, "model.onnx")
    target = np.arange(40) % 2
    x = np.eye(4, dtype="f")[target]
    np.savez("data.npz", x=x, target=target)
    np.save("x.npy", x)
    Path("target.idx").write_bytes(b"\0\0\x08\x01\0\0\0\x28" + target.astype("u1").tobytes())
    save_file({"x": x, "target": target}, "data.safetensors")
    table = pyarrow.table({**dict(zip("abcd", x.T, strict=True)), "label": target})
    pyarrow.csv.write_csv(table, "data.csv")
    pyarrow.parquet.write_table(table, "data.parquet")
    for label, kind in enumerate(["png", "jpg"]):
        Path(f"images/{label}").mkdir(parents=True)
        Image.fromarray((255 * x[label]).astype("u1").reshape(2, 2)).save(f"images/{label}/image.{kind}")


def check_every_format(program):
    tables = [[name, "--target", "label"] for name in ("data.csv", "data.parquet")]
    for data in [["data.npz"], ["data.safetensors"], ["x=x.npy", "--data", "target=target.idx"], ["images"], *tables]:
        options = ["--data", *data, "--loss", "cross-entropy"]
        run(program, "train", "model.onnx", *options, "--out", "trained.onnx", env={})
        assert "accuracy 1\n" in run(program, "eval", "trained.onnx", *options, env={})


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    with tarfile.open(next(ROOT.glob("build/package/*.tar.gz"))) as archive:
        archive.extractall(folder, filter="tar")
    (top,) = folder.iterdir()
    return top


def test_the_archive_reads_every_format_with_an_empty_environment(prefix):
    check_every_format(prefix / "bin/gradloom")
    for binary in ("bin/gradloom", "lib/gradloom/gradloom-arrow.so", "lib/gradloom/gradloom-images.so"):
        assert sys.prefix not in run("ldd", prefix / binary)


def test_the_archive_holds_none_of_nvidias_libraries(prefix):
    assert [path for stem in ("cud", "cublas", "nvrtc", "nccl") for path in prefix.rglob(f"lib{stem}*")] == []


def test_the_archive_runs_under_the_machines_own_mpi(prefix):
    assert not list(prefix.rglob("libmpi*"))
    train = [prefix / "bin/gradloom", "train", "model.onnx", "--data", "data.npz", "--loss", "cross-entropy"]
    run("mpirun", "-n", "2", "-genv", "LD_LIBRARY_PATH", f"{sys.prefix}/lib", *train, "--out", "trained.onnx")
    assert Path("trained.onnx").exists()


def test_what_an_embedder_ships_is_under_40_mib(prefix):
    library = prefix / "lib/libgradloom.so"
    with tarfile.open("shipped.tar.gz", "w:gz", compresslevel=6, dereference=True) as archive:
        for path in [library, *(word for word in run("ldd", library).split() if word.startswith(str(prefix)))]:
            archive.add(path)
    print(f"shipped: {Path('shipped.tar.gz').stat().st_size / 2**20:.1f} MiB")
    assert Path("shipped.tar.gz").stat().st_size < 40 << 20


def test_a_project_finds_the_archive(prefix):
    run("cmake", "-S", ROOT / "examples", "-B", "out", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "out")
    assert run("out/fine_tune", *EXAMPLE, env={}) == "accuracy 1\n"


@pytest.mark.parametrize(
    ("compiler", "source"), [(["/usr/bin/cc"], "c/fine_tune.c"), (["/usr/bin/c++", "-std=c++20"], "cpp/fine_tune.cc")]
)
def test_the_systems_compiler_uses_the_archive_through_pkg_config(prefix, compiler, source):
    if not Path(compiler[0]).exists():
        pytest.skip("the system has no compiler of its own")
    flags = run("pkg-config", "--cflags", "--libs", prefix / "lib/pkgconfig/gradloom.pc").split()
    run(*compiler, ROOT / "examples" / source, *flags, "-o", "example", env={"PATH": "/usr/bin"})
    run("./example", *EXAMPLE, env={})
    assert "accuracy 1\n" in run(
        prefix / "bin/gradloom", "eval", "trained.onnx", "--data", "data.npz", "--loss", "cross-entropy"
    )


def check_python(*requirement, **options):
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", *requirement, **options)
    assert run("venv/bin/python", ROOT / "examples/python/fine_tune.py", *EXAMPLE, env={}) == "accuracy 1.0\n"
    check_every_format("venv/bin/gradloom")


def test_the_wheel_needs_no_toolchain():
    check_python(next(ROOT.glob("build/package/*.whl")))
    assert sys.prefix not in run("ldd", next(Path("venv").rglob("_native*.so")))
    # PyPI's wheels bring a second libstdc++ and a second protobuf into the process.
    run("venv/bin/pip", "install", "--no-compile", "onnx", "onnxruntime")
    for order in itertools.permutations(["gradloom", "onnx", "onnxruntime"]):
        use = "gradloom.evaluate('model.onnx', dict(numpy.load('data.npz')), loss='cross-entropy')"
        run("venv/bin/python", "-c", f"import {', '.join(order)}, numpy; {use}", env={})


@pytest.fixture
def cached():
    """The environment, with ccache told that the source is the folder above the build."""
    launcher = Path("launcher").resolve()
    launcher.write_text('#!/bin/sh\nCCACHE_BASEDIR=$(dirname "$PWD") exec ccache "$@"\n')
    launcher.chmod(0o755)
    return {**os.environ, "CMAKE_CXX_COMPILER_LAUNCHER": str(launcher)}


def test_pip_builds_it_from_git(cached):
    check_python(
        f"git+file://{ROOT}", "-Cbuild-dir=build", "-Ccmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON", env=cached
    )


def test_a_project_fetches_it(cached):
    commit = run("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    Path("CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(user CXX)
        include(FetchContent)
        FetchContent_Declare(gradloom GIT_REPOSITORY file://{ROOT} GIT_TAG {commit})
        FetchContent_MakeAvailable(gradloom)
        add_executable(user {ROOT}/examples/cpp/fine_tune.cc)
        target_link_libraries(user PRIVATE gradloom::gradloom)""")
    run("cmake", "-B", "out", "-G", "Ninja", "-DGRADLOOM_CUDA=OFF", env=cached)
    run("cmake", "--build", "out", "--target", "user", env=cached)
    assert run("out/user", *EXAMPLE) == "accuracy 1\n"
