"""A model's own loss is that of the whole batch, however the batch is exported or split. Also, notes on targets."""

import numpy as np
import pytest
import small_models
from pytest import approx
from test_parallel import assert_same

X = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)
LABELS = np.array([0, -100, -100, 2, 1, 2])
W = np.float32([0.5, -1, 2])
CLASSES = np.float32([1, 2, 5])
STEP = "--optimizer sgd --lr 1 --no-shuffle --batch-size 6"
SCORES = "p = Mul(x, w)"
ENTROPY = "a = SoftmaxCrossEntropyLoss<ignore_index = -100>(p, t)"
EACH = """e = SoftmaxCrossEntropyLoss<ignore_index = -100, reduction = "none">(p, t)  z = Constant<value_int = 0>()
    k = GreaterOrEqual(t, z)  f = Cast<to = 1>(k)  n = ReduceSum<keepdims = 0>(f)"""


def cross_entropy(p, classes, is_mean=True):
    kept = LABELS >= 0
    losses = (np.log(np.exp(p).sum(1))[kept] - p[kept, LABELS[kept]]) * classes[LABELS[kept]]
    return losses.sum() / (classes[LABELS[kept]].sum() if is_mean else 1)


ENDINGS = {
    "s = Mul(p, p)  m = ReduceMean(s)  y = Squeeze(m)": lambda p: (p**2).mean(),
    "s = ReduceSum<keepdims = 0>(p)  k = Constant<value = float {0.1}>()  y = Mul(k, s)": lambda p: p.sum() / 10,
    "a = Constant<value_ints = [0, 1]>()  y = ReduceSum<keepdims = 0>(p, a)": lambda p: p.sum(),
    "y = SoftmaxCrossEntropyLoss<ignore_index = -100>(p, t)": lambda p: cross_entropy(p, np.ones(3)),
    "y = SoftmaxCrossEntropyLoss<ignore_index = -100>(p, t, c)": lambda p: cross_entropy(p, CLASSES),
    'l = LogSoftmax(p)  y = NegativeLogLikelihoodLoss<ignore_index = -100, reduction = "sum">(l, t, c)': lambda p: (
        cross_entropy(p, CLASSES, is_mean=False)
    ),
    f"{ENTROPY}  s = Mul(p, p)  b = ReduceSum<keepdims = 0>(s)  y = Add(a, b)": lambda p: (
        cross_entropy(p, np.ones(3)) + (p**2).sum()
    ),
    f"{ENTROPY}  b = ReduceMean<keepdims = 0>(p)  y = Mul(a, b)": lambda p: cross_entropy(p, np.ones(3)) * p.mean(),
    f"{EACH}  s = ReduceSum<keepdims = 0>(e)  y = Div(s, n)": lambda p: cross_entropy(p, np.ones(3)),
    "s = Mul(p, p)  m = ReduceMean<keepdims = 0>(s)  y = Sqrt(m)": lambda p: np.sqrt((p**2).mean()),
}
# Where the samples are is proved from the shapes, which a batch of one cannot do.
FOR_SEVERAL = {
    f"{EACH}  s = Div(e, n)  y = ReduceSum<keepdims = 0>(s)": lambda p: cross_entropy(p, np.ones(3)),
    """a = Constant<value_ints = [0]>()  s = Sigmoid(p)  o = Mul(s, x)  i = ReduceSum<keepdims = 0>(o, a)
       u = ReduceSum<keepdims = 0>(s, a)  r = Div(i, u)  y = ReduceMean<keepdims = 0>(r)""": lambda p: (
        (X / (1 + np.exp(-p))).sum(0) / (1 / (1 + np.exp(-p))).sum(0)
    ).mean(),
    """a = Constant<value_ints = [-1]>()  u = Transpose(p)  f = Reshape(u, a)  s = Exp(f)
       m = ReduceMean<keepdims = 0>(s)  y = Log(m)""": lambda p: np.log(np.exp(p).mean()),
}
VARIANCE = "m = ReduceMean<keepdims = 0>(p)  d = Sub(p, m)  s = Mul(d, d)  y = ReduceMean<keepdims = 0>(s)"


def write(cli, ending, batch):
    cli.model(f"g (float[{batch},3] x, int64[{batch}] t) => (float y) {{ {SCORES}  {ending} }}", w=W, c=CLASSES)
    cli.data(x=X, t=LABELS)


def assert_one_step(trained, loss):
    x = X.astype(np.float64)
    gradient = [(loss(x * (W + h)) - loss(x * (W - h))) / 2e-6 for h in np.eye(3) * 1e-6]
    assert trained.losses == approx([loss(x * W)], rel=1e-5)
    np.testing.assert_allclose(W - trained.weights["w"], gradient, atol=1e-5)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(("batch", "parts"), [(1, 1), (4, 1), ("N", 4)])
