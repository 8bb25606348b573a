"""Each loss against its definition in NumPy, and its gradient against that definition's finite differences."""

import json

import numpy as np
import pytest
from pytest import approx

IDENTITY = "g (float[] x) => (float[] y) { y = Identity(x) }"
TWO_HEADS = "g (float[N] x) => (float[N] a, float[N] b) { a = Mul(x, w)  b = Mul(a, v) }"

rng = np.random.default_rng(0)
SCORES = (2 * rng.normal(size=(5, 3))).astype(np.float32)
VALUES = rng.normal(size=(5, 3)).astype(np.float32)
SHARES = rng.dirichlet(np.ones(3), size=5).astype(np.float32)
LABELS = np.array([2, 0, 1, 1, 0])
WEIGHTS = np.array([0.5, 2, 3])
BOTH = "--label-smoothing 0.2 --class-weights 0.5,2,3"


def log_softmax(x, axis=-1):
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


def cross_entropy(x, labels, axis=-1):
    return -np.take_along_axis(log_softmax(x, axis), np.expand_dims(labels, axis), axis).mean()


def weighted(x, t, smoothing=0.0, weights=(1, 1, 1), ignored=-100):
    """PyTorch's cross-entropy, with all its options."""
    if t.ndim == 1:
        x, t, count = x[t != ignored], np.eye(3)[t[t != ignored]], np.take(weights, t[t != ignored]).sum()
    else:
        count = len(t)
    return -((t * (1 - smoothing) + smoothing / 3) * weights * log_softmax(x)).sum() / count


def cosine(x, t):
    return (1 - (x * t).sum(-1) / np.linalg.norm(x, axis=-1) / np.linalg.norm(t, axis=-1)).mean()


LOSSES = [
    ("cross-entropy", LABELS, cross_entropy),
    ("cross-entropy --ignore-index 1", LABELS, lambda x, t: cross_entropy(x[t != 1], t[t != 1])),
    ("cross-entropy", SHARES, lambda x, t: -(t * log_softmax(x)).sum(-1).mean()),
    ("cross-entropy --label-smoothing 0.2", LABELS, lambda x, t: weighted(x, t, 0.2)),
    ("cross-entropy --class-weights 0.5,2,3", LABELS, lambda x, t: weighted(x, t, 0, WEIGHTS)),
    (f"cross-entropy {BOTH} --ignore-index 1", LABELS, lambda x, t: weighted(x, t, 0.2, WEIGHTS, 1)),
    (f"cross-entropy {BOTH}", SHARES, lambda x, t: weighted(x, t, 0.2, WEIGHTS)),
    ("nll --class-weights 0.5,2,3", LABELS, lambda x, t: np.average(-x[range(5), t], weights=WEIGHTS[t])),
    ("nll", LABELS, lambda x, t: -x[range(5), t].mean()),
    ("nll --ignore-index 1", LABELS, lambda x, t: -x[range(5), t][t != 1].mean()),
    ("mse", VALUES, lambda x, t: ((x - t) ** 2).mean()),
    ("l1", VALUES, lambda x, t: abs(x - t).mean()),
    ("huber", VALUES, lambda x, t: np.where(abs(x - t) < 1, (x - t) ** 2 / 2, abs(x - t) - 0.5).mean()),
    ("cosine", VALUES, cosine),
    ("bce", SHARES, lambda x, t: (np.logaddexp(0, x) - x * t).mean()),
    ("model", VALUES, lambda x, t: x.mean()),
    ("dot", VALUES, lambda x, t: (x * t).sum()),
]
each_loss = pytest.mark.parametrize(("loss", "target", "definition"), LOSSES, ids=[row[0] for row in LOSSES])


def slope(function, x):
    nudges = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(function(x + nudge) - function(x - nudge)) / 2e-6 for nudge in nudges], x.shape)


@each_loss
def test_value_and_gradient(cli, loss, target, definition):
    cli.model(IDENTITY)
    cli.data(x=SCORES, target=target)
    assert cli.eval(f"--loss {loss} --batch-size 2")["loss"] == approx(definition(SCORES, target), rel=1e-5)
    expected = slope(lambda x: definition(x, target), SCORES)
    assert cli.grad(f"--loss {loss} --wrt x")["x"] == approx(expected, abs=1e-6)


@each_loss
def test_uneven_micro_batches_take_the_whole_batch_s_step(cli, loss, target, definition):
    cli.model("g (float[N,3] x) => (float[N,3] y) { y = Mul(x, w) }", w=[1.0, 1, 1])
    cli.data(x=SCORES, target=target)
    trained = cli.train(f"--loss {loss} --optimizer sgd --lr 1 --micro-batches 3")
    assert trained.losses == approx([definition(SCORES, target)], rel=1e-5)
    assert 1 - trained.weights["w"] == approx(slope(lambda w: definition(SCORES * w, target), np.ones(3)), abs=1e-5)


