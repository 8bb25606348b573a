"""Fifty steps of each optimizer and schedule against PyTorch's formulas in NumPy, which agree with PyTorch 2.10."""

import numpy as np
import onnx
import pytest
from pytest import approx

STEPS = 50
RATE = 0.02
rng = np.random.default_rng(0)
START = {"w": rng.normal(size=(4, 3)).astype(np.float32), "b": np.array([0.25, 2, -1], np.float32)}
X, TARGET = (rng.normal(size=(8, width)).astype(np.float32) for width in (4, 3))
TRAIN = "train model.onnx --data data.npz --loss mse --out out.onnx"


def running(state, name, retain, term):
    state[name] = retain * state.get(name, 0) + term
    return state[name]


def sgd(momentum=0.0, nesterov=False, decay=0.0):
    def update(weight, gradient, rate, step, state):
        gradient = gradient + decay * weight
        velocity = running(state, "velocity", momentum, gradient)
        return weight - rate * (gradient + momentum * velocity if nesterov else velocity)

    return update


def adam_direction(gradient, step, state, betas, eps):
    mean = running(state, "mean", betas[0], (1 - betas[0]) * gradient) / (1 - betas[0] ** step)
    square = running(state, "square", betas[1], (1 - betas[1]) * gradient**2) / (1 - betas[1] ** step)
    return mean / (np.sqrt(square) + eps)


def adam(betas=(0.9, 0.999), eps=1e-8, decay=0.0, decoupled=0.0):
    def update(weight, gradient, rate, step, state):
        direction = adam_direction(gradient + decay * weight, step, state, betas, eps)
        return weight * (1 - rate * decoupled) - rate * direction

    return update


def rmsprop(alpha=0.99, eps=1e-8, momentum=0.0, centered=False, decay=0.0):
    def update(weight, gradient, rate, step, state):
        gradient = gradient + decay * weight
        variance = running(state, "square", alpha, (1 - alpha) * gradient**2)
        variance = variance - centered * running(state, "mean", alpha, (1 - alpha) * gradient) ** 2
        return weight - rate * running(state, "velocity", momentum, gradient / (np.sqrt(variance) + eps))

    return update


def adagrad(eps=1e-10, decay=0.0):
    def update(weight, gradient, rate, step, state):
        gradient = gradient + decay * weight
        return weight - rate * gradient / (np.sqrt(running(state, "sum", 1, gradient**2)) + eps)

    return update


def lamb(betas=(0.9, 0.999), eps=1e-6, decay=0.01):
    def update(weight, gradient, rate, step, state):
        direction = adam_direction(gradient, step, state, betas, eps) + decay * weight
        return weight - rate * np.linalg.norm(weight) / np.linalg.norm(direction) * direction

    return update


def orthogonalized(matrix):
    left, values, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


def muon(momentum=0.95, nesterov=True, decay=None, gain=(4 / 3) ** 0.5):
    def update(weight, gradient, rate, step, state):
        if weight.ndim == 1:
            return adam(decoupled=0.01)(weight, gradient, rate, step, state)
        mean = running(state, "mean", momentum, (1 - momentum) * gradient)
        direction = orthogonalized(gradient + momentum * (mean - gradient) if nesterov else mean)
        return weight * (1 - rate * (decay or 0.1)) - rate * gain * direction

    return update


def descend(update, rates, clip_norm=np.inf):
    """The losses of x w + b under the mean squared error, and the weights after each step."""
    updates = update if isinstance(update, dict) else dict.fromkeys(START, update)
    history, states, losses = [{k: v.astype(np.float64) for k, v in START.items()}], {"w": {}, "b": {}}, []
    for step, rate in enumerate(rates, 1):
        weights = history[-1]
        error = X @ weights["w"] + weights["b"] - TARGET
        losses.append((error**2).mean())
        gradients = {"w": 2 / error.size * X.T @ error, "b": 2 / error.size * error.sum(0)}
        factor = min(1, clip_norm / (np.sqrt(sum((g**2).sum() for g in gradients.values())) + 1e-6))
        history.append({k: updates[k](weights[k], factor * gradients[k], rate, step, states[k]) for k in START})
    return losses, history[1:]


