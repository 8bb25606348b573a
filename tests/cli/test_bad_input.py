"""Bad input ends with exit 1 and a message that names the cause, and a wrong call with 2. Neither harms a file."""

import resource
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

LINEAR = "g (float[N,2] x) => (float[N,3] y) { y = MatMul(x, w) }"
HEADER = '<ir_version: 10, opset_import: ["": 21, "my": 1]>'
W = np.ones((2, 3), np.float32)
X = np.ones((4, 2), np.float32)
LABELS = [0, 1, 2, 0]
INPUTS = "model.onnx --data data.npz --loss cross-entropy"
TRAIN = f"train {INPUTS} --out old.onnx"


@pytest.fixture(autouse=True)
def good_files(cli):
    cli.model(LINEAR, w=W)
    cli.data(x=X, target=LABELS)
    Path("old.onnx").write_text("an earlier result")
    Path("old.jsonl").write_text("an earlier log")


def refused(cli, *words):
    cli.fails(f"{TRAIN} --log old.jsonl", *words)


@pytest.mark.parametrize("path", ["model.onnx", "data.npz"])
def test_a_file_that_is_missing_foreign_or_cut(cli, path):
    whole = Path(path).read_bytes()
    for contents in [b"<html>404</html>", *(whole[: len(whole) * eighths // 8] for eighths in range(8))]:
        Path(path).write_bytes(contents)
        refused(cli, path)
    Path(path).unlink()
    refused(cli, path, "No such file")


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"x": np.ones((4, 5)), "target": LABELS}, ["'x'", "[4,5]", "[N,2]"]),
        ({"x": X, "target": LABELS[:3]}, ["'target' of data.npz has 3 samples", "'x' of data.npz has 4"]),
        ({"x": X, "target": np.zeros((4, 2), int)}, ["target", "[4,2]", "[4,3]"]),
        ({"x": X[:0], "target": []}, ["no samples"]),
        ({"image": X, "target": LABELS}, ["'x'", "'image'"]),
        ({"x": X}, ["'target'"]),
        ({"x": X, "target": [0, 1, 3, 0]}, ["holds 3 in sample 2", "0 to 2"]),
        ({"x": X, "target": [0, -1, 2, 0]}, ["holds -1 in sample 1"]),
        ({"x": X, "target": [0, 1, 2, 0.5]}, ["holds 0.5 in sample 3"]),
        ({"x": X, "target": ["a", "b", "c", "a"]}, ["data.npz", "target"]),
        ({"x": X * np.nan, "target": LABELS}, ["the loss is", "nan"]),
    ],
)
def test_data_that_does_not_fit(cli, arrays, words):
    cli.data(**arrays)
    refused(cli, *words)
    cli.fails(f"eval {INPUTS}", *words)
    cli.fails(f"grad {INPUTS} --batch-size 4 --out out.npz", *words)


def test_a_transposed_sample(cli):
    cli.model("g (float[N,3,2] x) => (float[N,3,3] y) { y = MatMul(x, w) }", w=W)
    cli.data(x=np.ones((4, 2, 3)), target=LABELS)
    refused(cli, "[4,2,3]", "[N,3,2]")


def test_validation_data_is_checked_before_training(cli):
    cli.data(path="val.npz", x=X, target=[0, 7, 0, 0])
    cli.fails(f"{TRAIN} --val val.npz --log old.jsonl", "validation", "holds 7")


def test_an_array_given_twice(cli):
    cli.fails(f"{TRAIN} --data data.npz", "given twice")


def test_too_few_samples_to_drop_the_last_batch(cli):
    cli.fails(f"{TRAIN} --batch-size 5 --drop-last", "4 samples", "--drop-last")


@pytest.mark.parametrize("index", [2, -3, 2**40])
def test_an_index_out_of_range(cli, index):
    cli.model("g (int64[N] x) => (float[N,3] y) { [embed] y = Gather(w, x) }", w=W)
    cli.data(x=[0, 1, index, 0], target=LABELS)
    refused(cli, "embed", str(index))
    cli.fails("run model.onnx --data data.npz --out out.npz", "embed", str(index))


@pytest.mark.parametrize(("steps", "cause"), [(1, "'w' is not finite"), (3, "at step 2")])
def test_training_that_diverges(cli, steps, cause):
    cli.data(x=100 * X, target=[0, 0, 0, 0])
    cli.fails(f"{TRAIN} --optimizer sgd --lr 1e38 --steps {steps}", cause, "--lr")


@pytest.mark.parametrize("path", ["missing/out", ".", "old.onnx/out", "model.onnx", "./data.npz", "link"])
@pytest.mark.parametrize("command", [f"train {INPUTS} --out", f"grad {INPUTS} --out", f"{TRAIN} --log"])
def test_an_output_that_cannot_be_written_is_found_before_any_work(cli, command, path):
    Path("link").symlink_to("model.onnx")
    assert cli.fails(f"{command} {path}").startswith(f"error: cannot write {path}")


