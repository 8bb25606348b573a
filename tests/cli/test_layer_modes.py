"""BatchNormalization and Dropout, which differ between training, evaluation and `run`."""

import numpy as np
import onnx
import onnxruntime
import pytest
from pytest import approx

WIDTH = 1024


def write_batch_norm(cli, training):
    outputs = "y, new_mean, new_variance" if training else "y"
    cli.model(
        f"""g (float[N,1] x) => (float[N,1] y) {{
          {outputs} = BatchNormalization<training_mode = {training}, momentum = 0.9, epsilon = 1e-12>
            (x, scale, bias, mean, variance) }}""",
        scale=[1.0], bias=[0.0], mean=[0.0], variance=[1.0],
    )  # fmt: skip
    cli.data(x=[[0.0], [4.0]], target=[[0.0], [1.0]])


def write_dropout(cli, training):
    cli.model(
        f"g (float[N,{WIDTH}] x) => (float[N,{WIDTH}] y) {{ h = Mul(x, w)  y = Dropout(h, ratio, training) }}",
        w=np.ones(WIDTH, np.float32), ratio=0.5, training=bool(training),
    )  # fmt: skip
    cli.data(x=np.ones((1, WIDTH), np.float32), target=np.ones((1, WIDTH), np.float32))


def output_of_trained(x):
    onnx.checker.check_model("trained.onnx", full_check=True)
    return onnxruntime.InferenceSession("trained.onnx").run(["y"], {"x": np.float32(x)})[0]


@pytest.mark.parametrize(("exported", "option"), [(1, "--batch-norm as-exported"), (0, ""), (0, "--batch-norm train")])
def test_training_normalizes_by_the_batch_and_moves_the_statistics(cli, exported, option):
    write_batch_norm(cli, exported)
    trained = cli.train(f"--loss dot --lr 0 {option}")
    assert trained.losses == approx([1])
    assert (trained.weights["mean"][0], trained.weights["variance"][0]) == approx((0.2, 1.7))
    assert output_of_trained([[0], [4]]).ravel() == approx((np.array([0, 4]) - 0.2) / np.sqrt(1.7))
    assert cli.grad(f"--loss dot {option}") == approx({"scale": 1, "bias": 1})


@pytest.mark.parametrize(("exported", "option"), [(0, "--batch-norm as-exported"), (1, "--batch-norm frozen")])
def test_frozen_statistics_are_used_and_kept(cli, exported, option):
    write_batch_norm(cli, exported)
    trained = cli.train(f"--loss dot --optimizer sgd --lr 1 {option}")
    assert trained.losses == [4]
    assert trained.weights == {"scale": 1 - 4, "bias": -1, "mean": 0, "variance": 1}


def test_eval_uses_the_running_statistics_and_run_does_as_the_file_says(cli):
    write_batch_norm(cli, 1)
    assert cli.eval("--loss dot") == {"loss": 4}
    assert cli.run()["y"].ravel() == approx([-1, 1])


def test_validation_reads_the_statistics_and_does_not_move_them(cli):
    write_batch_norm(cli, 1)
    trained = cli.train("--loss dot --lr 0 --epochs 2 --val data.npz")
    expected = [(4 - 0.2) / np.sqrt(1.7), (4 - 0.38) / np.sqrt(2.33)]
    assert [line["val_loss"] for line in trained.log if "val_loss" in line] == approx(expected)


def test_each_micro_batch_has_its_own_statistics_and_moves_the_running_ones_once(cli):
    write_batch_norm(cli, 1)
    cli.data(x=[[0.0], [4], [9], [11]], target=[0.0, 1, 0, 1])
    trained = cli.train("--loss dot --lr 0 --no-shuffle --micro-batches 2")
    assert trained.losses == approx([2])
    assert (trained.weights["mean"][0], trained.weights["variance"][0]) == approx((0.18 + 1, 1.53 + 0.2))


@pytest.mark.parametrize(("exported", "option"), [(1, ""), (0, "--dropout on")])
def test_dropout_keeps_its_mask_for_the_gradient_and_draws_anew_each_step(cli, exported, option):
    write_dropout(cli, exported)
    first = cli.train(f"--loss dot --optimizer sgd --lr 1 {option}")
    mask = 1 - first.weights["w"]
    assert set(mask) == {0, 2}
    assert first.losses == [mask.sum()]
    assert mask.mean() == approx(1, abs=0.1)
    assert (cli.grad(f"--loss dot {option}")["w"] == mask).all()
    assert (output_of_trained(np.ones((1, WIDTH))) == first.weights["w"]).all()
    second_mask = first.weights["w"] - cli.train(f"--loss dot --optimizer sgd --lr 1 --steps 2 {option}").weights["w"]
    assert (second_mask != mask).mean() == approx(0.5, abs=0.1)
    assert (cli.grad(f"--loss dot --seed 1 {option}")["w"] != mask).mean() == approx(0.5, abs=0.1)


@pytest.mark.parametrize(("exported", "option"), [(0, "--dropout as-exported"), (1, "--dropout off")])
def test_dropout_that_is_off_drops_nothing(cli, exported, option):
    write_dropout(cli, exported)
    assert cli.train(f"--loss dot {option}").losses == [WIDTH]


def test_eval_drops_nothing_and_run_does_as_the_file_says(cli):
    write_dropout(cli, 1)
    assert cli.eval("--loss mse") == {"loss": 0}
    assert set(cli.run()["y"][0]) == {0, 2}


