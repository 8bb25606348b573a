import json
from pathlib import Path

import numpy as np


def write(cli, function):
    text = f'g (float[N,64] x) => (float[N,64] y) {{ ["a \\"layer\\""] p = MatMul(x, w)  y = {function}(p) }}'
    cli.model(text, w=np.eye(64, dtype=np.float32))
    cli.data(x=np.ones((32, 64), np.float32), target=np.zeros((32, 64), np.float32))


def test_the_trace_holds_each_step_and_the_kernels_inside_it(cli):
    write(cli, "Relu")
    plain = cli.train("--loss mse --steps 3")
    assert cli.train("--loss mse --steps 3 --trace trace.json").losses == plain.losses
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    steps = [event for event in events if event["name"] == "step"]
    products = [event for event in events if event["name"] == "matmul"]
    assert len(steps) == 3
    assert [event["cat"] for event in products] == ["forward", "backward"] * 3
    assert products[0]["args"] == {
        "source": 'a "layer"',
        "kernel": "matmul(f32[32,64], f32[64,64]) {transpose_a=0, transpose_b=0} -> f32[32,64]",
        "flops": 2 * 32 * 64 * 64,
        "bytes": 4 * 128 * 64,
    }
    assert steps[0]["ts"] <= products[0]["ts"] <= steps[0]["ts"] + steps[0]["dur"]


def test_the_profile_groups_time_and_flags_slow_paths(cli):
    write(cli, "Atan")
    table = cli("train model.onnx --data data.npz --loss mse --steps 3 --out out.onnx --profile").stdout
    for words in ["the mean of 2", "GFLOP/s", "matmul", "backward", 'a "layer"', "SLOW PATH: atan on f32"]:
        assert words in table


def test_a_trace_cannot_replace_an_input(cli):
    write(cli, "Relu")
    cli.fails("train model.onnx --data data.npz --loss mse --out out.onnx --trace data.npz", "it is the input")
