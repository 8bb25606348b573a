"""A model exported at a fixed batch size gives, at any other, what the same model with a dynamic batch gives."""

import numpy as np
import pytest

RANDOM = np.random.default_rng(0)
WEIGHTS = {
    name: RANDOM.normal(size=shape).astype(np.float32)
    for name, shape in {"w": (4, 4), "v": (4,), "k": (2, 3, 3), "lw": (1, 16, 4), "lr": (1, 16, 4)}.items()
}

# Each maps x [B,3,4] to y. `b` is the batch size as a tensor, and `{B}` as a number: -1 in the dynamic model.
BODIES = {
    "merged rows": """
        s = Constant<value_ints = [{B}, 3, 4]>()  flat = Constant<value_ints = [-1, 4]>()
        rows = Reshape(x, flat)  p = MatMul(rows, w)  y = Reshape(p, s)""",
    "time major": """
        t = Transpose<perm = [1, 0, 2]>(x)  flat = Constant<value_ints = [-1, 4]>()  rows = Reshape(t, flat)
        p = Gemm(rows, w, v)  s = Constant<value_ints = [3, {B}, 4]>()  q = Reshape(p, s)  n = Softmax(q)
        y = ReduceMean<axes = [0], keepdims = 0>(n)""",
    "class token": """
        tail = Constant<value_ints = [1, 4]>()  s = Concat<axis = 0>(b, tail)  token = Expand(v, s)
        all = Concat<axis = 1>(token, x)  p = MatMul(all, w)  y = LayerNormalization(p, v)""",
    "row picked by a range": """
        zero = Constant<value_int = 0>()  one = Constant<value_int = 1>()  last = Constant<value_ints = [1]>()
        n = Squeeze(b)  each = Range(zero, n, one)  sample = Unsqueeze(each, last)
        sums = ReduceMean<axes = [2], keepdims = 0>(x)  best = ArgMax<axis = 1>(sums)
        at = Concat<axis = 1>(sample, best)  p = MatMul(x, w)  y = GatherND(p, at)""",
    "scatter": """
        p = MatMul(x, w)  best = ArgMax<axis = 1>(x)  top = ReduceMax<axes = [1]>(p)
        y = ScatterElements<axis = 1, reduction = "add">(p, best, top)""",
    "attention": """
        q = MatMul(x, w)  t = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(q, t)  p = Softmax(s)  y = MatMul(p, x)""",
    "convolution": """
        c = Conv<pads = [1, 1]>(x, k)  m = MaxPool<kernel_shape = [2]>(c)  y = ConvTranspose(m, k)""",
    "grid sampling": """
        p = MatMul(x, w)  s = Constant<value_ints = [{B}, 1, 3, 4]>()  image = Reshape(p, s)
        t = Tanh(p)  points = Constant<value_ints = [{B}, 3, 2, 2]>()  grid = Reshape(t, points)
        y = GridSample(image, grid)""",
    "recurrence": """
        t = Transpose<perm = [1, 0, 2]>(x)  all, h = LSTM<hidden_size = 4>(t, lw, lr)
        s = Constant<value_ints = [{B}, 4]>()  y = Reshape(h, s)""",
}


def write(cli, body, batch, **more):
    size = "b = Shape<end = 1>(x)" if batch == "N" else f"b = Constant<value_ints = [{batch}]>()"
    body = body.replace("{B}", "-1" if batch == "N" else str(batch))
    cli.model(f"g (float[{batch},3,4] x) => (float[] y) {{ {size} {body} }}", opset=17, **WEIGHTS, **more)