def test_the_loss_is_that_of_the_whole_batch(cli, ending, batch, parts):
    write(cli, ending, batch)
    trained = cli.train(f"--loss model {STEP} --micro-batches {parts}")
    assert_one_step(trained, ENDINGS[ending])
    assert trained.weights["c"].tolist() == CLASSES.tolist()
    assert "averaged" not in trained.stderr
    assert cli.eval("--loss model --batch-size 4")["loss"] == approx(ENDINGS[ending](X * W), rel=1e-5)


@pytest.mark.parametrize("ending", FOR_SEVERAL)
@pytest.mark.parametrize(("batch", "parts"), [(4, 1), (6, 4), ("N", 4)])
def test_sums_may_be_by_class_or_feed_the_samples(cli, ending, batch, parts):
    write(cli, ending, batch)
    assert_one_step(cli.train(f"--loss model {STEP} --micro-batches {parts}"), FOR_SEVERAL[ending])
    assert cli.eval("--loss model --batch-size 4")["loss"] == approx(FOR_SEVERAL[ending](X * W), rel=1e-5)


@pytest.mark.parametrize("joint", ["Add", "Mul"])
@pytest.mark.parametrize("layout", ["data=1", "data=4", "data=2,pipeline=2", "tensor=2"])
def test_ranks_and_parts_give_the_same_run(cli, joint, layout):
    cli.model(
        f"""g (float[N,3] x, int64[N] t) => (float y) {{
            h = MatMul(x, u)  r = Tanh(h)  p = MatMul(r, v)  {ENTROPY}  s = Mul(r, r)  m = ReduceMean<keepdims = 0>(s)
            both = {joint}(a, m)  penalty = ReduceSumSquare<keepdims = 0>(v)  y = Add(both, penalty) }}""",
        **small_models.drawn(0, u=(3, 8), v=(8, 3)),
    )
    cli.data(x=np.tile(X, (3, 1))[:13], t=np.tile(LABELS, 3)[:13])
    options = "--loss model --optimizer sgd --lr 0.1 --batch-size 6 --epochs 2 --val data.npz"
    expected = cli.train(options)
    found = cli.train(f"{options} --micro-batches 4 --parallel {layout}")
    assert_same(found, expected)
    assert found.log[-1]["val_loss"] == approx(expected.log[-1]["val_loss"], rel=1e-5)


def test_a_budget_cuts_the_batch_under_a_loss_that_is_not_linear(cli):
    layers = " ".join(f"m{i} = MatMul(h{i}, w{i})  h{i + 1} = Tanh(m{i})" for i in range(4))
    cli.model(
        f"g (float[N,16] h0) => (float y) {{ {layers}  y = ReduceL2<keepdims = 0>(h4) }}",
        **small_models.drawn(0, **{f"w{i}": (16, 16) for i in range(4)}),
    )
    cli.data(**small_models.drawn(1, h0=(2048, 16)))
    options = "--loss model --optimizer sgd --batch-size 2048 --steps 2"
    tight = cli.train(f"{options} --memory-budget 200KiB")
    assert "micro-batches" in tight.stderr
    assert_same(tight, cli.train(options))


def test_the_loss_of_much_data_is_that_of_one_batch(cli):
    write(cli, "l = LogSoftmax(p)  y = NegativeLogLikelihoodLoss<ignore_index = -100>(l, t)", "N")
    cli.data(x=np.tile(X, (1000, 1)), t=np.tile(LABELS, 1000))
    assert cli.eval("--loss model --batch-size 100")["loss"] == approx(cross_entropy(X * W, np.ones(3)), rel=1e-5)


@pytest.mark.parametrize(("ending", "loss"), [(VARIANCE, np.var), ("y = ReduceMax<keepdims = 0>(p)", np.max)])
def test_a_loss_that_parts_cannot_give_is_refused(cli, ending, loss):
    write(cli, ending, "N")
    command = f"train model.onnx --data data.npz --out out.onnx --loss model {STEP}"
    cli.fails(f"{command} --micro-batches 2", "--micro-batches", "sums or means", status=2)
    cli.fails(f"{command} --memory-budget 1", "not cut into more micro-batches")
    assert_one_step(cli.train(f"--loss model {STEP} --parallel data=2"), loss)
    done = cli("eval model.onnx --data data.npz --loss model --batch-size 3")
    assert float(done.stdout.split()[1]) == approx((loss(X[:3] * W) + loss(X[3:] * W)) / 2, rel=1e-5)
    assert "measured on batches of 3" in done.stderr


@pytest.mark.parametrize(("reduction", "loss"), [("Mean", np.mean), ("Sum", np.sum)])
def test_a_loss_over_selected_samples_is_measured_over_all_the_data(cli, reduction, loss):
    selected = "z = Constant<value_int = 0>()  k = GreaterOrEqual(t, z)  s = Compress<axis = 0>(p, k)"
    write(cli, f"{selected}  y = Reduce{reduction}<keepdims = 0>(s)", "N")
    assert cli.eval("--loss model --batch-size 3")["loss"] == approx(loss((X * W)[LABELS >= 0]), rel=1e-5)