@pytest.mark.parametrize(
    ("loss", "x", "target", "value", "gradient"),
    [
        ("l1", [2.0], [2.0], 0, [0]),
        ("huber", [3.0], [2.0], 0.5, [1]),
        ("bce", [0.0], [1.0], np.log(2), [-0.5]),
        ("bce", [200.0, -200], [0.0, 0], 100, [0.5, 0]),
        ("cross-entropy", [1000.0, -1000], 1, 2000, [1, -1]),
        ("cross-entropy", [0, 0, -np.inf], 1, np.log(2), [0.5, -0.5, 0]),
    ],
)
def test_kinks_and_extremes(cli, loss, x, target, value, gradient):
    cli.model(IDENTITY)
    cli.data(x=[x], target=[target])
    assert cli.eval(f"--loss {loss}")["loss"] == approx(value)
    assert cli.grad(f"--loss {loss} --wrt x")["x"][0] == approx(gradient)


@pytest.mark.parametrize(
    ("shape", "option", "axis"),
    [((2, 3, 4), "", 1), ((2, 4, 3), "", 2), ((2, 4, 4), "--class-axis 2", 2), ((2, 4, 4), "--class-axis 1", 1)],
)
def test_the_class_axis_is_the_one_that_the_target_lacks(cli, shape, option, axis):
    x = np.random.default_rng(1).normal(size=shape).astype(np.float32)
    labels = np.array([[0, 1, 2, 0], [2, 2, 1, 0]])
    cli.model(IDENTITY)
    cli.data(x=x, target=labels)
    expected = {"loss": cross_entropy(x, labels, axis), "accuracy": (x.argmax(axis) == labels).mean()}
    measured = cli.eval(f"--loss cross-entropy {option}")
    assert {name: measured[name] for name in expected} == approx(expected)


def test_soft_labels_follow_the_class_axis(cli):
    cli.model(IDENTITY)
    cli.data(x=SCORES.T[None], target=SHARES.T[None])
    expected = -(SHARES * log_softmax(SCORES)).sum(-1).mean()
    assert cli.eval("--loss cross-entropy --class-axis -2")["loss"] == approx(expected)


def test_accuracy_counts_valid_labels_over_all_batches(cli):
    cli.model(IDENTITY)
    cli.data(x=[[1.0, 0]] * 5, target=[0, -100, 1, 0, 0])
    assert cli.eval("--loss cross-entropy --batch-size 2")["accuracy"] == 0.75
    cli.data(x=[[2.0], [-1], [1], [-3]], target=[1, 0, 0, 0])
    assert cli.eval("--loss bce --batch-size 3")["accuracy"] == 0.75


@pytest.mark.parametrize("parts", [1, 2])
def test_several_weighted_losses_add_up(cli, parts):
    cli.model(TWO_HEADS, w=[1.0], v=[2.0])
    cli.data(x=[1.0, 2, 3], first=[0.0, 0, 0], second=[9.0, 9, 9])
    losses = "--loss mse,output=a,target=first,weight=3 --loss l1,output=b,target=second,weight=0.5"
    trained = cli.train(f"{losses} --optimizer sgd --lr 1 --micro-batches {parts}")
    assert trained.losses == approx([14 + 2.5])
    assert cli.eval(f"{losses} --batch-size 2")["loss"] == approx(14 + 2.5)
    assert (1 - trained.weights["w"][0], 2 - trained.weights["v"][0]) == approx((28 - 2, -1))


def test_a_loss_model_reads_outputs_and_arrays_and_is_not_trained(cli):
    cli.model(TWO_HEADS, w=[1.0], v=[2.0])
    text = (
        "g (float[N] a, float[N] b, float[N] cost) => (float[N] l) { p = Mul(a, b)  q = Mul(p, cost)  l = Mul(q, w) }"
    )
    cli.model(text, path="loss.onnx", w=[0.5])
    cli.data(x=[1.0, 2], cost=[4.0, 2])
    assert cli.eval("--loss-model loss.onnx") == {"loss": 6}
    assert cli.grad("--loss-model loss.onnx") == {"w": 12, "v": 3}
    assert cli.eval("--loss-model loss.onnx --loss model,weight=2") == {"loss": 6 + 3}