def samples(count):
    return np.random.default_rng(1).normal(size=(count, 3, 4)).astype(np.float32)


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize(("exported", "given"), [(1, 5), (3, 1), (3, 2), (2, 5)])
def test_values_and_gradients_are_those_of_a_dynamic_batch(cli, name, exported, given):
    write(cli, BODIES[name], "N")
    cli.data(x=samples(given))
    y = cli.run()["y"]
    cli.data(x=samples(given), target=np.ones_like(y))
    gradients = cli.grad("--loss mse")

    write(cli, BODIES[name], exported)
    np.testing.assert_allclose(cli.run()["y"], y, rtol=1e-5, atol=1e-5)
    for weight, found in cli.grad("--loss mse").items():
        np.testing.assert_allclose(found, gradients[weight], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("exported", [1, 2])
def test_batch_statistics_are_over_the_new_batch(cli, exported):
    body = "y, m, s = BatchNormalization<training_mode = 1>(x, scale, bias, mean, variance)"
    norm = {"scale": [1.0, 2, 3], "bias": [0.0, 1, 2], "mean": [0.0, 0, 0], "variance": [1.0, 1, 1]}
    write(cli, body, exported, **norm)
    x = samples(5)
    cli.data(x=x, target=x)
    trained = cli.train("--loss mse --batch-size 5").weights
    np.testing.assert_allclose(trained["mean"], 0.1 * x.mean((0, 2)), rtol=1e-5)
    np.testing.assert_allclose(trained["variance"], 0.9 + 0.1 * x.var((0, 2), ddof=1), rtol=1e-5)


@pytest.mark.parametrize("exported", ["N", 1, 2, 5])
def test_micro_batches_draw_the_whole_batchs_dropout(cli, exported):
    body = """
        t = Transpose<perm = [1, 0, 2]>(x)  p = MatMul(t, w)
        ratio = Constant<value_float = 0.5>()  on = Constant<value = bool {1}>()
        d = Dropout(p, ratio, on)  y = Transpose<perm = [1, 0, 2]>(d)"""
    write(cli, body, exported)
    cli.data(x=samples(5), target=samples(5))
    options = "--loss mse --batch-size 5 --steps 3 --optimizer sgd --lr 0.1"
    whole = cli.train(options)
    parts = cli.train(f"{options} --micro-batches 3")
    np.testing.assert_allclose(parts.losses, whole.losses, rtol=1e-5)


MIXING = "p = MatMul(x, w)  centre = ReduceMean<axes = [0]>(p)  y = Sub(p, centre)"


def test_a_model_that_mixes_samples_runs_on_whole_exported_batches(cli):
    write(cli, MIXING, 2)
    cli.data(x=samples(6))
    p = (samples(6) @ WEIGHTS["w"]).reshape(3, 2, 3, 4)
    np.testing.assert_allclose(cli.run()["y"], (p - p.mean(1, keepdims=True)).reshape(6, 3, 4), atol=1e-5)
    assert "that many samples at a time" in cli("run model.onnx --data data.npz --out out.npz").stderr


def test_a_model_that_mixes_samples_is_refused_at_other_sizes(cli):
    write(cli, MIXING, 2)
    cli.data(x=samples(3))
    cli.fails("run model.onnx --data data.npz --out out.npz", "batches of 2", "'centre'", "mixes the samples")


def test_a_weight_for_each_sample_is_refused(cli):
    write(cli, "y = Add(x, offsets)", 2, offsets=samples(2))
    cli.data(x=samples(3))
    cli.fails("run model.onnx --data data.npz --out out.npz", "'offsets' has a part for each sample")


def test_splitting_a_batch_that_is_mixed_is_reported(cli):
    write(cli, MIXING, "N")
    cli.data(x=samples(4), target=samples(4))
    assert "may differ from running the whole" in cli.train("--loss mse --micro-batches 2 --sample-axis x=0").stderr


def test_the_parts_of_a_short_last_batch_are_cut_from_that_batch(cli):
    write(cli, "p = MatMul(x, w)  count = Cast<to = 1>(b)  y = Div(p, count)", "N")
    cli.data(x=samples(6), target=samples(6))
    options = "--loss mse --batch-size 4 --no-shuffle"
    np.testing.assert_allclose(cli.train(f"{options} --micro-batches 2").losses, cli.train(options).losses, rtol=1e-5)


def test_an_index_into_another_sample_is_refused(cli):
    cli.model("""g (float[2,3] x, int64[2] i) => (float[2] y) {
        all = Constant<value_ints = [-1]>()  starts = Constant<value_ints = [0, 3]>()
        flat = Reshape(x, all)  at = Add(starts, i)  y = Gather(flat, at) }""")
    x = np.arange(9, dtype=np.float32).reshape(3, 3)
    cli.data(x=x, i=[2, 0, 1])
    assert cli.run()["y"].tolist() == [2, 3, 7]
    cli.data(x=x, i=[2, -1, 1])
    cli.fails("run model.onnx --data data.npz --out out.npz", "re-batching", "out of range")


def test_a_weight_that_only_later_data_reaches_is_trained_in_parts_too(cli):
    text = """g (float[N,2] x, bool[N] wide) => (float[N] y) {
        first = Constant<value_int = 0>()  c = Gather(wide, first)
        p = If(c) <then_branch = t () => (float[N,3] a) { a = MatMul(x, v) },
                   else_branch = e () => (float[N,2] b) { b = MatMul(x, w) }>
        last = Constant<value_ints = [1]>()  y = ReduceMean<keepdims = 0>(p, last) }"""
    cli.model(text, v=np.ones((2, 3), np.float32), w=np.ones((2, 2), np.float32))
    cli.data(x=np.ones((6, 2), np.float32), wide=[False, False, True, True, False, False], target=[0.5] * 6)
    trained = cli.train("--loss dot --batch-size 2 --micro-batches 2 --no-shuffle --optimizer sgd --lr 0.3")
    np.testing.assert_allclose(trained.weights["v"], 0.9, rtol=1e-6)
