"""Whole training steps, planned through the stand-in, so that NVRTC compiles each of their kernels for two GPUs."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

HERE = Path(__file__).parent
BUILD = Path(os.environ.get("GRADLOOM_BUILD", HERE.parents[1] / "build"))

CONVNET = """g (float[N,3,16,16] x) => (float[N,5] y) {
  wide = Conv<pads=[1,1,1,1]>(x, stem)
  normed, next_mean, next_variance = BatchNormalization<training_mode=1>(wide, gain, shift, mean, variance)
  active = Relu(normed)
  small = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(active)
  filtered = Conv<group=16, pads=[1,1,1,1]>(small, depthwise)
  both = Add(small, filtered)
  pooled = GlobalAveragePool(both)
  flat = Flatten(pooled)
  y = Gemm(flat, head, bias)
}"""
TRANSFORMER = """g (int64[N,8] x) => (float[N,8,5] y) <float ratio = {0.1}, bool training = {1}> {
  embedded = Gather(table, x)
  normed = LayerNormalization(embedded, gain, shift)
  q = MatMul(normed, query)
  attended = Attention<is_causal=1, q_num_heads=2, kv_num_heads=2>(q, normed, normed)
  both = Add(embedded, attended)
  active = Gelu(both)
  kept = Dropout(active, ratio, training)
  scores = MatMul(kept, head)
  y = Add(scores, bias)
}"""
SHAPES = {
    "stem": (16, 3, 3, 3), "depthwise": (16, 1, 3, 3), "table": (11, 16), "query": (16, 16), "head": (16, 5),
    "bias": (5,), "gain": (16,), "shift": (16,), "mean": (16,), "variance": (16,),
}  # fmt: skip
JOBS = {
    "convnet": (CONVNET, np.zeros((4, 3, 16, 16), "f"), np.arange(4), "--optimizer sgd --momentum 0.9"),
    "transformer": (TRANSFORMER, np.zeros((4, 8), int), np.eye(4, 8, dtype=int), "--optimizer adamw --clip-norm 1"),
}


def test_the_module_has_no_call_for_managed_memory_or_to_choose_a_device():
    module = (BUILD / "lib/gradloom/gradloom-cuda.so").read_bytes()
    assert b"cudaMalloc\0" in module
    assert not re.search(rb"cu\w*(Managed|MemAdvise|MemPrefetch|SetDevice)", module)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("name", JOBS)
def test_every_kernel_of_a_step_compiles(name: str, precision: str, tmp_path: Path) -> None:
    text, x, target, optimizer = JOBS[name]
    model = onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["": 23]> {text}')
    random = np.random.default_rng(0)
    for weight in sorted(SHAPES.keys() & {name for node in model.graph.node for name in node.input}):
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.random(SHAPES[weight], "f"), weight))
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", x=x, target=target)

    options = f"--data data.npz --loss cross-entropy {optimizer} --precision {precision} --json"
    command = [HERE / "stand_in/plan.sh", BUILD, "model.onnx", *options.split()]
    cache = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | cache, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["blockers"] == []
    estimate = subprocess.check_output(
        [sys.executable, HERE.parents[1] / "tools/estimate_gpu.py"], input=done.stdout, text=True
    )
    assert "is estimated at" in estimate
    assert ("No kernel takes a slow path" in estimate) == (name == "convnet" or precision != "fp32")
    headings = [path.read_bytes()[:200] for path in tmp_path.glob("cache/gradloom/kernels/*/*")]
    assert sum(b"=sm_80 " in text for text in headings) == sum(b"=sm_90 " in text for text in headings) > 5
