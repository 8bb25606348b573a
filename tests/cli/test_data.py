"""The forms that data may come in, and how it is fitted to a model's inputs."""

import gzip
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest

PIXELS = (10 * np.arange(24, dtype=np.uint8)).reshape(4, 2, 3)
IDX = struct.pack(">4B3I", 0, 0, 8, 3, *PIXELS.shape) + PIXELS.tobytes()


def write_identity(cli, shape, element="float"):
    cli.model(f"g ({element}[{shape}] x) => ({element}[{shape}] y) {{ y = Identity(x) }}")


WRITERS = {
    "plain.npz": lambda path: np.savez(path, x=PIXELS),
    "compressed.npz": lambda path: np.savez_compressed(path, x=PIXELS),
    "name=value.npz": lambda path: np.savez(path, x=PIXELS),
    "plain.npy": lambda path: np.save(path, PIXELS),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(PIXELS)),
    "big-endian.npy": lambda path: np.save(path, PIXELS.astype(">f8")),
    "images-idx3-ubyte": lambda path: Path(path).write_bytes(IDX),
    "images-idx3-ubyte.gz": lambda path: Path(path).write_bytes(gzip.compress(IDX)),
    "input_0.pb": lambda path: onnx.save_tensor(onnx.numpy_helper.from_array(PIXELS), path),
}


@pytest.mark.parametrize("path", WRITERS)
def test_values_are_converted_and_not_rescaled(cli, path):
    write_identity(cli, "N,2,3")
    WRITERS[path](path)
    y = cli.run(data=path if path.endswith(".npz") else f"x={path}")["y"]
    assert (y.dtype, y.tolist()) == (np.float32, PIXELS.tolist())


def test_sources_combine_and_an_unused_array_is_noted(cli):
    write_identity(cli, "N")
    cli.data(x=[1.0, 2], spare=[0.0])
    np.save("labels.npy", [1, 4])
    done = cli("eval model.onnx --data data.npz --data target=labels.npy --loss mse")
    assert done.stdout == "loss 2\n"
    assert "'spare' is not used" in done.stderr


@pytest.mark.parametrize(
    ("given", "declared", "shape"),
    [
        ((4, 2, 3), "N,1,2,3", (4, 1, 2, 3)),
        ((4, 2, 3, 1), "N,1,H,W", (4, 1, 2, 3)),
        ((4, 2, 3), "N,6", (4, 6)),
        ((4, 6), "N,1,2,3", (4, 1, 2, 3)),
        ((24,), "N,1", (24, 1)),
    ],
)
def test_a_sample_is_reshaped_where_no_element_moves(cli, given, declared, shape):
    write_identity(cli, declared)
    cli.data(x=PIXELS.reshape(given))
    assert cli.run()["y"].tolist() == PIXELS.reshape(shape).tolist()


def test_run_joins_its_batches_under_each_output_s_name(cli):
    cli.model('g (float[N,2,3] x) => (float[N,2,3] "a/b", int64[N,2,1] i) { "a/b" = Neg(x)  i = ArgMax<axis=2>(x) }')
    cli.data(x=PIXELS)
    outputs = cli.run("--batch-size 3")
    assert outputs["a/b"].tolist() == (-1.0 * PIXELS).tolist()
    assert outputs["i"].tolist() == [[[2], [2]]] * 4


@pytest.mark.parametrize("labels", [np.uint8([1, 0]), np.float64([1, 0]), np.int32([[1], [0]]), [True, False]])
def test_labels_may_have_any_type_that_holds_them(cli, labels):
    write_identity(cli, "N,2")
    cli.data(x=[[0.0, 1], [0, 1]], target=labels)
    assert cli.eval("--loss cross-entropy")["accuracy"] == 0.5


def test_a_column_and_a_row_are_not_broadcast_against_each_other(cli):
    write_identity(cli, "N,1")
    cli.data(x=[[1.0], [2], [3]], target=[1.0, 2, 3])
    assert cli.eval("--loss mse") == {"loss": 0}


def test_a_fraction_is_no_integer_input(cli):
    write_identity(cli, "N", "int64")
    cli.data(x=[1.0, 2.5])
    cli.fails("run model.onnx --data data.npz --out out.npz", "'x'", "2.5", "sample 1")


def test_an_array_of_strings_matters_only_if_it_is_needed(cli):
    cli.model("g (float[N] x) => (float[N] y) { y = Mul(x, w) }", w=[2.0])
    cli.data(x=[3.0], target=[0.0], names=["a"])
    assert cli.eval("--loss mse")["loss"] == 36
    cli.data(x=[3.0], target=["a"])
    cli.fails("eval model.onnx --data data.npz --loss mse", "'target' is left out: found strings", "no array for")