@pytest.fixture(autouse=True)
def linear_model(cli):
    cli.model("g (float[N,4] x) => (float[N,3] y) { h = MatMul(x, w)  y = Add(h, b) }", **START)
    cli.data(x=X, target=TARGET)


def check(cli, options, update, rates=(RATE,) * STEPS, clip_norm=np.inf):
    trained = cli.train(f"--loss mse --steps {STEPS} {options}")
    losses, history = descend(update, rates, clip_norm)
    assert [line["lr"] for line in trained.log] == approx(rates)
    assert trained.losses == approx(losses, rel=1e-5)
    for name, weight in history[-1].items():
        assert trained.weights[name] == approx(weight, abs=1e-5)


OPTIMIZERS = {
    "sgd": sgd(),
    "sgd --momentum 0.9": sgd(0.9),
    "sgd --momentum 0.8 --nesterov --weight-decay 0.1": sgd(0.8, nesterov=True, decay=0.1),
    "adam": adam(),
    "adam --weight-decay 0.3": adam(decay=0.3),
    "adamw": adam(decoupled=0.01),
    "adamw --betas 0.5,0.75 --eps 0.1 --weight-decay 0.3": adam((0.5, 0.75), 0.1, decoupled=0.3),
    "rmsprop": rmsprop(),
    "rmsprop --alpha 0.95 --eps 0.1 --momentum 0.5 --centered --weight-decay 0.1": rmsprop(0.95, 0.1, 0.5, True, 0.1),
    "adagrad": adagrad(),
    "adagrad --eps 0.1 --weight-decay 0.3": adagrad(0.1, 0.3),
    "lamb": lamb(),
    "lamb --betas 0.5,0.75 --eps 0.1 --weight-decay 0.3": lamb((0.5, 0.75), 0.1, 0.3),
    "muon": muon(),
    "muon --momentum 0.8 --no-nesterov --weight-decay 0.3 --eps 1e-3": muon(0.8, False, 0.3),
}


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("parts", [1, 3])
def test_optimizer(cli, optimizer, parts):
    check(cli, f"--lr {RATE} --optimizer {optimizer} --micro-batches {parts}", OPTIMIZERS[optimizer])


def test_the_default_is_adamw_at_a_thousandth(cli):
    check(cli, "", adam(decoupled=0.01), rates=[1e-3] * STEPS)


