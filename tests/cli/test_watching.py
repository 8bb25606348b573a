"""What a run shows of itself: TensorBoard's curves, metrics, and where a NaN comes from."""

import struct
from pathlib import Path

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c

TRAIN = "train model.onnx --data data.npz --out trained.onnx"


def curves(folder="board"):
    """Each tag's points, from the folder's one event file."""
    (path,) = Path(folder).glob("events.out.tfevents.*")
    data, events = path.read_bytes(), []
    while data:
        size, size_crc = struct.unpack_from("<QI", data)
        event, crc = struct.unpack_from(f"<{size}sI", data, 12)
        assert (size_crc, crc) == (masked_crc32c(data[:8]), masked_crc32c(event))
        events.append(Event.FromString(event))
        data = data[16 + size :]
    assert events[0].file_version == "brain.Event:2"
    points = {}
    for event in events[1:]:
        for value in event.summary.value:
            points.setdefault(value.tag, []).append((event.step, value.simple_value))
    return points


def logged(log, key):
    return [(line["step"], np.float32(line[key])) for line in log if key in line]


@pytest.fixture
def tagger(cli):
    rng = np.random.default_rng(0)
    cli.model("g (float[N,4,5] x) => (float[N,4,8] y) { y = MatMul(x, w) }", w=rng.standard_normal((5, 8), np.float32))
    cli.data(x=rng.standard_normal((6, 4, 5), np.float32), target=rng.integers(8, size=(6, 4)))
    return "--loss cross-entropy --batch-size 2 --val data.npz --tensorboard board"


def test_every_output_has_the_same_metrics(cli, tagger):
    trained = cli.train(f"{tagger} --epochs 2 --top-k 3")
    names = ["loss", "accuracy", "top_k_accuracy", "perplexity"]
    expected = {f"train/{key}": logged(trained.log, key) for key in ("loss", "lr", "seconds")}
    assert curves() == expected | {f"val/{name}": logged(trained.log, f"val_{name}") for name in names}
    last = {name: trained.log[-1][f"val_{name}"] for name in names}
    assert cli.eval("--loss cross-entropy --top-k 3", model="trained.onnx") == pytest.approx(last)
    printed = cli("eval trained.onnx --data data.npz --loss cross-entropy").stdout
    assert [line.split()[0] for line in printed.splitlines()] == names
    assert f"top-3 {100 * last['top_k_accuracy']:.2f}%  perplexity {last['perplexity']:.2f}" in trained.stderr


def test_a_resumed_run_holds_each_step_once(cli, tagger):
    options = f"{tagger} --checkpoint run --resume --checkpoint-every 3"
    cli.train(f"{options} --steps 5")
    Path("run/step-00000005.safetensors").unlink()
    for path in Path("log.jsonl"), *Path("board").iterdir():
        path.write_bytes(path.read_bytes()[:-3])
    log = cli.train(f"{options} --steps 6").log
    assert [line["step"] for line in log] == [1, 2, 3, 3, 4, 5, 6, 6]
    assert (curves()["train/loss"], curves()["val/loss"]) == (logged(log, "loss"), logged(log, "val_loss"))


def test_a_fresh_run_leaves_earlier_curves_alone(cli, tagger):
    cli.train(tagger)
    (first,) = Path("board").iterdir()
    before = first.read_bytes()
    cli.train(tagger)
    assert first.read_bytes() == before and len(list(Path("board").iterdir())) == 2


def test_all_outputs_may_share_a_new_folder(cli, tagger):
    cli("train model.onnx --data data.npz --loss cross-entropy --checkpoint a/b --tensorboard a/b --out a/b/m.onnx")
    assert len(list(Path("a/b").iterdir())) == 4


def test_an_overflow_is_logged_as_null_and_can_be_traced(cli):
    cli.model("g (float[N] x) => (float[N] y) { a = Mul(x, w)  y = Exp(a) }", w=[1.0])
    cli.data(x=[1.0, 100], target=[0.0, 0])
    options = "--loss mse --batch-size 1 --no-shuffle --precision fp16 --loss-scale 2"
    trained = cli.train(f"{options} --tensorboard board")
    assert [(line["loss"] is None, line["loss_scale"], line["skipped"]) for line in trained.log] == [
        (False, 2, False),
        (True, 2, True),
    ]
    assert curves()["train/loss_scale"] == [(1, 2), (2, 2)] and "1 of 2 steps overflowed" in trained.stderr
    cli.fails(f"{TRAIN} {options} --find-nan", "at step 2", "node 'y' (exp) made infinity")


def find_nan(cli, body, x, *words, w=(1.0, 1.0), options="", **constants):
    model = cli.model(f"g (float[N,2] x) => (float[N,2] y) {{ a = Mul(x, w) {body} }}", w=list(w), **constants)
    cli.data(x=x, target=np.ones((len(x), 2), np.float32))
    assert not any(node.name for node in model.graph.node)  # so each goes by its output
    return cli.fails(f"{TRAIN} --loss mse --find-nan {options}", *words)


@pytest.mark.parametrize("options", ["", "--micro-batches 2"])
def test_the_node_that_made_the_nan_is_named(cli, options):
    body = "b = Neg(a)  c = Log(b)  y = Tanh(c)"
    find_nan(cli, body, [[-1.0, -2], [-1, 2]], "at step 1", "node 'c' (log) made NaN", options=options)
    cli.fails(f"{TRAIN} --loss mse", "--find-nan")


def test_an_overflow_is_named_before_the_nan_that_follows(cli):
    words = "node 'b' (exp) made infinity from finite numbers, and node 'y' (div) made NaN"
    find_nan(cli, "b = Exp(a)  c = Add(b, a)  y = Div(b, c)", [[1.0, 100]], words)


def test_the_data_or_a_weight_may_be_to_blame(cli):
    x = [[1.0, 1], [1, 1], [1, np.nan], [1, 1]]
    cli.model("g (float[N,2] x) => (float[N,2] y) { y = Mul(x, w) }", w=[1.0, 1])
    cli.data(x=x, target=np.ones((4, 2), np.float32))
    cli.fails(f"{TRAIN} --loss mse --find-nan", "'x'", "sample 2")
    find_nan(cli, "y = Tanh(a)", [[1.0, 1]], "the weight 'w' already held NaN", w=[1, np.nan])


def test_a_gradient_is_named_although_the_loss_is_finite(cli):
    find_nan(cli, "y = Sqrt(a)", [[0.0, 1]], "at step 1, 'w' holds NaN", "the gradient of node 'y'")


MASKED = "masked = Add(a, mask)  hidden = Log(keep)  both = Add(masked, hidden)  p = Softmax(both)"
MASKS = {"mask": [0, -np.inf], "keep": [1.0, 0]}


def test_a_mask_is_not_to_blame(cli):
    options = "--trainable w"
    stderr = find_nan(cli, f"{MASKED} q = Sub(p, a)  y = Sqrt(q)", [[2.0, 2]], "node 'y'", options=options, **MASKS)
    assert "infinity" not in stderr
    cli.data(x=[[-2.0, -2]], target=[[1.0, 1]])
    expected = cli.train(f"--loss mse --steps 2 {options}").losses
    assert cli.train(f"--loss mse --steps 2 {options} --find-nan").losses == pytest.approx(expected)