def test_a_loss_model_may_read_flat_rows_and_a_models_own_mean(cli):
    cli.model(
        f"""g (float[N,3] x) => (float[M] flat, float m) <int64[1] all = {{-1}}> {{
            {SCORES}  flat = Reshape(p, all)  m = ReduceMean<keepdims = 0>(p) }}""",
        w=W,
    )
    cli.data(x=X)
    text = "g (float[M] flat, float m) => (float y) {{ n = Reduce{}<keepdims = 0>(flat)  y = Mul(n, m) }}"
    options = f"--loss-model loss.onnx {STEP} --micro-batches 4"
    cli.model(text.format("L2"), path="loss.onnx")
    assert_one_step(cli.train(options), lambda p: np.linalg.norm(p) * p.mean())
    cli.model(text.format("Max"), path="loss.onnx")
    cli.fails(f"train model.onnx --data data.npz --out out.onnx {options}", "loss.onnx", "--micro-batches", status=2)


@pytest.mark.parametrize("loss", ["--loss mse --output z", "--loss model"])
@pytest.mark.parametrize("layout", ["--micro-batches 4", "--parallel data=2", "--parallel data=2 --micro-batches 2"])
def test_validation_draws_the_same_noise_however_it_is_cut(cli, loss, layout):
    text = f"{SCORES}  e = RandomNormalLike(p)  z = Add(p, e)  s = Mul(z, z)  y = ReduceMean<keepdims = 0>(s)"
    cli.model(f"g (float[N,3] x) => (float y) {{ {text} }}", w=W)
    cli.data(x=np.tile(X, (3, 1)), target=np.tile(X, (3, 1)))

    def validations(more=""):
        log = cli.train(f"{loss} --lr 0 --batch-size 7 --epochs 2 --val data.npz {more}").log
        return [line["val_loss"] for line in log if "val_loss" in line]

    expected = validations()
    assert expected[0] != expected[1]
    assert validations(layout) == approx(expected, rel=1e-5)


def test_a_loss_model_is_split_exactly(cli):
    text = "g (float[N,3] p, int64[N] t) => (float y) { y = SoftmaxCrossEntropyLoss<ignore_index = -100>(p, t, c) }"
    cli.model(text, path="loss.onnx", opset=13, c=CLASSES)
    cli.model(f"g (float[N,3] x) => (float[N,3] p) {{ {SCORES} }}", w=W)
    cli.data(x=X, t=LABELS)
    assert_one_step(cli.train(f"--loss-model loss.onnx {STEP} --micro-batches 2"), lambda p: cross_entropy(p, CLASSES))


def test_a_sum_divided_by_the_exported_size_is_a_mean(cli):
    write(cli, "s = ReduceSum<keepdims = 0>(p)  n = Constant<value = float {2}>()  y = Div(s, n)", 2)
    trained = cli.train(f"--loss model {STEP}")
    assert_one_step(trained, lambda p: p.sum() / 6)


def test_the_notes_say_how_a_model_for_one_sample_is_run(cli):
    write(cli, "y = ReduceMean<keepdims = 0>(p)", 1)
    assert "the batch size is 1, as the model was exported" in cli.train("--loss model").stderr
    stderr = cli.train(f"--loss model {STEP}").stderr
    assert "each sample is run alone" in stderr
    assert "the batch size is" not in stderr


def test_the_remedies_for_a_condition_on_each_sample_work(cli):
    text = """g (float[1,3] x) => (float[1,3] y) {
        s = ReduceSum<keepdims = 0>(x)  zero = Constant<value_float = 0.0>()  c = Greater(s, zero)
        y = If(c) <then_branch = t () => (float[1,3] a) { a = Mul(x, w) },
                   else_branch = e () => (float[1,3] b) { b = Add(x, w) }> }"""
    cli.model(text, w=W)
    cli.data(x=X, target=np.zeros_like(X))
    cli.fails("run model.onnx --data data.npz --out out.npz", "--batch-size 1", "--micro-batches")
    y = np.where(X.sum(1, keepdims=True) > 0, X * W, X + W)
    np.testing.assert_allclose(cli.run("--batch-size 1")["y"], y, rtol=1e-6)
    assert cli.train(f"--loss mse {STEP} --micro-batches 6").losses == approx([(y**2).mean()], rel=1e-5)


def test_unsuitable_targets_are_named(cli):
    cli.model(f"g (float[N,3] x) => (float[N,3] p) {{ {SCORES} }}", w=W)
    command = "eval model.onnx --data data.npz --loss"
    for dtype in (np.int64, bool):
        cli.data(x=X[:3], target=np.eye(3, dtype=dtype))
        cli.fails(f"{command} cross-entropy", "save it as floats, or as labels")
    cli.data(x=X[:2], target=[[0.0, 0.5, 1], [1, -1, 0]])
    cli.fails(f"{command} bce", "holds -1 in sample 1", "from 0 to 1")
    cli.data(x=X, target=np.full(6, -100))
    assert "every label in 'target' is the ignored one" in cli.train("--loss cross-entropy").stderr
    cli.data(x=X, target=LABELS)
    assert "every label" not in cli.train("--loss cross-entropy").stderr