SCHEDULES = {
    "constant": lambda step, span: np.ones(span),
    "linear": lambda step, span: 1 - step / span,
    "cosine": lambda step, span: np.cos(np.pi / 2 * step / span) ** 2,
    "step": lambda step, span: 0.1 ** (step // np.ceil(span / 3)),
    "step --step-size 7 --gamma 0.5": lambda step, span: 0.5 ** (step // 7),
}


def factors(schedule, warmup):
    span = STEPS - warmup
    return np.concatenate([np.arange(warmup) / max(warmup, 1), SCHEDULES[schedule](np.arange(span), span)])


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("warmup", [0, 10])
def test_schedule(cli, schedule, warmup):
    options = f"--lr {RATE} --schedule {schedule} --warmup {warmup}"
    check(cli, options, adam(decoupled=0.01), rates=RATE * factors(schedule, warmup))


def test_a_run_may_end_during_its_warm_up(cli):
    check(cli, "--lr 0.1 --schedule cosine --warmup 200", adam(decoupled=0.01), rates=0.1 * np.arange(STEPS) / 200)


@pytest.mark.parametrize("norm", [0.1, 1.5, 100])
@pytest.mark.parametrize("parts", [1, 3])
def test_clipping_takes_all_gradients_together_and_before_the_decay(cli, norm, parts):
    options = f"--optimizer sgd --momentum 0.9 --weight-decay 0.1 --clip-norm {norm} --micro-batches {parts}"
    check(cli, f"--lr {RATE} {options}", sgd(0.9, decay=0.1), clip_norm=norm)


def test_the_last_group_to_set_something_holds_and_the_schedule_scales_its_rate(cli):
    def thrice(weight, gradient, rate, step, state):
        return adam()(weight, gradient, 3 * rate, step, state)

    groups = f"--group '*,weight-decay=0.5' --group b,lr={3 * RATE} --group b,weight-decay=0"
    rates = RATE * factors("cosine", 5)
    check(cli, f"--lr {RATE} --schedule cosine --warmup 5 {groups}", {"w": adam(decoupled=0.5), "b": thrice}, rates)


def test_lamb_moves_a_weight_of_zeros_and_leaves_one_without_a_gradient(cli):
    cli.model("g (float[N,1] x) => (float[N,1] y) { h = MatMul(x, w)  y = Add(h, b) }", w=[[2.0]], b=[0.0])
    cli.data(x=[[0.0]], target=[[1.0]])
    weights = cli.train("--loss mse --optimizer lamb --lr 0.5 --weight-decay 0").weights
    assert (weights["w"].item(), weights["b"].item()) == approx((2, 0.5), rel=1e-5)


@pytest.mark.parametrize(
    ("name", "node", "shape", "x", "gain"),
    [
        ("w", "MatMul(x, w)", (2, 8), np.eye(2), 1),
        ("onnx::MatMul_7", 'MatMul(x, "onnx::MatMul_7")', (2, 8), np.eye(2), 2),
        ("w", "Conv(x, w)", (8, 1, 2), np.eye(2)[:, None], 2),
        ("w", "Gather(w, x)", (2, 8), np.arange(2), None),
    ],
)
def test_muon_sees_a_layer_as_pytorch_holds_it_and_leaves_embeddings_to_adamw(cli, name, node, shape, x, gain):
    kind = "int64" if gain is None else "double"
    header = '<ir_version: 10, opset_import: ["": 21], producer_name: "pytorch">'
    start = np.random.default_rng(1).normal(size=shape)
    cli.model(f"{header} g ({kind}[] x) => (double[] y) {{ y = {node} }}", **{name: start})
    cli.data(x=x, target=np.random.default_rng(2).normal(size=(2, 8)))
    gradient = cli.grad("--loss dot")[name]
    step = start - cli.train("--loss dot --optimizer muon --lr 1 --group '*,weight-decay=0'").weights[name]
    expected = gain * orthogonalized(gradient.reshape(len(start), -1)).reshape(shape) if gain else np.sign(gradient)
    assert step == approx(expected, abs=1e-5)


@pytest.mark.parametrize("parts", [1, 3])
def test_the_average_is_what_is_validated_and_written(cli, parts):
    trained = cli.train(f"--loss mse --steps {STEPS} --lr {RATE} --ema 0.9 --val data.npz --micro-batches {parts}")
    losses, history = descend(adam(decoupled=0.01), [RATE] * STEPS)
    average = history[0]
    for weights in history[1:]:
        average = {name: 0.9 * average[name] + 0.1 * weights[name] for name in START}
    assert trained.losses == approx(losses, rel=1e-5)
    for name in START:
        assert trained.weights[name] == approx(average[name], abs=1e-5)
    assert trained.log[-1]["val_loss"] == approx(((X @ average["w"] + average["b"] - TARGET) ** 2).mean(), rel=1e-5)


def test_the_average_of_no_steps_is_the_model(cli):
    cli(f"{TRAIN} --steps 0 --ema 0.9")
    assert onnx.load("out.onnx").graph == onnx.load("model.onnx").graph


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--optimizer rmsporp", "did you mean 'rmsprop'?"),
        ("--schedule Cosin", "did you mean 'cosine'?"),
        ("--optimizer adagrad --momentum 0.9", "--momentum belongs to sgd, rmsprop, muon"),
        ("--optimizer rmsprop --momentum 0.9 --nesterov", "--nesterov belongs to sgd, muon"),
        ("--ignore-index 255", "--ignore-index belongs to cross-entropy"),
        ("--alpha 0.9", "--alpha belongs to rmsprop"),
        ("--gamma 0.5", "--schedule step"),
        ("--schedule step --step-size 0", "at least 1"),
        ("--warmup -1", "--warmup"),
        ("--ema 1", "less than 1"),
        ("--group w", "sets nothing"),
        ("--group w,rate=1", "lr=, weight-decay="),
    ],
)
def test_a_wrong_setting_is_a_wrong_call(cli, options, words):
    cli.fails(f"{TRAIN} {options}", words, status=2)


def test_a_group_that_matches_nothing_is_an_error(cli):
    cli.fails(f"{TRAIN} --group 'head.*,lr=1'", "--group 'head.*' matches no parameter")
