import json
from html.parser import HTMLParser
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
    assert first == {
        "name": "first",
        "aliases": [],
        "shape": [4, 8],
        "trainable": False,
        "reason": "matched by --freeze",
    }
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


def test_layers_and_buffers(cli, layers):
    result = plan(cli, "--loss cross-entropy --batch-size 100")
    work = {layer["name"]: layer["flops"] for layer in result["layers"] if layer["flops"]}
    assert work == {"h": 2 * 100 * 2 * 32, "y": 2 * 100 * 3 * 24}
    assert sum(layer["kernels"] for layer in result["layers"]) == result["kernels"]
    sizes = [buffer["bytes"] for buffer in result["largest_buffers"]]
    assert sizes == sorted(sizes, reverse=True)
    assert (result["precision"], result["arithmetic"], result["micro_batches"]) == ("fp32", "fp32", 1)
    assert result["recomputed"] == {"kernels": 0, "flops": 0}


def test_saved_activations_are_those_that_the_backward_pass_reads(cli):
    body = "a = MatMul(x, u) b = Tanh(a) c = MatMul(b, v) d = Tanh(c) y = MatMul(d, w)"
    weights = {"u": np.eye(4, 64), "v": np.eye(64, 32), "w": np.eye(32, 1)}
    cli.model(f"g (float[N,4] x) => (float[N,1] y) {{ {body} }}", **{k: v.tolist() for k, v in weights.items()})
    for options, samples in ("", 1000), ("--micro-batches 4", 250):
        result = plan(cli, f"--batch-size 1000 {options}")
        saved = {buffer["type"] for buffer in result["largest_buffers"] if buffer["saved"] and buffer["bytes"] > 8}
        assert saved == {f"f32[{samples},64]", f"f32[{samples},32]"}
        assert result["memory"]["saved_activations"] == pytest.approx(4 * samples * 96, abs=16)
    assert plan(cli, "--batch-size 1000 --trainable w")["memory"]["saved_activations"] == pytest.approx(128e3, abs=16)


def test_it_says_whose_batch_statistics_are_used(cli):
    text = "g (float[N,2] x) => (float[N,2] y) { y = BatchNormalization(x, scale, bias, mean, variance) }"
    cli.model(text, scale=[1.0, 2.0], bias=[0.0, 1.0], mean=[0.0, 2.0], variance=[1.0, 3.0])
    assert plan(cli, "--batch-norm frozen")["batch_statistics"] is None
    assert plan(cli)["batch_statistics"] == "batch"
    split = "--batch-norm train --micro-batches 2"
    assert plan(cli, split)["batch_statistics"] == "micro-batch"
    assert "batch statistics are those of each micro-batch" in cli(f"plan model.onnx {split}").stdout


class Page(HTMLParser):
    def __init__(self, path="plan.html"):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(Path(path).read_bytes().decode())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data + "\n"


def test_the_page_stands_alone(cli, layers):
    assert json.loads(cli("plan model.onnx --loss cross-entropy --json --html plan.html").stdout)["flops"] > 0
    page = Page()
    for words in "Memory over the step", "Largest buffers", "Layers", "Parameters", "second", "f32[32,8]", "backward":
        assert words in page.text
    assert "svg" in page.tags
    assert not page.tags & {"script", "link", "img"}
    assert not page.attributes & {"src", "href"}
    assert "url(" not in page.text


@pytest.mark.parametrize("op", ["Relu", "<svg onload=a>"])
def test_names_stay_text_on_the_page(cli, layers, op):
    name = """</td></title><script>alert("&amp;'")</script><img src=x onerror=a>{}?"""
    layers.graph.initializer[0].name = layers.graph.node[0].input[1] = name
    for node in layers.graph.node:
        node.name = name + node.op_type
    layers.graph.node[1].op_type = op
    Path("<i>.onnx").write_bytes(layers.SerializeToString().replace(b"{}?", b"{}\xff"))
    cli("plan <i>.onnx --html plan.html", status=op != "Relu")
    page = Page()
    assert not page.tags & {"script", "img", "i"}
    assert not page.attributes & {"onerror", "onload"}
    assert name.replace("?", "\ufffd") in page.text
    assert "<i>.onnx" in page.text
    assert ("Training is blocked" in page.text) == (f"{op}: the operator" in page.text) == (op != "Relu")


@pytest.mark.parametrize("option", ["--html", "--emit"])
def test_outputs_are_checked_first(cli, layers, option):
    other = "--emit other" if option == "--html" else "--html other"
    for path, words in ("model.onnx", "is the input"), ("data.npz", "is the input"), ("missing/a", "cannot write"):
        cli.fails(f"plan model.onnx --data data.npz {other} {option} {path}", words)
    cli.fails(f"plan model.onnx {other} {option} ./other", "the same file", status=2)


def chain_of_layers(cli, count=12):
    body = " ".join(f"a{i} = MatMul(h{i}, w) h{i + 1} = Tanh(a{i})" for i in range(count))
    text = f"g (float[N,16] h0) => (float[N,16] y) {{ {body} y = BatchNormalization(h{count}, s, b, m, v) }}"
    vectors = {name: np.linspace(1, 2 + i, 16, dtype=np.float32) for i, name in enumerate("sbmv")}
    cli.model(text, w=np.eye(16, dtype=np.float32), **vectors)
    return "--batch-size 8192 --batch-norm train"


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_it_says_how_16_bits_are_computed(cli, precision):
    options = chain_of_layers(cli)
    full, half = plan(cli, options), plan(cli, f"{options} --precision {precision}")
    assert half["precision"] == precision
    assert half["flops"] == full["flops"]
    assert half["memory"]["saved_activations"] < 0.6 * full["memory"]["saved_activations"]
    words = {precision: f"the hardware's {precision} arithmetic", "fp32": "stored in 16 bits and computed in fp32"}
    assert words[half["arithmetic"]] in cli(f"plan model.onnx --precision {precision}").stdout


def test_it_says_what_a_budget_recomputes(cli):
    options = chain_of_layers(cli)
    whole = plan(cli, options)
    budget = whole["memory"]["total"] * 2 // 3
    result = plan(cli, f"{options} --memory-budget {budget}")
    assert "budget" not in whole["memory"]
    assert result["memory"]["total"] <= result["memory"]["budget"] == budget
    assert result["memory"]["saved_activations"] < whole["memory"]["saved_activations"]
    assert result["recomputed"]["kernels"] == result["kernels"] - whole["kernels"] > 0
    assert result["recomputed"]["flops"] == result["flops"] - whole["flops"] > 0
