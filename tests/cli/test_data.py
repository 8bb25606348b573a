"""The forms that data may come in, and how it is fitted to a model's inputs."""

import gzip
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file, save_file

PIXELS = (10 * np.arange(24, dtype=np.uint8)).reshape(4, 2, 3)
IDX = struct.pack(">4B3I", 0, 0, 8, 3, *PIXELS.shape) + PIXELS.tobytes()


def write_identity(cli, shape, element="float"):
    cli.model(f"g ({element}[{shape}] x) => ({element}[{shape}] y) {{ y = Identity(x) }}")


WRITERS = {
    "plain.npz": lambda path: np.savez(path, x=PIXELS),
    "compressed.npz": lambda path: np.savez_compressed(path, x=PIXELS),
    "name=value.npz": lambda path: np.savez(path, x=PIXELS),
    "plain.safetensors": lambda path: save_file({"x": PIXELS}, path),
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
    y = cli.run(data=path if path.endswith((".npz", ".safetensors")) else f"x={path}")["y"]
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


LARGE_WRITERS = {
    "x=a.npy": lambda x: np.save("a.npy", x),
    "x=wide.npy": lambda x: np.save("wide.npy", x.astype(np.float64)),
    "x=swapped.npy": lambda x: np.save("swapped.npy", x.astype(">f4")),
    "x=fortran.npy": lambda x: np.save("fortran.npy", np.asfortranarray(x)),
    "unaligned.npz": lambda x: np.savez("unaligned.npz", odd=np.uint8([1]), x=x),
    "compressed.npz": lambda x: np.savez_compressed("compressed.npz", x=x),
    "a.safetensors": lambda x: save_file({"x": x}, "a.safetensors"),
}


def ramp(samples):
    return (np.arange(samples * 1024, dtype=np.float32) % 1021).reshape(samples, 32, 32)


@pytest.mark.parametrize("source", LARGE_WRITERS)
def test_arrays_too_large_to_hold_give_the_same_values(cli, source):
    write_identity(cli, "N,32,32")
    x = ramp(2100)
    LARGE_WRITERS[source](x)
    cli(f"run model.onnx --data {source} --batch-size 500 --out out.safetensors")
    assert np.array_equal(load_file("out.safetensors")["y"], x)


def peak_mebibytes(cli, command):
    # A process starts from its parent's peak, so a small one has to be in between.
    script = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
    output = subprocess.check_output([sys.executable, "-S", "-c", script, cli.program, *command.split()])
    assert Path("out.onnx").exists()
    Path("out.onnx").unlink()
    return int(output.split()[-1]) / 1024


@pytest.mark.parametrize("source", ["x=a.npy", "compressed.npz"])
def test_memory_does_not_grow_with_the_data(cli, source):
    cli.model("g (float[N,32,32] x) => (float[N,32,32] y) { y = Mul(x, w) }", w=[1.0])
    peaks = []
    for samples in [1000, 10000]:
        LARGE_WRITERS[source](ramp(samples))
        peaks.append(peak_mebibytes(cli, f"train model.onnx --data {source} --loss model --out out.onnx"))
    assert peaks[1] < peaks[0] + 12  # the data grows by 35 MiB


def test_run_cuts_large_arrays_only_where_samples_do_not_mix(cli):
    x = ramp(4200)
    cli.data(x=x)
    cli.model("g (float[N,32,32] x) => (float[N,32,32] y) { m = ReduceMax(x, axes)  y = Sub(x, m) }", axes=[0])
    assert np.array_equal(cli.run()["y"], x - x.max(0))
    cli.model("g (float[N,32,32] x) => (float[N,1,1] y) { y = ReduceMax(x, axes) }", axes=[1, 2])
    assert np.array_equal(cli.run()["y"], x.max((1, 2), keepdims=True))


def test_a_nan_is_refused_before_training_and_an_infinity_is_noted(cli):
    cli.model("g (float[N] x) => (float[N] y) { e = Exp(x)  y = Mul(e, w) }", w=[2.0])
    cli.data(x=[1.0, -np.inf, np.nan], target=[0.0, 0, 0])
    command = "train model.onnx --data data.npz --loss mse --steps 1 --batch-size 1 --no-shuffle --out out.onnx"
    cli.fails(command, "'x' holds nan in sample 2", "data.npz")
    cli.data(x=[1.0, -np.inf], target=[0.0, 0])
    assert "'x' holds -inf in sample 1" in cli(command).stderr


def test_a_validation_split_is_seeded_and_shares_no_sample(cli):
    cli.model("g (float[N] x) => (float[N] y) { y = Mul(x, w) }", w=[1.0])
    cli.data(x=2.0 ** np.arange(10))

    def split(seed):
        log = cli.train(f"--loss model --lr 0 --val-split 0.3 --seed {seed}").log
        return round(7 * log[0]["loss"]), round(3 * log[1]["val_loss"])

    kept, held = split(0)
    assert (kept + held, held.bit_count()) == (1023, 3)
    assert split(0) == (kept, held) != split(1)
    cli.fails("train model.onnx --data data.npz --loss model --val-split 1 --out out.onnx", "--val-split", status=2)


def test_tokens_are_cut_into_sequences_and_shifted(cli):
    cli.model(
        "g (int64[N,T] ids, int64[N,T] mask) => (float[N,T,7] y) { i = Mul(ids, mask)  y = Gather(w, i) }",
        w=np.random.default_rng(0).normal(size=(7, 7)).astype(np.float32),
    )
    tokens = np.uint16([1, 2, 3, 4, 5, 6, 0, 1, 5])
    cli.data(ids=tokens[:6].reshape(2, 3), mask=np.ones((2, 3), int), target=tokens[1:7].reshape(2, 3))
    want = cli("eval model.onnx --data data.npz --loss cross-entropy").stdout
    np.save("flat.npy", tokens)
    np.save("rows.npy", [tokens[:4], tokens[3:7]])
    tokens.tofile("raw.bin")
    command = "model.onnx --loss cross-entropy --sequence-length 3 --tokens"
    for source in ["flat.npy", "rows.npy", "raw.bin --token-type uint16"]:
        assert cli(f"eval {command} {source}").stdout == want
    cli(f"train {command} flat.npy --val raw.bin --token-type uint16 --out out.onnx")
    cli.fails(f"eval {command} raw.bin", "raw.bin", "--token-type", status=2)
    assert "not used" not in cli(f"eval {command} rows.npy").stderr
    assert "2 of its 9 tokens are not used" in cli(f"eval {command} flat.npy").stderr
    np.save("rows.npy", [tokens[:6], tokens[3:]])
    assert "4 of its 12 tokens are not used" in cli(f"eval {command} rows.npy").stderr
    np.save("flat.npy", tokens[:3])
    cli.fails(f"eval {command} flat.npy", "flat.npy", "found 3 tokens", "4 or more")