def test_a_write_that_fails_halfway_leaves_the_old_file(cli):
    before = sorted(Path().iterdir())
    done = subprocess.run(
        [cli.program, *TRAIN.split()],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (32, 32)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "cannot write old.onnx" in done.stderr
    assert Path("old.onnx").read_text() == "an earlier result"
    assert sorted(Path().iterdir()) == before


def function(name, body):
    return f'<domain: "my", opset_import: ["": 21, "my": 1]> {name} (a) => (b) {{ {body} }}'


def call_chain(depth, body):
    links = [function(f"F{i}", body.format(next=f"my.F{i + 1}")) for i in range(depth)]
    return [*links, function(f"F{depth}", "b = Relu(a)")]


@pytest.mark.parametrize(
    ("nodes", "functions", "words"),
    [
        ("[knot] a = Add(h, y)  y = Relu(a)", [], ["cycle", "knot"]),
        ("y = Add(h, nowhere)", [], ["nowhere"]),
        ("y = Relu(h)  y = Neg(h)", [], ["'y' is defined twice"]),
        ("[join] y = Add(h, x)", [], ["join", "[4,3]", "[4,2]"]),
        ("a = my.First(h)  b = my.Second(h)  y = Add(a, b)", [], ["First", "Second"]),
        ("y = my.F(h)", [function("F", "b = my.G(a)"), function("G", "b = my.F(a)")], ["call itself"]),
        ("y = my.F0(h)", call_chain(40, "b = {next}(a)"), ["limit of 32"]),
        ("s = Constant<value_ints = [1000000, 1000000, 4, 3]>()  [grow] y = Expand(h, s)", [], ["grow", "limit"]),
    ],
    ids=["cycle", "undefined", "twice", "shapes", "unknown", "recursion", "nesting", "size"],
)
def test_a_malformed_graph(cli, nodes, functions, words):
    cli.model(f"{HEADER} g (float[N,2] x) => (float[N,3] y) {{ h = MatMul(x, w) {nodes} }} {' '.join(functions)}", w=W)
    refused(cli, "model.onnx", *words)


@pytest.mark.parametrize(
    ("dims", "cause"),
    [([2, 4], "24 bytes"), ([2**19, 2**19], "24 bytes"), ([2**40, 2**40], "limit"), ([-2, -3], "negative")],
)
def test_a_tensor_whose_bytes_disagree_with_its_shape(cli, dims, cause):
    model = cli.model(LINEAR, w=W)
    model.graph.initializer[0].dims[:] = dims
    onnx.save(model, "model.onnx")
    refused(cli, "model.onnx", "'w'", cause)


@pytest.mark.parametrize(
    ("location", "offset", "cause"),
    [
        ("../outside.bin", 0, "outside"),
        ("{here}/outside.bin", 0, "outside"),
        ("link.bin", 0, "outside"),
        ("absent.bin", 0, "missing"),
        ("inside.bin", 4, "past the end"),
        ("inside.bin", -4, "offset"),
    ],
)
def test_external_data_that_is_not_in_the_model_s_folder(cli, location, offset, cause):
    Path("folder").mkdir()
    W.tofile("outside.bin")
    W.tofile("folder/inside.bin")
    Path("folder/link.bin").symlink_to("../outside.bin")
    model = cli.model(LINEAR, w=W)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location.format(here=Path.cwd()), offset)
    model.graph.initializer[0].ClearField("raw_data")
    Path("folder/model.onnx").write_bytes(model.SerializeToString())
    cli.fails("run folder/model.onnx --data data.npz --out out.npz", "'w'", cause)


def test_text_that_is_no_graph(cli):
    cli.fails("opt old.jsonl", "old.jsonl")


@pytest.mark.parametrize(
    ("command", "word"),
    [
        ("", "subcommand"),
        (f"train {INPUTS}", "--out"),
        ("eval model.onnx --data data.npz", "--loss"),
        (f"{TRAIN} --fast", "--fast"),
        (f"{TRAIN} --loss hinge", "hinge"),
        (f"{TRAIN} --loss mse,wieght=2", "wieght"),
        (f"{TRAIN} --loss ''", "loss"),
        (f"{TRAIN} --optimizer newton", "newton"),
        (f"{TRAIN} --schedule random", "random"),
        (f"{TRAIN} --lr -1", "learning rate"),
        (f"{TRAIN} --lr nan", "learning rate"),
        (f"{TRAIN} --betas 0.9,1", "beta"),
        (f"{TRAIN} --momentum 0.9", "sgd"),
        (f"{TRAIN} --optimizer sgd --betas 0.5,0.9", "adam"),
        (f"{TRAIN} --optimizer sgd --nesterov", "momentum"),
        (f"{TRAIN} --batch-size 0", "--batch-size"),
        (f"{TRAIN} --micro-batches 0", "micro-batches"),
        (f"{TRAIN} --steps -1", "steps"),
        (f"{TRAIN} --steps 1 --epochs 1", "--epochs"),
        (f"{TRAIN} --disable-pass magic", "magic"),
        (f"{TRAIN} --log old.onnx", "same file"),
    ],
)
def test_a_wrong_call(cli, command, word):
    cli.fails(command, word, status=2)


@pytest.mark.parametrize("command", ["--help", "--version", "train --help"])
def test_asking_for_help_is_no_wrong_call(cli, command):
    assert "gradloom" in cli(command).stdout
