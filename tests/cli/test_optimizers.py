"""Several steps of each optimizer against PyTorch's formulas in NumPy."""

import numpy as np
import pytest
from pytest import approx

STEPS = 6
START = {"w": np.array([0.5, -1.0], np.float32), "b": np.array([0.25, 2.0], np.float32)}
X, TARGET = np.random.default_rng(0).normal(size=(2, 4, 2)).astype(np.float32)


def sgd(momentum=0.0, nesterov=False, decay=0.0):
    def update(weight, gradient, rate, step, state):
        gradient = gradient + decay * weight
        state["velocity"] = momentum * state.get("velocity", 0) + gradient
        return weight - rate * (gradient + momentum * state["velocity"] if nesterov else state["velocity"])

    return update


def adam(betas=(0.9, 0.999), eps=1e-8, decay=0.0, decoupled=0.0):
    def update(weight, gradient, rate, step, state):
        gradient = gradient + decay * weight
        state["mean"] = betas[0] * state.get("mean", 0) + (1 - betas[0]) * gradient
        state["square"] = betas[1] * state.get("square", 0) + (1 - betas[1]) * gradient**2
        root = np.sqrt(state["square"] / (1 - betas[1] ** step)) + eps
        return weight * (1 - rate * decoupled) - rate * state["mean"] / (1 - betas[0] ** step) / root

    return update


def descend(update, rates, clip_norm=np.inf):
    """The losses and the final weights of x w + b under the mean squared error."""
    weights, state, losses = np.array([START["w"], START["b"]], np.float64), {}, []
    for step, rate in enumerate(rates, 1):
        error = X * weights[0] + weights[1] - TARGET
        losses.append((error**2).mean())
        gradient = 2 / error.size * np.array([(error * X).sum(0), error.sum(0)])
        gradient *= min(1, clip_norm / (np.linalg.norm(gradient) + 1e-6))
        weights = update(weights, gradient, rate, step, state)
    return losses, weights


def check(cli, options, update, rates=(0.1,) * STEPS, clip_norm=np.inf):
    cli.model("g (float[N,2] x) => (float[N,2] y) { h = Mul(x, w)  y = Add(h, b) }", **START)
    cli.data(x=X, target=TARGET)
    trained = cli.train(f"--loss mse --steps {STEPS} {options}")
    losses, weights = descend(update, rates, clip_norm)
    assert [line["lr"] for line in trained.log] == approx(rates)
    assert trained.losses == approx(losses, rel=1e-5)
    assert np.array([trained.weights["w"], trained.weights["b"]]) == approx(weights, abs=1e-6)


OPTIMIZERS = {
    "sgd": sgd(),
    "sgd --momentum 0.9": sgd(0.9),
    "sgd --momentum 0.8 --nesterov --weight-decay 0.1": sgd(0.8, nesterov=True, decay=0.1),
    "adam": adam(),
    "adam --weight-decay 0.3": adam(decay=0.3),
    "adamw": adam(decoupled=0.01),
    "adamw --betas 0.5,0.75 --eps 0.1 --weight-decay 0.3": adam((0.5, 0.75), 0.1, decoupled=0.3),
}


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("parts", [1, 3])
def test_optimizer(cli, optimizer, parts):
    check(cli, f"--lr 0.1 --optimizer {optimizer} --micro-batches {parts}", OPTIMIZERS[optimizer])


def test_the_default_is_adamw_at_a_thousandth(cli):
    check(cli, "", adam(decoupled=0.01), rates=[1e-3] * STEPS)


@pytest.mark.parametrize(
    ("schedule", "factor"), [("linear", lambda done: 1 - done), ("cosine", lambda done: np.cos(np.pi / 2 * done) ** 2)]
)
def test_schedule(cli, schedule, factor):
    check(cli, f"--lr 0.1 --schedule {schedule}", adam(decoupled=0.01), rates=0.1 * factor(np.arange(STEPS) / STEPS))


@pytest.mark.parametrize("norm", [0.1, 1.5, 100])
@pytest.mark.parametrize("parts", [1, 3])
def test_clipping_takes_all_gradients_together_and_before_the_decay(cli, norm, parts):
    options = f"--lr 0.1 --optimizer sgd --momentum 0.9 --weight-decay 0.1 --clip-norm {norm} --micro-batches {parts}"
    check(cli, options, sgd(0.9, decay=0.1), clip_norm=norm)