def test_micro_batches_draw_masks_of_their_own(cli):
    write_dropout(cli, 1)
    cli.data(x=np.ones((2, WIDTH), np.float32), target=np.ones((2, WIDTH), np.float32))
    assert set(1 - cli.train("--loss dot --optimizer sgd --lr 1 --micro-batches 2").weights["w"]) == {0, 2, 4}


def write_channel_dropout(cli, divisor):
    cli.model(
        f"""<ir_version: 10, opset_import: ["": 20], producer_name: "pytorch">
        g (float[N,{WIDTH}] x) => (float[N,{WIDTH}] y) {{
          keep = Constant<value = float {{0.25}}>()  divisor = Constant<value = float {{{divisor}}}>()
          h = Mul(x, w)  s = Shape(h)  empty = ConstantOfShape(s)
          r = RandomUniformLike(empty)  l = Less(r, keep)  c = Cast<to = 1>(l)  mask = Div(c, divisor)
          y = Mul(h, mask) }}""",
        w=np.ones(WIDTH, np.float32),
    )
    cli.data(x=np.ones((1, WIDTH), np.float32), target=np.ones((1, WIDTH), np.float32))


def test_a_frozen_backbone_keeps_its_statistics_while_the_rest_moves(cli):
    layers = " ".join(f"{y} = BatchNormalization({x}, {y}scale, {y}bias, {y}mean, {y}var)" for x, y in ("xh", "hy"))
    values = {"scale": [1.5], "bias": [0.5], "mean": [0.0], "var": [1.0]}
    cli.model(
        f"g (float[N,1] x) => (float[N,1] y) {{ {layers} }}", **{y + k: v for y in "hy" for k, v in values.items()}
    )
    cli.data(x=[[0.0], [4.0]], target=[[0.0], [1.0]])
    weights = cli.train("--loss dot --lr 0 --freeze hscale").weights
    assert (weights["hmean"], weights["ymean"]) == (0, approx(0.35, abs=1e-5))


@pytest.mark.parametrize(
    "body",
    [
        "r = RandomUniformLike(h) l = Less(r, keep) c = Cast<to = 1>(l) m = Mul(h, c) y = Div(m, keep)",
        "r = RandomUniformLike(h) a = Add(r, keep) c = Floor(a) m = Div(h, keep) y = Mul(m, c)",
        "s = Shape(h) p = Expand(keep, s) c = Bernoulli(p) m = Div(c, keep) y = Mul(m, h)",
        "r = RandomUniformLike(h) l = GreaterOrEqual(r, rate) m = Div(h, keep) y = Where(l, m, zero)",
    ],
)
def test_dropout_in_any_spelling_is_for_training_alone(cli, body):
    cli.model(
        '<ir_version: 10, opset_import: ["": 20]> '
        f"g (float[N,{WIDTH}] x) => (float[N,{WIDTH}] y) {{ h = Mul(x, w) {body} }}",
        w=np.ones(WIDTH, np.float32), keep=0.25, rate=0.75, zero=0.0,
    )  # fmt: skip
    ones = np.ones((1, WIDTH), np.float32)
    cli.data(x=ones, target=ones)
    gradient = cli.grad("--loss dot")["w"]
    assert set(gradient) == {0, 4}
    assert gradient.mean() == approx(1, abs=0.2)
    assert cli.eval("--loss dot") == {"loss": WIDTH}
    cli.train("--loss dot --lr 0")
    assert (output_of_trained(ones) == 1).all()


def test_a_random_slope_that_cannot_be_switched_off_is_a_question(cli):
    cli.model(
        "g (float[N,2] x) => (float[N,2] y) { h = Mul(x, w) r = RandomUniformLike(h) y = PRelu(h, r) }", w=[1.0, 2]
    )
    cli.data(x=[[1.0, 1]], target=[[1.0, 1]])
    cli.fails("train model.onnx --data data.npz --loss dot --out o.onnx", "RReLU", "--dropout as-exported", status=2)
    assert cli.train("--loss dot --dropout as-exported").losses == [3]


def test_a_mask_that_is_spelled_out_is_a_dropout(cli):
    write_channel_dropout(cli, 0.25)
    mask = cli.grad("--loss dot")["w"]
    assert set(mask) == {0, 4}
    assert mask.mean() == approx(1, abs=0.2)
    assert cli.eval("--loss mse") == {"loss": 0}
    assert cli.train("--loss mse --dropout off").losses == [0]
    assert "stays random" not in cli.train("--loss dot --lr 0").stderr
    assert (output_of_trained(np.ones((1, WIDTH))) == 1).all()
    assert set(cli.grad("--loss dot --dropout on", model="trained.onnx")["w"]) == {0, 4}


def test_a_mask_that_is_not_made_up_for_is_a_question(cli):
    write_channel_dropout(cli, 0.5)
    cli.fails("train model.onnx --data data.npz --loss dot --out o.onnx", "--dropout as-exported", status=2)
    note = "RandomUniformLike 'r' stays random"
    assert note in cli.train("--loss dot --dropout as-exported").stderr
    assert note in cli("eval trained.onnx --data data.npz --loss dot").stderr


def test_a_mode_for_a_layer_that_the_file_lacks_is_said_to_have_no_effect(cli):
    write_dropout(cli, 0)
    stderr = cli.train("--loss dot --batch-norm train --dropout on").stderr
    assert "--batch-norm train has no effect" in stderr
    assert "--dropout on has no effect" not in stderr
    write_batch_norm(cli, 0)
    assert "--dropout on has no effect" in cli.train("--loss dot --dropout on").stderr
