"""Quantized weights. A layer must compute what ONNX Runtime's does, and train as the floats that it stands for do."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from pytest import approx
from test_cuda import install

HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
LORA = "--loss mse --lora 2 --optimizer sgd --lr 0.2 --steps 4 --batch-size 16"
BOTH = f"{LORA} --lora-target w --lora-target first"
rng = np.random.default_rng(0)


def codes(*shape, dtype=np.uint8):
    return rng.integers(256, size=shape).astype(dtype)


def scales(*shape, bits=4, dtype=np.float32):
    return (rng.uniform(0.1, 0.5, shape) / 2**bits).astype(dtype)


def nibbles(*shape, signed):
    data = codes(-(-int(np.prod(shape)) // 2)).tobytes()
    return helper.make_tensor("", TensorProto.INT4 if signed else TensorProto.UINT4, shape, data, raw=True)


def n_bits(k=64, n=24, bits=4, block=32, zeros=None, bias=False, groups=None, dtype=np.float32):
    blocks = -(-k // block)
    stored = {"w": codes(n, blocks, block * bits // 8), "s": scales(n * blocks, bits=bits, dtype=dtype)}
    if zeros:
        floats = rng.uniform(0, 2**bits, n * blocks).astype(dtype)
        stored["z"] = floats if zeros == "floats" else codes(n * -(-blocks * bits // 8))
    if groups is not None:
        stored["g"] = groups.astype(np.int32)
    if bias:
        stored["b"] = scales(n, bits=0, dtype=dtype)
    inputs = ", ".join(name if name in stored else '""' for name in "wszgb")
    return f"h = com.microsoft.MatMulNBits<K={k}, N={n}, bits={bits}, block_size={block}>(x, {inputs})", k, n, stored


def bnb4(kind, k=64, n=24, block=32):
    stored = {"w": codes(-(-k * n // 2)), "s": scales(-(-k * n // block), bits=0)}
    return f"h = com.microsoft.MatMulBnb4<K={k}, N={n}, block_size={block}, quant_type={kind}>(x, w, s)", k, n, stored


def dequantized(attributes, w, s, z=None, product="MatMul(x, f)", k=64, n=24):
    stored = {"w": w, "s": s} | ({} if z is None else {"z": z})
    return f"f = DequantizeLinear{attributes}({', '.join(stored)})  h = {product}", k, n, stored


BLOCKS = "<axis=0, block_size=32>"
# The nodes that make h of x, the widths of those two, and the stored tensors.
LAYERS = {
    "4 bits": n_bits(),
    "2 bits": n_bits(bits=2),
    "8 bits": n_bits(bits=8),
    "packed zero points": n_bits(k=96, zeros="packed"),
    "packed zero points of 2 bits": n_bits(k=160, bits=2, zeros="packed"),
    "zero points of 8 bits": n_bits(bits=8, zeros="packed"),
    "float zero points": n_bits(zeros="floats"),
    "a bias": n_bits(bias=True),
    "a short last block": n_bits(k=75, block=16, zeros="packed"),
    "groups in order": n_bits(groups=np.arange(64) // 32),
    "fp4": bnb4(0),
    "nf4": bnb4(1),
    "nf4 in blocks that cross rows": bnb4(1, k=40, n=23, block=64),
    "int8": dequantized("", codes(64, 24, dtype=np.int8), scales(bits=8)),
    "uint8 by column": dequantized("<axis=1>", codes(64, 24), scales(24, bits=8), codes(24)),
    "uint8 in a Gemm": dequantized("<axis=0>", codes(24, 64), scales(24, bits=8), codes(24), "Gemm<transB=1>(x, f)"),
    "int4": dequantized(BLOCKS, nibbles(64, 24, signed=True), scales(2, 24)),
    "uint4": dequantized(BLOCKS, nibbles(64, 24, signed=False), scales(2, 24), nibbles(2, 24, signed=False)),
    "int4 by row": dequantized("<axis=0>", nibbles(64, 24, signed=True), scales(64), nibbles(64, signed=True)),
    "int4 in odd rows": dequantized(
        BLOCKS, nibbles(64, 23, signed=True), scales(2, 23), nibbles(2, 23, signed=True), n=23
    ),
}


def write(cli, graph, stored, path="model.onnx", external=False):
    model = cli.model(f"{HEADER} {graph}", path=path)
    for name, value in stored.items():
        model.graph.initializer.append(value if isinstance(value, TensorProto) else numpy_helper.from_array(value))
        model.graph.initializer[-1].name = name
    onnx.save(model, path, save_as_external_data=external, location="weights.bin", size_threshold=0)


def rotation(k):
    return np.linalg.qr(np.random.default_rng(2).normal(size=(k, k)))[0].astype(np.float32)


def write_layer(cli, nodes, k, n, stored, **how):
    """A float layer comes first, so that the gradient passes through the quantized one."""
    graph = f"g (float[N,{k}] u) => (float[N,{n}] y) {{ x = MatMul(u, first)  {nodes}  y = Identity(h) }}"
    write(cli, graph, stored | {"first": rotation(k)}, **how)
    random = np.random.default_rng(1)
    u = random.normal(size=(32, k)).astype(np.float32)
    cli.data(u=u, target=random.normal(size=(32, n)).astype(np.float32))
    return u


def run_onnx(path, **inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, inputs)[0]


def assert_unchanged(names):
    before, after = ({t.name: t for t in onnx.load(path).graph.initializer} for path in ("model.onnx", "trained.onnx"))
    for name in names:
        for field in ("data_type", "dims", "raw_data"):
            assert getattr(after[name], field) == getattr(before[name], field)


def compiled_lines():
    """Of the finished graphs, in the folder that --dump was given."""
    lines = [line for path in Path("passes").glob("*-fuse.ir") for line in path.read_text().splitlines()]
    assert lines
    return lines


def count_kernels(op):
    return sum(f"= {op}(" in line for line in compiled_lines())


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_runs_and_adapts_as_the_floats_that_it_stands_for(cli, name):
    _, k, n, stored = LAYERS[name]
    u = write_layer(cli, *LAYERS[name])
    assert cli.run()["y"] == approx(run_onnx("model.onnx", u=u), abs=1e-5)
    packed = cli.train(f"{BOTH} --dump passes")
    assert (count_kernels("quantized_matmul"), count_kernels("dequantize")) == (2, 0)
    assert_unchanged(stored)
    tuned = run_onnx("trained.onnx", u=u)

    bias = stored.get("b", np.zeros(n, np.float32))
    w = run_onnx("model.onnx", u=rotation(k).T.copy()) - bias
    write_layer(cli, "p = MatMul(x, w)  h = Add(p, b)", k, n, {"w": w, "b": bias})
    assert packed.losses == approx(cli.train(BOTH).losses, rel=1e-5)
    assert tuned == approx(run_onnx("trained.onnx", u=u), abs=1e-4)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [("--precision bf16", 0.02), ("--parallel data=2", 1e-5), ("--micro-batches 2", 1e-5), ("--threads 1", 1e-5)],
)
def test_other_ways_to_run_give_the_same_losses(cli, options, tolerance):
    write_layer(cli, *n_bits(k=320, zeros="packed", bias=True))
    plain = cli.train(BOTH).losses
    assert cli.train(f"{BOTH} {options}").losses == approx(plain, rel=tolerance)


def test_a_memory_budget_computes_quantized_products_again(cli):
    nodes, k, n, stored = n_bits(n=64)
    layers = [nodes.replace("h =", f"p{i} =").replace("(x,", f"(t{i},") + f"  t{i + 1} = Tanh(p{i})" for i in range(12)]
    write_layer(cli, f"t0 = Identity(x)  {'  '.join(layers)}  h = Identity(t12)", k, n, stored)
    options = f"{LORA} --lora-target first --micro-batches 1"
    memory = json.loads(cli(f"plan model.onnx --data data.npz {options} --json").stdout)["memory"]
    losses = cli.train(f"{options} --memory-budget {memory['total'] - memory['arena'] // 8} --dump passes").losses
    graphs = "".join(path.read_text() for path in Path("passes").glob("*-recompute.ir"))
    assert any("quantized_matmul" in line and "role=recompute" in line for line in graphs.splitlines())
    assert losses == cli.train(options).losses


@pytest.mark.parametrize(
    "name", ["4 bits", "packed zero points of 2 bits", "a bias", "a short last block", "nf4", "uint8 in a Gemm"]
)
def test_on_a_gpu_each_product_unpacks_for_itself(cli, name):
    write_layer(cli, *LAYERS[name])
    losses = cli.train(BOTH).losses
    found = install(cli, "tests/gradloom-cuda.so").train(f"{BOTH} --device cuda --dump passes")
    assert found.losses == approx(losses, rel=1e-5)
    assert count_kernels("quantized_matmul") == 2
    assert cli.train(f"{BOTH} --device cuda --precision bf16").losses == approx(losses, rel=2e-2)


def test_a_written_step_unpacks_the_weights_itself(cli):
    u = write_layer(cli, *LAYERS["packed zero points"])
    cli(f"plan model.onnx --data data.npz {LORA} --emit step.onnx")
    cli("extract step.onnx --out forward.onnx")
    assert run_onnx("forward.onnx", u=u[:16]) == approx(run_onnx("model.onnx", u=u[:16]), abs=1e-5)


def test_without_lora_only_the_floats_train(cli):
    write_layer(cli, *n_bits(zeros="floats", bias=True))
    assert set(cli.grad("--loss mse")) >= {"first", "b"}
    cli.train("--loss mse --steps 2")
    assert_unchanged("wsz")


def test_16_bit_scales_are_not_widened_in_memory(cli):
    nodes, k, n, stored = n_bits(k=96, zeros="packed", dtype=np.float16)
    nodes = f"v = Cast<to=10>(x)  {nodes.replace('h =', 'p =').replace('(x,', '(v,')}  h = Cast<to=1>(p)"
    u = write_layer(cli, nodes, k, n, stored)
    assert cli.run()["y"] == approx(run_onnx("model.onnx", u=u), abs=5e-3)
    cli.train(f"{LORA} --lora-target w --dump passes")
    assert not any("f32[24,3]" in line for line in compiled_lines() if "constant" in line)
    assert_unchanged(stored)
    assert cli.run(model="trained.onnx")["y"] == approx(run_onnx("trained.onnx", u=u), abs=5e-3)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize(
    "layer", [n_bits(k=512, n=512), dequantized(BLOCKS, nibbles(512, 512, signed=True), scales(16, 512), k=512, n=512)]
)
def test_weights_that_are_large_enough_to_be_mapped(cli, layer, external):
    u = write_layer(cli, *layer, external=external)
    assert cli.run()["y"] == approx(run_onnx("model.onnx", u=u), abs=1e-4)
    plan = json.loads(cli(f"plan model.onnx --data data.npz {LORA} --json").stdout)
    assert plan["memory"]["weights"] <= 1.1 * Path("weights.bin" if external else "model.onnx").stat().st_size
    cli.train(f"{LORA} --lora-target w")
    assert_unchanged(layer[3])


def block_gather(attributes, block=32, **stored):
    names = ", ".join(["w", "ids", *list(stored)[1:]])
    return f"e = com.microsoft.GatherBlockQuantized<block_size={block}{attributes}>({names})", stored


# Each has 40 rows of 96 columns.
TABLES = {
    "int4": block_gather("", w=nibbles(40, 96, signed=True), s=scales(40, 3)),
    "uint4": block_gather("", w=nibbles(40, 96, signed=False), s=scales(40, 3)),
    "uint4 with zero points": block_gather(
        "", w=nibbles(40, 96, signed=False), s=scales(40, 3), z=nibbles(40, 3, signed=False)
    ),
    "blocks of rows": block_gather(
        ", quantize_axis=0", w=nibbles(40, 96, signed=True), s=scales(2, 96), z=nibbles(2, 96, signed=True)
    ),
    "bytes of 4 bits": block_gather("", w=codes(40, 48), s=scales(40, 3)),
    # ONNX Runtime 1.26 misreads them where a row has an odd number.
    "bytes with zero points": block_gather("", 16, w=codes(40, 48), s=scales(40, 6), z=codes(40, 3)),
    "bytes of 8 bits": block_gather(", bits=8", w=codes(40, 96), s=scales(40, 3)),
    "DequantizeLinear": (
        "f = DequantizeLinear(w, s, z)  e = Gather(f, ids)",
        {"w": codes(40, 96), "s": scales(bits=8), "z": codes()},
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_only_the_gathered_rows_of_a_table_are_unpacked(cli, name):
    nodes, stored = TABLES[name]
    graph = f"g (int64[N,3] ids) => (float[N,3,5] y) {{ {nodes}  y = MatMul(e, head) }}"
    write(cli, graph, stored | {"head": rng.normal(size=(96, 5)).astype(np.float32)})
    ids = rng.integers(-40, 40, size=(4, 3))
    cli.data(ids=ids, target=np.zeros((4, 3, 5), np.float32))
    assert cli.run()["y"] == approx(run_onnx("model.onnx", ids=ids), abs=1e-4)
    losses = cli.train("--loss mse --steps 2 --dump passes").losses
    assert not any("f32[40,96]" in line for line in compiled_lines())
    assert_unchanged(stored)
    assert cli.train("--loss mse --steps 2 --parallel data=2").losses == approx(losses, rel=1e-5)


@pytest.mark.parametrize("columns", [(), (24,)])
def test_dynamic_int8_trains_in_floats(cli, columns):
    nodes = """q, step, zero = DynamicQuantizeLinear(x)  i = MatMulInteger(q, w, zero, z)  c = Cast<to=1>(i)
               both = Mul(step, s)  h = Mul(c, both)"""
    stored = {"w": codes(64, 24), "s": scales(*columns, bits=8), "z": codes(*columns)}
    u = write_layer(cli, nodes, 64, 24, stored)
    options = BOTH.replace("--batch-size 16", "--batch-size 32")
    losses = cli.train(f"{options} --dump passes").losses
    assert count_kernels("quantized_matmul") == 2
    assert losses[0] == approx(cli.eval("--loss mse")["loss"], rel=1e-5) and losses[-1] < losses[0]
    assert_unchanged(stored)
    assert cli.run(model="trained.onnx")["y"] == approx(run_onnx("trained.onnx", u=u), abs=1e-4)


def changed(layer, old, new):
    return layer[0].replace(old, new), *layer[1:]


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (n_bits(groups=np.arange(64) % 2), "g_idx"),
        (changed(n_bits(), "bits=4", "bits=3"), "codes of 3 bits are not supported"),
        (changed(n_bits(), "N=24", "N=1099511627776"), "MatMulNBits"),
        (changed(n_bits(), "K=64", "K=-1"), "its K is -1"),
        (changed(n_bits(), "block_size=32", "block_size=16"), "its scales are"),
        (changed(bnb4(1), "quant_type=1", "quant_type=2"), "quant_type 2"),
        (bnb4(1, k=63), "an odd K"),
        (("f = Cast<to=1>(w)  h = MatMul(x, f)", 64, 24, {"w": nibbles(64, 24, signed=True)}), "int4 is not supported"),
    ],
)
def test_refusals(cli, layer, words):
    write_layer(cli, *layer)
    cli.fails(f"train model.onnx --data data.npz {LORA} --lora-target first --out out.onnx", words)
