"""The memory budget: recomputing, and cutting the batch into parts."""

import json
import re

import numpy as np
import pytest

WIDTH = 16
SAMPLES = 2048
LAYER_BYTES = 4 * WIDTH * SAMPLES


def chain(cli, layers, normed=False, dropout=False):
    """A BatchNormalization in training form keeps the batch whole."""
    random = np.random.default_rng(0)
    weights = {f"w{i}": (random.normal(size=(WIDTH, WIDTH)) / 3).astype("f") for i in range(layers)}
    first = "h0 = Identity(x)"
    if normed:
        first = "h0, m, v = BatchNormalization<training_mode=1>(x, scale, bias, mean, variance)"
        weights |= {name: random.uniform(1, 2, WIDTH).astype("f") for name in ("scale", "bias", "mean", "variance")}
    after = "Dropout({}, ratio, on)" if dropout else "Identity({})"
    if dropout:
        weights |= {"ratio": 0.25, "on": True}
    nodes = " ".join(
        f"p{i} = MatMul(h{i}, w{i}) t{i} = Tanh(p{i}) h{i + 1} = {after.format(f't{i}')}" for i in range(layers)
    )
    cli.model(f"g (float[N,{WIDTH}] x) => (float[N,{WIDTH}] h{layers}) {{ {first} {nodes} }}", **weights)
    x = random.normal(size=(SAMPLES, WIDTH)).astype("f")
    cli.data(x=x, target=np.tanh(x))


OPTIONS = f"--loss mse --batch-size {SAMPLES} --optimizer sgd --lr 0.1"


def memory(cli, flags=""):
    return json.loads(cli(f"plan model.onnx {OPTIONS} --json {flags}").stdout)["memory"]


def least_budget(cli, flags=""):
    stderr = cli.fails(f"train model.onnx --data data.npz {OPTIONS} --out o.onnx --memory-budget 1 {flags}", "weights")
    return re.search(r"the least is (\w+)", stderr)[1]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_recomputing_changes_no_bit(cli, precision):
    chain(cli, 16, normed=True, dropout=True)
    flags = f"--precision {precision}"
    whole = cli.train(f"{OPTIONS} --steps 3 {flags}")
    budget = least_budget(cli, flags)
    assert memory(cli, f"{flags} --memory-budget {budget}")["arena"] < 0.5 * memory(cli, flags)["arena"]
    tight = cli.train(f"{OPTIONS} --steps 3 {flags} --memory-budget {budget}")
    assert "micro-batches" not in tight.stderr
    assert tight.losses == whole.losses
    assert all((tight.weights[name] == weight).all() for name, weight in whole.weights.items())


def test_a_chain_takes_the_root_of_its_length(cli):
    for layers in (16, 64, 256):
        chain(cli, layers, normed=True)
        arena = memory(cli, f"--memory-budget {least_budget(cli)}")["arena"]
        assert arena <= (np.sqrt(2 * layers) + 5) * LAYER_BYTES


def test_every_budget_from_the_least_up_is_kept(cli):
    chain(cli, 12, normed=True, dropout=True)
    least = memory(cli, f"--memory-budget {least_budget(cli)}")["total"]
    most = memory(cli)["total"]
    for budget in np.linspace(least, most, 12).astype(int):
        assert budget - 3 * LAYER_BYTES < memory(cli, f"--memory-budget {budget}")["total"] <= budget


def test_the_batch_is_cut_where_that_changes_nothing(cli):
    chain(cli, 16, dropout=True)
    whole = cli.train(f"{OPTIONS} --steps 3")
    budget = memory(cli)["total"] // 10
    assert memory(cli, f"--memory-budget {budget}")["total"] <= budget
    tight = cli.train(f"{OPTIONS} --steps 3 --memory-budget {budget} --val data.npz")
    assert "micro-batches" in tight.stderr
    np.testing.assert_allclose(tight.losses, whole.losses, rtol=1e-6)


def test_a_kernel_of_several_results_is_recomputed_in_16_bits(cli):
    layers = " ".join(
        f"c{i} = Conv<pads=[1,1,1,1]>(h{i}, w{i})"
        f"  n{i}, m{i}, v{i} = BatchNormalization<training_mode=1>(c{i}, s, b, mean{i}, var{i})"
        f"  h{i + 1} = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(n{i})"
        for i in range(6)
    )
    random = np.random.default_rng(0)
    weights = {f"w{i}": random.normal(size=(4, 4, 3, 3)).astype("f") for i in range(6)}
    weights |= {name: np.ones(4, "f") for i in range(6) for name in ("s", "b", f"mean{i}", f"var{i}")}
    cli.model(f"g (float[N,4,16,16] h0) => (float[N,4,16,16] h6) {{ {layers} }}", **weights)
    x = random.normal(size=(8, 4, 16, 16)).astype("f")
    cli.data(h0=x, target=x)
    options = f"{OPTIONS} --steps 2 --precision bf16"
    assert (
        cli.train(f"{options} --memory-budget {least_budget(cli, '--precision bf16')}").losses
        == cli.train(options).losses
    )


def test_the_least_budget_has_room_for_validation(cli):
    cli.model("g (float[N,4] x) => (float[N,3000] y) { y = MatMul(x, w) }", w=np.ones((4, 3000), "f"))
    cli.data(x=np.ones((16, 4), "f"), target=np.arange(16))
    command = "train model.onnx --data data.npz --val data.npz --loss cross-entropy --precision bf16 --out o.onnx"
    least = re.search(r"the least is (\w+)", cli.fails(f"{command} --memory-budget 1"))[1]
    cli(f"{command} --memory-budget {least}")


def test_a_batch_that_cannot_run_in_parts_is_refused_for_its_size(cli):
    chain(cli, 2, normed=True)
    cli.fails("plan model.onnx --loss mse --batch-size 2 --memory-budget 0.5KiB", "of 512 B is too small")


def test_a_refusal_says_what_fills_the_least_budget(cli):
    chain(cli, 4, normed=True)
    for command in ("train model.onnx --data data.npz --out o.onnx", "plan model.onnx"):
        words = (
            "100.0 KiB is too small",
            " KiB of weights",
            "optimizer state",
            "largest buffer",
            "would change what is computed",
        )
        cli.fails(f"{command} {OPTIONS} --memory-budget 100KiB", *words)


@pytest.mark.parametrize("size", ["lots", "-5", "3 parsecs", "0"])
def test_a_budget_must_be_a_size(cli, size):
    chain(cli, 1)
    cli.fails(f"plan model.onnx --memory-budget='{size}'", "budget", status=2)


def test_micro_batches_add_each_gradient_to_its_sum_as_soon_as_it_exists(cli):
    layers = " ".join(f"m{i} = MatMul(h{i}, w{i}) h{i + 1} = Tanh(m{i})" for i in range(16))
    weights = {f"w{i}": np.full((32, 32), 0.01 * (i + 1), np.float32) for i in range(16)}
    cli.model(f"g (float[N,32] h0) => (float[N,32] h16) {{ {layers} }}", **weights)

    def arena(options):
        return json.loads(cli(f"plan model.onnx --loss mse --threads 1 --json {options}").stdout)["memory"]["arena"]

    assert arena("--batch-size 4096 --micro-batches 2") <= 1.1 * arena("--batch-size 2048")
