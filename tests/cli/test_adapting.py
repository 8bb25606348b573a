"""Files that were exported with no thought of training."""

import numpy as np
import onnx
import onnxruntime
import pytest

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(6, 4)).astype(np.float32)
W = RANDOM.normal(size=(4, 3)).astype(np.float32)
LABELS = np.array([0, 2, 1, 1, 0, 2])
ML = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1]>'
ML_LABELS = "classlabels_ints = [2, 5, 9]"


def softmax(scores, axis=-1):
    powers = np.exp(scores - scores.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def sigmoid(scores):
    return 1 / (1 + np.exp(-scores))


def mean_nll(probabilities, labels):
    return pytest.approx(-np.log(probabilities[np.arange(len(labels)), labels]).mean(), rel=1e-5)


def floats(array):
    return "[" + ", ".join(f"{value:.9e}" for value in np.ravel(array)) + "]"


def run_trained(**inputs):
    return onnxruntime.InferenceSession("trained.onnx").run(None, inputs)


@pytest.mark.parametrize(
    ("loss", "output", "tail"),
    [
        ("cross-entropy", "float[N,3] y", "y = Softmax(z)"),
        ("nll", "float[N,3] y", "y = Softmax(z)"),
        ("nll", "float[N,3] y", "y = LogSoftmax(z)"),
        ("cross-entropy", "float[N,3] y", "p = Softmax(z) q = Identity(p) y = Flatten(q)"),
        ("nll", "float[N,3] y", "e = Exp(z) a = Constant<value_ints = [1]>() s = ReduceSum(e, a) y = Div(e, s)"),
        ("cross-entropy", "int64[N] y", "p = Softmax(z) y = ArgMax<axis = 1, keepdims = 0>(p)"),
        ("cross-entropy", "int64[N] y", "y = ArgMax<axis = 1, keepdims = 0>(z)"),
    ],
)
def test_a_loss_reads_the_logits_behind_the_tail(cli, loss, output, tail):
    cli.model(f"g (float[N,4] x) => ({output}) {{ z = MatMul(x, w) {tail} }}", w=W)
    cli.data(x=X, target=LABELS)
    assert cli.eval(f"--loss {loss}")["loss"] == mean_nll(softmax(X @ W), LABELS)
    trained = cli.train(f"--loss {loss} --optimizer sgd --lr 1 --batch-size 4 --steps 2")
    assert trained.stderr.count("so the loss") == 1
    assert onnx.load("trained.onnx").graph.node == onnx.load("model.onnx").graph.node
    expected = X.T @ (softmax(X @ W) - np.eye(3)[LABELS]) / len(X)
    np.testing.assert_allclose(cli.grad(f"--loss {loss}")["w"], expected, atol=1e-6)


def test_a_probability_that_rounds_to_zero_has_a_finite_loss(cli):
    cli.model("g (float[N,2] x) => (float[N,2] y) { z = Mul(x, w) y = Softmax(z) }", w=[1.0, 1.0])
    cli.data(x=[[0.0, 500.0]], target=[0])
    assert cli.eval("--loss cross-entropy")["loss"] == 500


@pytest.mark.parametrize(
    ("opset", "tail", "axis"),
    [
        (21, "y = Softmax<axis = 1>(x)", 1),
        (21, "y = Softmax(x)", 2),
        (11, "t = Transpose<perm = [0,2,1]>(x) p = Softmax<axis = 2>(t) y = Transpose<perm = [0,2,1]>(p)", 1),
    ],
)
def test_the_classes_are_on_the_axis_of_the_softmax(cli, opset, tail, axis):
    x, labels = RANDOM.normal(size=(2, 3, 3)).astype(np.float32), LABELS.reshape(2, 3)
    cli.model(f"g (float[N,3,3] x) => (float[N,3,3] y) {{ {tail} }}", opset=opset)
    cli.data(x=x, target=labels)
    rows = np.moveaxis(softmax(x, axis), axis, -1).reshape(-1, 3)
    assert cli.eval("--loss cross-entropy")["loss"] == mean_nll(rows, LABELS)


@pytest.mark.parametrize(
    ("loss", "width", "tail"),
    [
        ("bce", 1, "y = Identity(p)"),
        ("bce", 2, "q = Sub(one, p) y = Concat<axis = 1>(q, p)"),
        ("cross-entropy", 2, "q = Sub(one, p) y = Concat<axis = 1>(q, p)"),
    ],
)
def test_one_logit(cli, loss, width, tail):
    body = f"one = Constant<value = float {{1}}>() z = MatMul(x, w) p = Sigmoid(z) {tail}"
    cli.model(f"g (float[N,4] x) => (float[N,{width}] y) {{ {body} }}", w=W[:, :1])
    cli.data(x=X, target=LABELS % 2)
    p = sigmoid(X @ W[:, :1])
    assert cli.eval(f"--loss {loss}")["loss"] == mean_nll(np.hstack([1 - p, p]), LABELS % 2)
    expected = X.T @ (p - (LABELS % 2)[:, None]) / len(X)
    np.testing.assert_allclose(cli.grad(f"--loss {loss}")["w"], expected, atol=1e-6)


@pytest.mark.parametrize(("op", "loss", "remedy"), [("Sigmoid", "nll", "bce"), ("Softmax", "bce", "cross-entropy")])
def test_a_loss_that_does_not_suit_the_probabilities_is_refused(cli, op, loss, remedy):
    cli.model(f"g (float[N,4] x) => (float[N,3] y) {{ z = MatMul(x, w) y = {op}(z) }}", w=W)
    cli.data(x=X, target=LABELS)
    cli.fails(f"eval model.onnx --data data.npz --loss {loss}", "'y'", f"--loss {remedy}")


def test_probabilities_behind_a_tail_are_not_normalized_again(cli):
    cli.model("g (float[N,4] x) => (float[N,3] y) { z = MatMul(x, w) p = Softmax(z) y = Clip(p) }", w=W)
    cli.data(x=X, target=LABELS)
    assert cli.eval("--loss nll")["loss"] == pytest.approx(cli.eval("--loss cross-entropy --output z")["loss"])


def test_scores_between_0_and_1_that_need_not_sum_to_1_are_a_question(cli):
    cli.model("g (float[N,4] x) => (float[N,3] y) { z = MatMul(x, w) y = HardSigmoid(z) }", w=W)
    cli.data(x=X, target=LABELS)
    cli.fails("train model.onnx --data data.npz --loss nll --out o.onnx", "--scores probabilities", status=2)
    assert cli.train("--loss nll --epochs 2 --scores logits").stderr.count("nll is negative") == 1


@pytest.mark.parametrize(("transform", "activation"), [("SOFTMAX", np.exp), ("LOGISTIC", sigmoid)])
def test_a_linear_classifier_with_labels_of_its_own(cli, transform, activation):
    cli.model(f"""{ML} g (float[N,4] x) => (int64[N] label, float[N,3] p) {{
        label, s = ai.onnx.ml.LinearClassifier<{ML_LABELS}, coefficients = {floats(W.T)},
            intercepts = [0.0, 0.0, 0.0], post_transform = "{transform}">(x)
        p = ai.onnx.ml.Normalizer<norm = "L1">(s) }}""")
    cli.data(x=X, target=np.array([2, 5, 9])[LABELS])
    p = activation(X @ W)
    before = cli.eval("--loss cross-entropy")["loss"]
    assert before == mean_nll(p / p.sum(1, keepdims=True), LABELS)
    assert "2, 5, 9" in cli.train("--loss cross-entropy --steps 5 --lr 0.1").stderr
    after = cli.eval("--loss cross-entropy", "trained.onnx")["loss"]
    assert after < before
    assert after == mean_nll(run_trained(x=X)[1], LABELS)
    cli.data(x=X, target=LABELS)
    cli.fails("eval model.onnx --data data.npz --loss cross-entropy", "'target' holds 0 in sample 0", "2, 5, 9")


@pytest.mark.parametrize("loss", ["cross-entropy", "bce"])
def test_a_binary_linear_classifier_keeps_probabilities_that_sum_to_one(cli, loss):
    cli.model(f"""{ML} g (float[N,4] x) => (int64[N] label, float[N,2] p) {{
        label, p = ai.onnx.ml.LinearClassifier<classlabels_ints = [-1, 1], intercepts = [-0.5, 0.5],
            coefficients = {floats([-W[:, 0], W[:, 0]])}, post_transform = "LOGISTIC">(x) }}""")
    cli.data(x=X, target=LABELS % 2 * 2 - 1)
    before = cli.train(f"--loss {loss} --steps 5 --lr 0.1").losses[0]
    p = run_trained(x=X)[1]
    np.testing.assert_allclose(p.sum(1), 1, atol=1e-6)
    after = cli.eval(f"--loss {loss}", "trained.onnx")["loss"]
    assert after < before
    assert after == mean_nll(p, LABELS % 2)


@pytest.mark.parametrize("output", ["label", "p", "z"])
def test_labels_that_are_looked_up(cli, output):
    text = f"""{ML} g (float[N,4] x) => (int64[N] label) {{
        z = MatMul(x, w) p = Softmax(z) i = ArgMax<axis = 1>(p)
        row = ai.onnx.ml.ArrayFeatureExtractor(classes, i) label = Reshape(row, flat) }}"""
    cli.model(text, w=W, classes=[2, 1, 0], flat=[-1])
    cli.data(x=X, target=2 - LABELS)
    assert cli.eval(f"--loss cross-entropy --output {output}")["loss"] == mean_nll(softmax(X @ W), LABELS)


DECODER = """g (int64[N,T] input_ids, int64[N,L] attention_mask, int64[N,T] position_ids, int32[N,T] token_type_ids,
                float[N,2,P,3] past_key, bool[1] use_cache_branch) => (float[N,T,3] logits) {
    shifted = Add(position_ids, attention_mask)
    words = Gather(w, input_ids) places = Gather(positions, shifted) kinds = Gather(types, token_type_ids)
    h = Sum(words, places, kinds)
    past = ReduceSum<keepdims = 0>(past_key, heads)
    logits = If(use_cache_branch) <
        then_branch = cached () => (float[N,T,3] a) { a = Neg(h) },
        else_branch = fresh () => (float[N,T,3] b) { b = Concat<axis = 1>(past, h) }>
}"""


def test_a_decoder_needs_only_its_ids(cli):
    ids = RANDOM.integers(4, size=(5, 3))
    cli.model(DECODER, w=W, positions=W[::-1], types=W[:2] / 2, heads=[1])
    cli.data(input_ids=ids, target=ids % 3)
    logits = W[ids] + W[::-1][1:] + W[0] / 2
    np.testing.assert_allclose(cli.run("--batch-size 2")["logits"], logits, atol=1e-6)
    trained = cli.train("--loss cross-entropy --batch-size 3 --no-shuffle")
    assert trained.losses[0] == mean_nll(softmax(logits[:3]).reshape(-1, 3), ids[:3].ravel() % 3)
    for name in ("attention_mask", "position_ids", "token_type_ids", "past_key", "use_cache_branch"):
        assert trained.stderr.count(f"'{name}'") == 1
    assert onnx.load("trained.onnx").graph.input == onnx.load("model.onnx").graph.input


def test_a_default_never_overrides_the_data(cli):
    ids = RANDOM.integers(4, size=(5, 3))
    cli.model(DECODER, w=W, positions=W[::-1], types=W[:2] / 2, heads=[1])
    cli.data(input_ids=ids, attention_mask=0 * ids, target=ids % 3)
    np.testing.assert_allclose(cli.run()["logits"], W[ids] + W[::-1][:3] + W[0] / 2, atol=1e-6)
    cli.data(path="bare.npz", input_ids=ids, target=ids % 3)
    cli.fails("train model.onnx --data bare.npz --val data.npz --loss cross-entropy --out o.onnx", "'attention_mask'")
    cli.data(input_ids=ids, past_key=np.ones((5, 2, 1, 3), np.float32))
    cli.fails("run model.onnx --data data.npz --out o.npz", "no array for 'attention_mask'")


def test_training_says_which_form_the_layers_take(cli):
    body = "n = BatchNormalization(x, scale, bias, mean, variance) y = Dropout(n)"
    cli.model(f"g (float[N,4] x) => (float[N,4] y) {{ {body} }}", scale=X[0], bias=X[1], mean=X[2], variance=X[3] ** 2)
    cli.data(x=X, target=X)
    notes = cli.train("--loss mse --micro-batches 2").stderr
    assert "uses each batch's statistics in 1 layer" in notes
    assert "Dropout is on in 1 layer" in notes
    assert notes.count("statistics from each micro-batch") == 1
    notes = cli.train("--loss mse --micro-batches 2 --batch-norm frozen --dropout off").stderr
    assert "keeps its stored statistics in 1 layer" in notes
    assert "Dropout is off in 1 layer" in notes
    assert "statistics from each micro-batch" not in notes


def test_merged_parameters_are_split_unless_kept(cli):
    body = "a = LayerNormalization(x, scale) b = MatMul(a, w) y = LayerNormalization(b, scale)"
    model = cli.model(f"g (float[N,4] x) => (float[N,4] y) {{ {body} }}", scale=[1.0] * 4, w=X[:4])
    model.producer_name = "pytorch"
    onnx.save(model, "model.onnx")
    cli.data(x=X, target=X)
    split = cli.train("--loss mse --steps 3")
    assert split.stderr.count("--keep-merged") == 1
    assert len(split.weights) == 3
    assert set(cli.grad("--loss mse --wrt *")) == {"x", *split.weights}
    assert len(cli.train("--loss mse --keep-merged").weights) == 2


def test_reinit_draws_as_pytorch_does(cli):
    shapes = {"table": (50, 16), "kernel": (64, 16, 3), "w1": (64, 100), "b1": (100,), "w2": (80, 100), "b2": (80,)}
    shapes |= dict.fromkeys(["kernel_bias", "scale", "shift", "mean", "variance"], (64,))
    text = """g (int64[N,3] ids) => (float[N,80] y) {
        e = Gather(table, ids) t = Transpose<perm = [0,2,1]>(e) c = Conv(t, kernel, kernel_bias)
        n = BatchNormalization(c, scale, shift, mean, variance) f = Flatten(n)
        m = MatMul(f, w1) h = Add(b1, m) y = Gemm<transB = 1>(h, w2, b2) }"""
    cli.model(text, **{name: np.full(shape, 7, np.float32) for name, shape in shapes.items()})
    cli.data(ids=[[0, 1, 2]], target=[0])

    def draw(options):
        return cli.train(f"--loss cross-entropy --batch-norm frozen --steps 0 {options}").weights

    fresh = draw("--reinit *")
    for name, fan_in in {"kernel": 48, "kernel_bias": 48, "w1": 64, "b1": 64, "w2": 100, "b2": 100}.items():
        assert 0.9 < np.abs(fresh[name]).max() * fan_in**0.5 <= 1.000001
        assert fresh[name].min() < 0 < fresh[name].max()
    assert (fresh["table"].mean(), fresh["table"].std()) == pytest.approx((0, 1), abs=0.1)
    for name, value in {"scale": 1, "shift": 0, "mean": 0, "variance": 1}.items():
        assert (fresh[name] == value).all()

    head = draw("--reinit ?2")
    assert (head["w2"] == fresh["w2"]).all()
    assert (head["w1"] == 7).all()
    assert (draw("--reinit ?2 --seed 1")["w2"] != fresh["w2"]).any()
    cli.fails("train model.onnx --data data.npz --loss mse --reinit nothing --out o.onnx", "--reinit 'nothing'")