def test_one_logit_for_each_sample_is_not_taken_for_a_row_of_classes(cli):
    cli.model("g (float[N] x) => (float[N] y) { y = Mul(x, w) }", w=[1.0])
    cli.data(x=[1.0, 2, 3], target=[0.0, 1, 1])
    cli.fails("eval model.onnx --data data.npz --loss cross-entropy", "use bce")


@pytest.mark.parametrize(("ignored", "rows"), [(0, [0, 1, 2]), (2, [0, 2])])
def test_the_ignored_label_is_one_of_the_models_own(cli, ignored, rows):
    cli.model("""<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1]>
        g (float[N,1] x) => (int64[N] label, float[N,3] p) {
          label, p = ai.onnx.ml.LinearClassifier<classlabels_ints = [1, 2, 3], coefficients = [0.0, 1.0, 2.0],
                                                 intercepts = [0.0, 0.0, 0.0], post_transform = "SOFTMAX">(x) }""")
    cli.data(x=[[1.0]] * 3, target=[1, 2, 3])
    losses = np.log(np.exp([0, 1, 2]).sum()) - np.array([0, 1, 2])
    assert cli.eval(f"--loss cross-entropy --ignore-index {ignored}")["loss"] == pytest.approx(losses[rows].mean())


def test_smoothing_and_weights_reach_the_logits_behind_a_softmax(cli):
    cli.model("g (float[N,3] x) => (float[N,3] y) { y = Softmax(x) }")
    cli.data(x=SCORES, target=LABELS)
    assert cli.eval(f"--loss cross-entropy {BOTH}")["loss"] == approx(weighted(SCORES, LABELS, 0.2, WEIGHTS))


def test_among_several_losses_smoothing_and_weights_go_to_those_that_have_them(cli):
    cli.model(IDENTITY)
    cli.data(x=SCORES, target=LABELS, values=VALUES)
    expected = weighted(SCORES, LABELS, 0.2, WEIGHTS) + ((SCORES - VALUES) ** 2).mean()
    assert cli.eval(f"--loss cross-entropy --loss mse,target=values {BOTH}")["loss"] == approx(expected)


@pytest.mark.parametrize(
    ("loss", "words", "status"),
    [
        ("crossentropy", "did you mean 'cross-entropy'?", 2),
        ("nll --label-smoothing 0.1", "--label-smoothing belongs to cross-entropy", 2),
        ("bce --class-weights 1,2,3", "--class-weights belongs to cross-entropy and nll", 2),
        ("cross-entropy --label-smoothing 1.5", "0 to 1", 2),
        ("cross-entropy --class-weights 1,-2,3", "at least 0", 2),
        ("cross-entropy --class-weights 1,2", "2 numbers, but there are 3 classes", 1),
    ],
)
def test_what_a_loss_does_not_have_is_refused(cli, loss, words, status):
    cli.model(IDENTITY)
    cli.data(x=SCORES, target=LABELS)
    cli.fails(f"eval model.onnx --data data.npz --loss {loss}", words, status=status)


@pytest.mark.parametrize("k", [1, 2, 5])
def test_top_k_and_perplexity_count_the_valid_labels(cli, k):
    rng = np.random.default_rng(2)
    x = rng.integers(0, 4, (5, 6, 9)).astype(np.float32)  # with many ties
    labels = rng.integers(0, 9, (5, 6))
    valid = labels != 3
    cli.model(IDENTITY)
    cli.data(x=x, target=labels)
    measured = cli.eval(f"--loss cross-entropy --ignore-index 3 --label-smoothing 0.3 --top-k {k} --batch-size 2")
    hits = np.argsort(-x[valid], kind="stable") == labels[valid, None]
    assert (measured["accuracy"], measured["top_k_accuracy"]) == approx((hits[:, 0].mean(), hits[:, :k].sum(1).mean()))
    assert measured["perplexity"] == approx(np.exp(cross_entropy(x[valid], labels[valid])))


def test_few_classes_have_no_top_k_and_single_labels_no_perplexity(cli):
    cli.model(IDENTITY)
    cli.data(x=SCORES, target=LABELS)
    assert set(cli.eval("--loss cross-entropy --top-k 3")) == {"loss", "accuracy"}


def test_smoothing_holds_the_logits_only_once(cli):
    cli.model("g (float[N,64,4] x) => (float[N,64,4096] y) { y = MatMul(x, w) }", w=np.ones((4, 4096), np.float32))
    plan = cli("plan model.onnx --loss cross-entropy --label-smoothing 0.1 --batch-size 16 --threads 1 --json")
    assert json.loads(plan.stdout)["memory"]["arena"] < 1.2 * 16 * 64 * 4096 * 4
