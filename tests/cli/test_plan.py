import json
from pathlib import Path

import numpy as np
import onnx
import pytest

LAYERS = "g (float[N,4] x) => (float[N,3] y) { h = MatMul(x, first) r = Relu(h) y = MatMul(r, second) }"


@pytest.fixture
def layers(cli):
    cli.data(x=np.ones((10, 4), np.float32), target=[0] * 10)
    return cli.model(LAYERS, first=np.eye(4, 8, dtype=np.float32), second=np.eye(8, 3, dtype=np.float32))


def plan(cli, options="", status=0):
    return json.loads(cli(f"plan model.onnx --json {options}", status).stdout)


def test_memory_and_work(cli, layers):
    result = plan(cli, "--data data.npz --loss cross-entropy --batch-size 5 --out trained.onnx")
    assert result["flops"] == 2 * 5 * (2 * 32 + 3 * 24)  # the input needs no gradient
    memory = result["memory"]
    assert memory["weights"] == 4 * 56
    assert memory["optimizer"] == 2 * memory["weights"] + 16  # two moments, and two counters
    assert 0 < memory["arena_lower_bound"] <= memory["arena"]
    assert memory["total"] == memory["weights"] + memory["optimizer"] + memory["arena"]
    assert (
        plan(cli, "--data data.npz --loss cross-entropy --batch-size 5 --micro-batches 2")["flops"] == result["flops"]
    )
    assert not Path("trained.onnx").exists()


def test_a_convolution_counts_its_three_products(cli):
    kernel = np.arange(36, dtype=np.float32).reshape(2, 2, 3, 3)
    cli.model("g (float[N,2,7,7] x) => (float[N,2,3,3] y) { h = Conv(x, a) y = Conv(h, b) }", a=kernel, b=-kernel)
    assert plan(cli, "--batch-size 1 --loss mse")["flops"] == 2 * 36 * (2 * 25 + 3 * 9)


def test_parameters_have_reasons(cli, layers):
    first, second = plan(cli, "--freeze first")["parameters"]
    assert first == {"name": "first", "shape": [4, 8], "trainable": False, "reason": "matched by --freeze"}
    assert second["trainable"]
    assert "24 of 56 numbers train" in cli("plan model.onnx --freeze first").stdout
    assert plan(cli, "--stop-gradient h")["parameters"][0]["reason"] == "no gradient reaches it"


def test_it_says_what_it_assumes(cli, layers):
    notes = cli("plan model.onnx").stderr
    assert "'x' as f32[32,4]" in notes
    assert "the mean of 'y'" in notes
    for loss in ("cross-entropy", "nll"):
        assert plan(cli, f"--loss {loss} --batch-size 10") == plan(cli, f"--loss {loss} --data data.npz")


def test_it_allocates_no_arena(cli):
    text = "g (float[N,1] x) => (float[N,1] y) { h = MatMul(x, a) r = Tanh(h) y = MatMul(r, b) }"
    weights = np.arange(2**18, dtype=np.float32)
    cli.model(text, a=weights[None], b=-weights[:, None])
    assert plan(cli, f"--batch-size {2**20}")["memory"]["arena"] >= 2**40


@pytest.mark.parametrize("options", ["", "--loss mse", "--loss mse --data data.npz", "--freeze *"])
def test_all_blockers_are_listed_with_the_parameters(cli, options):
    body = "h = Mul(x, w) a = Frobnicate(h) b = Twiddle(h) y = Add(a, b)"
    cli.model(f"g (float[N,2] x) => (float[N,2] y) {{ {body} }}", w=[1.0, 2.0])
    cli.data(x=[[1.0, 2.0]], target=[[0.0, 0.0]])
    result = plan(cli, options, status=1)
    assert [parameter["name"] for parameter in result["parameters"]] == ["w"]
    for op in ("Frobnicate", "Twiddle"):
        assert sum(op in blocker for blocker in result["blockers"]) == 1
    cli.fails(f"plan model.onnx {options}", "Frobnicate", "Twiddle")


def test_a_pattern_that_matches_nothing_still_shows_the_names(cli, layers):
    done = cli("plan model.onnx --freeze third", status=1)
    assert "second" in done.stdout
    assert "--freeze 'third'" in done.stderr


def test_names_stay_text(cli, layers):
    name = 'a\x1b[2J\n"{}\x9b?'
    layers.graph.initializer[0].name = layers.graph.node[0].input[1] = name
    onnx.save(layers, "model.onnx")
    assert plan(cli)["parameters"][0]["name"] == name
    assert r'a\x1b[2J\x0a"{}\u009b?' in cli("plan model.onnx").stdout
    Path("model.onnx").write_bytes(layers.SerializeToString().replace(b"\x9b?", b"\x9b\xff"))
    assert plan(cli)["parameters"][0]["name"] == name.replace("?", "\ufffd")
