"""`plan --emit` and `extract`: the whole step as a standard ONNX model, and its forward part again."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

ROLE = "gradloom.role"
BATCH = 4
STEPS = 6


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def assert_close(found, expected, tolerance=1e-4):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance * np.abs(expected).max())


def metadata(proto):
    return {entry.key: entry.value for entry in proto.metadata_props}


def set_metadata(proto, key, value):
    entries = metadata(proto) | {key: value}
    del proto.metadata_props[:]
    for name, text in entries.items():
        if text is not None:
            proto.metadata_props.add(key=name, value=text)


def initializers(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def names(ports):
    return [port.name for port in ports]


def session_of(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda **arrays: dict(zip(names(session.get_outputs()), session.run(None, arrays), strict=True))


def batch_of(arrays, step=0):
    start = step * BATCH % len(arrays["x"])
    return {name: array[start : start + BATCH] for name, array in arrays.items()}


def emit(cli, options, status=0):
    return cli(f"plan model.onnx --data data.npz --batch-size {BATCH} --emit step.onnx {options}", status)


def take_steps(arrays):
    """As a stranger would, from the file alone. Returns each step's outputs, and the last state."""
    pairs = json.loads(metadata(onnx.load("step.onnx"))["gradloom.state"])
    run, state, results = session_of("step.onnx"), {}, []
    for step in range(STEPS):
        results.append(run(**batch_of(arrays, step), **state))
        state = {name: results[-1][output] for name, output in pairs.items()}
    return results, state


def check_training(cli, arrays, options, tolerance=1e-4):
    options += f" --steps {STEPS} --no-shuffle"
    trained = cli.train(f"--batch-size {BATCH} {options}")
    emit(cli, options)
    results, state = take_steps(arrays)
    loss = metadata(onnx.load("step.onnx"))["gradloom.loss"]
    for result, line in zip(results, trained.log, strict=True):
        assert result["learning_rate"] == pytest.approx(line["lr"])
        assert result.get("skipped", False) == line.get("skipped", False)
        if line["loss"] is not None:
            assert result[loss] == pytest.approx(line["loss"], rel=tolerance)
    for name, weight in trained.weights.items():
        if name in state:
            assert_close(state[name], weight, tolerance)
    return trained, state


def check_extraction(cli, arrays, original="model.onnx"):
    assert "warning" not in cli("extract step.onnx --out forward.onnx").stderr
    forward, model = onnx.load("forward.onnx"), onnx.load(original)
    assert names(forward.graph.input) == names(model.graph.input)
    assert names(forward.graph.output) == names(model.graph.output)
    assert {metadata(node)[ROLE] for node in forward.graph.node} == {"forward"}
    assert set(initializers(forward)) <= set(initializers(model))
    inputs = {name: batch_of(arrays)[name] for name in names(model.graph.input)}
    found = session_of("forward.onnx")(**inputs)
    for name, expected in session_of(original)(**inputs).items():
        assert_close(found[name], expected, 1e-5)
    return forward


def store(state):
    step = onnx.load("step.onnx")
    for tensor in step.graph.initializer:
        if tensor.name in state:
            tensor.CopyFrom(numpy_helper.from_array(state[tensor.name], tensor.name))
    onnx.save(step, "step.onnx")


@pytest.fixture
def mlp(cli):
    body = "h = Gemm(x, w, b) r = Tanh(h) y = MatMul(r, v)"
    cli.model(f"g (float[N,5] x) => (float[N,3] y) {{ {body} }}", w=normal(5, 8), b=normal(8), v=normal(8, 3))
    arrays = {"x": normal(12, 5), "target": np.arange(12) % 3}
    cli.data(**arrays)
    return arrays


@pytest.fixture
def convnet(cli):
    body = """c = Conv <pads = [1, 1, 1, 1]> (x, k) n = BatchNormalization(c, scale, bias, mean, variance) r = Relu(n)
              d = Dropout(r, ratio) e = Conv(d, l) p = GlobalAveragePool(e) features = Flatten(p)
              f = Dropout(features, ratio) z = MatMul(f, v) y = Softmax(z)"""
    weights = {"k": normal(6, 2, 3, 3), "l": normal(5, 6, 1, 1) / 2, "v": normal(5, 3), "ratio": 0.25}
    weights |= {"scale": normal(6), "bias": -normal(6) / 2, "mean": normal(6) / 3, "variance": normal(6) ** 2 + 1}
    cli.model(f"g (float[N,2,5,5] x) => (float[N,3] y, float[N,5] features) {{ {body} }}", **weights)
    arrays = {"x": normal(12, 2, 5, 5), "target": np.arange(12) % 3}
    cli.data(**arrays)
    return arrays


TRAINING_FORM = "--loss cross-entropy --batch-norm train --dropout on --seed 3"


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--optimizer adam --weight-decay 0.1 --schedule cosine",
        "--optimizer sgd --momentum 0.9 --nesterov --schedule linear",
        "--optimizer sgd --clip-norm 0.1",
        "--optimizer rmsprop --centered --momentum 0.5 --schedule step --step-size 2",
        "--optimizer adagrad --warmup 3 --schedule cosine --label-smoothing 0.1 --class-weights 1,2,3",
        "--optimizer lamb --group b,lr=0.5",
        "--optimizer muon",
        "--micro-batches 2 --freeze w",
    ],
)
def test_onnxruntime_steps_as_gradloom_does(cli, mlp, options):
    _, state = check_training(cli, mlp, f"--loss cross-entropy --lr 0.05 {options}")
    assert {"b", "v"} <= set(state)


def test_an_average_starts_from_its_weight(cli, mlp):
    options = f"--loss cross-entropy --lr 0.05 --ema 0.5 --steps {STEPS} --no-shuffle"
    emit(cli, options)
    start = initializers(onnx.load("step.onnx"))
    np.testing.assert_array_equal(start["average/w"], start["w"])
    assert_close(take_steps(mlp)[1]["average/w"], cli.train(f"--batch-size {BATCH} {options}").weights["w"])
    check_extraction(cli, mlp)


def test_the_form_of_the_file(cli, mlp):
    emit(cli, "--loss cross-entropy --freeze b")
    step = onnx.load("step.onnx")
    pairs = json.loads(metadata(step)["gradloom.state"])
    state = names(step.graph.input)[2:]
    assert metadata(step)["gradloom.format"] == "1"
    assert names(step.graph.input)[:2] == ["x", "target"]
    assert pairs == {name: f"{name}_next" for name in state}
    assert names(step.graph.output) == ["loss", *map(pairs.get, state), "learning_rate", "y"]
    assert set(initializers(step)) == {*state, "b"}
    for name, value in initializers(onnx.load("model.onnx")).items():
        np.testing.assert_array_equal(initializers(step)[name], value)
    roles = [(metadata(node)[ROLE], node.op_type) for node in step.graph.node]
    assert {role for role, _ in roles} == {"forward", "loss", "backward", "optimize", "schedule"}
    assert roles.count(("forward", "MatMul")) == 2


def test_batch_norm_and_dropout_train_and_come_out_in_inference_form(cli, convnet):
    _, state = check_training(cli, convnet, f"{TRAINING_FORM} --lr 0.02")
    assert {"mean", "variance"} <= set(state)
    nodes = onnx.load("step.onnx").graph.node
    assert [node.op_type for node in nodes if metadata(node)[ROLE] == "forward"].count("Conv") == 2
    check_extraction(cli, convnet)
    store(state)
    forward = check_extraction(cli, convnet, "trained.onnx")
    assert not {"Where", "BitShift"} & {node.op_type for node in forward.graph.node}
    assert set(initializers(forward)) == {"k", "l", "v", "scale", "bias"}  # the statistics would train


@pytest.fixture
def attention(cli):
    body = """e = Gather(table, x) n = LayerNormalization(e, scale) q = MatMul(n, a) k = MatMul(n, b)
              t = Transpose <perm = [0, 2, 1]> (k) s = MatMul(q, t) p = Softmax(s) d = Dropout(p) o = MatMul(d, n)
              c = Concat <axis = 2> (o, q) i = Slice(c, one, five, one) m = Pad(i, pads) y = MatMul(m, v)"""
    weights = {"table": normal(7, 4), "scale": normal(4), "a": normal(4, 6) / 2, "b": normal(6, 4).T / 2}
    settings = {"one": [1], "five": [5], "pads": [0, 0, 0, 0, 1, 0]}
    cli.model(f"g (int64[N,5] x) => (float[N,5,7] y) {{ {body} }}", v=normal(10, 7) / 3, **weights, **settings)
    tokens = np.random.default_rng(0).integers(7, size=(2, 12, 5))
    arrays = {"x": tokens[0], "target": tokens[1]}
    cli.data(**arrays)
    return arrays


# The two round in slightly different places, so they agree to a few units of the 16-bit type's last digit.
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 2**-8), ("bf16", 2**-5)])
@pytest.mark.parametrize("model", ["mlp", "convnet", "attention"])
def test_each_precision_steps_and_comes_out_in_fp32(cli, request, model, precision, tolerance):
    arrays = request.getfixturevalue(model)
    options = f"{TRAINING_FORM} --optimizer sgd --lr 0.05 --precision {precision} --loss-scale 64"
    check_training(cli, arrays, options, tolerance)
    casts = {node.attribute[0].i for node in onnx.load("step.onnx").graph.node if node.op_type == "Cast"}
    assert (onnx.TensorProto.FLOAT16 in casts) == (precision == "fp16")
    assert (onnx.TensorProto.BFLOAT16 in casts) == (precision == "bf16")
    check_extraction(cli, arrays)


def test_the_loss_scale_falls_as_gradlooms_does(cli, mlp):
    mlp["x"][BATCH] = np.nan
    cli.data(**mlp)
    trained, state = check_training(cli, mlp, "--loss cross-entropy --precision fp16 --clip-norm 1", 2**-8)
    skipped = sum(line["skipped"] for line in trained.log)
    assert 2 <= skipped < STEPS
    assert (state["loss_scale"], state["updates"]) == (2 ** (16 - skipped), STEPS - skipped)


def test_an_overflow_of_fp16_skips_the_step(cli, mlp):
    trained, _ = check_training(cli, mlp, "--loss cross-entropy --precision fp16 --loss-scale 1e9", 2**-8)
    assert all(line["skipped"] for line in trained.log)


@pytest.mark.parametrize("options", ["--lora 2", "--new-head", "--lora 2 --new-head 4"])
def test_an_adapted_model(cli, mlp, options):
    _, state = check_training(cli, mlp, f"--loss cross-entropy --lr 0.05 {options}")
    store(state)
    cli("extract step.onnx --out forward.onnx")
    x = mlp["x"][:BATCH]
    assert_close(session_of("forward.onnx")(x=x)["y"], session_of("trained.onnx")(x=x)["y"])


@pytest.mark.parametrize("model", ["mlp", "convnet"])
def test_keep_loss_gives_what_eval_does(cli, request, model):
    arrays = batch_of(request.getfixturevalue(model))
    emit(cli, TRAINING_FORM)
    cli("extract step.onnx --out forward.onnx --keep-loss")
    assert {metadata(node)[ROLE] for node in onnx.load("forward.onnx").graph.node} == {"forward", "loss"}
    cli.data(**arrays)
    found = session_of("forward.onnx")(**arrays)
    assert set(found) == {"loss", *names(onnx.load("model.onnx").graph.output)}
    assert found["loss"] == pytest.approx(cli.eval("--loss cross-entropy")["loss"], rel=1e-5)


def test_a_loop_and_a_fixed_batch_size(cli):
    body = """t = Transpose <perm = [1, 0, 2]> (x)
              o, h = GRU <hidden_size = 3> (t, w, r) shape = Constant <value_ints = [1, 3]> () y = Reshape(h, shape)"""
    cli.model(f"g (float[1,5,2] x) => (float[1,3] y) {{ {body} }}", w=normal(1, 9, 2), r=normal(1, 9, 3))
    arrays = {"x": normal(8, 5, 2), "target": normal(8, 3)}
    cli.data(**arrays)
    check_training(cli, arrays, "--loss mse --lr 0.05")
    cli("extract step.onnx --out forward.onnx")
    original = session_of("model.onnx")
    expected = np.concatenate([original(x=sample[None])["y"] for sample in arrays["x"][:BATCH]])
    assert_close(session_of("forward.onnx")(x=arrays["x"][:BATCH])["y"], expected)


def test_the_models_names_win(cli):
    body = "h = Mul(x, step) g = Add(h, step_next) d = Dropout(g) s = Mul(d, training) q = Mul(s, s)"
    text = f"g (float[N,2] x) => (float loss) {{ {body} loss = ReduceMean <keepdims = 0> (q) }}"
    cli.model(text, step=normal(2), step_next=[0.5, 2.0], training=[1.5, -1.0])
    arrays = {"x": normal(8, 2)}
    cli.data(**arrays)
    _, state = check_training(cli, arrays, "--loss model --lr 0.1 --dropout on")
    assert {"step", "step_next", "training"} <= set(state)
    check_extraction(cli, arrays)


def test_an_output_that_the_batch_cannot_give_is_left_out(cli, mlp):
    text = "g (float[N,5] x, float[N,3] other) => (float[N,3] y, float[N,3] z) { y = MatMul(x, w) z = Add(y, other) }"
    cli.model(text, w=normal(5, 3))
    assert "leaves out the output 'z': it needs the input 'other'" in emit(cli, "--loss cross-entropy").stderr
    cli("extract step.onnx --out forward.onnx")
    assert names(onnx.load("forward.onnx").graph.output) == ["y"]


def test_a_step_that_is_specialised_fails_on_other_contents(cli):
    body = "i = Constant <value_ints = [0]> () s = Reshape(n, one) p = Slice(x, i, s, one) y = Mul(p, w)"
    cli.model(f"g (float[N,3] x, int64 n) => (float[N,M] y) {{ {body} }}", w=[2.0], one=np.array([1]))
    cli.data(x=normal(BATCH, 3), n=2)
    assert "contents of 'n'" in emit(cli, "--loss model").stderr
    cli("extract step.onnx --out forward.onnx")
    for path in "step.onnx", "forward.onnx":
        run = session_of(path)
        assert_close(run(x=normal(BATCH, 3), n=np.array(2))["y"], 2 * normal(BATCH, 3)[:, :2])
        with pytest.raises(Exception, match="'n' must be as it was"):
            run(x=normal(BATCH, 3), n=np.array(1))


def test_a_16_bit_model_keeps_its_interface(cli):
    cli.model("g (float16[N,5] x) => (float16[N,3] y) { y = MatMul(x, w) }", w=normal(5, 3).astype(np.float16))
    arrays = {"x": normal(8, 5).astype(np.float16), "target": np.arange(8) % 3}
    cli.data(**arrays)
    _, state = check_training(cli, arrays, "--loss cross-entropy --lr 0.05", 2**-10)
    assert state["w"].dtype == np.float32
    cli("extract step.onnx --out forward.onnx")
    found, expected = (session_of(path)(x=arrays["x"][:BATCH])["y"] for path in ("forward.onnx", "model.onnx"))
    assert found.dtype == np.float16
    assert_close(found, expected, 2**-10)


def test_it_says_that_micro_batches_are_left_out(cli, convnet):
    assert "takes the batch whole" in emit(cli, f"{TRAINING_FORM} --micro-batches 2").stderr
    assert "takes the batch whole" not in emit(cli, "--loss cross-entropy --micro-batches 2 --batch-norm frozen").stderr


def test_it_needs_no_data_and_writes_nothing_when_blocked(cli, mlp):
    cli("plan model.onnx --loss cross-entropy --emit step.onnx")
    assert np.isfinite(session_of("step.onnx")(x=normal(32, 5), target=np.zeros(32, np.int64))["loss"])
    cli.fails("plan model.onnx --freeze * --emit step.onnx", "no parameter to train")


@pytest.fixture
def step(cli, mlp):
    emit(cli, "--loss cross-entropy")
    return onnx.load("step.onnx")


def first(step, op_type, role="forward"):
    return next(node for node in step.graph.node if node.op_type == op_type and metadata(node).get(ROLE) == role)


def test_a_node_with_no_role_is_kept_if_it_is_needed(cli, mlp, step):
    needed, other = first(step, "Tanh"), first(step, "MatMul", "backward")
    for node in needed, other:
        set_metadata(node, ROLE, None)
    step.graph.node.append(helper.make_node("Constant", [], ["two"], value_floats=[2.0]))
    step.graph.node.append(helper.make_node("Mul", ["y", "two"], ["twice"]))
    step.graph.output.append(helper.make_tensor_value_info("twice", onnx.TensorProto.FLOAT, [BATCH, 3]))
    onnx.save(step, "step.onnx")
    warning = cli("extract step.onnx --out forward.onnx").stderr
    assert f"warning: nodes with no role are kept, since the outputs need them: '{needed.name}', 'two'" in warning
    assert other.name not in names(onnx.load("forward.onnx").graph.node)
    x = mlp["x"][:BATCH]
    assert_close(session_of("forward.onnx")(x=x)["twice"], 2 * session_of("model.onnx")(x=x)["y"])


@pytest.mark.parametrize("role", ["loss", "backward", "recompute", "optimize", "schedule", "communicate"])
def test_needing_a_dropped_node_names_both(cli, step, role):
    dropped = first(step, "Tanh")
    reader = next(node for node in step.graph.node if dropped.output[0] in node.input)
    set_metadata(dropped, ROLE, role)
    onnx.save(step, "step.onnx")
    cli.fails("extract step.onnx --out forward.onnx", f"'{reader.name}' needs the node '{dropped.name}'", role)


def test_other_files_are_refused(cli, step):
    cli.fails("extract model.onnx --out forward.onnx", "model.onnx", "none of its nodes has a role")
    cli.fails("extract step.onnx --out step.onnx", "it is the input")
    cli("grad model.onnx --data data.npz --loss cross-entropy --out gradient.onnx")
    cli.fails("extract gradient.onnx --out forward.onnx", "none of its outputs has the role forward")
    set_metadata(first(step, "Tanh"), ROLE, "sideways")
    onnx.save(step, "step.onnx")
    cli.fails("extract step.onnx --out forward.onnx", "'sideways'", "expected one of forward")
    set_metadata(step, "gradloom.format", "2")
    onnx.save(step, "step.onnx")
    cli.fails("extract step.onnx --out forward.onnx", "step.onnx", "gradloom.format is '2'")


def test_external_data_follows(cli, mlp, step):
    onnx.save(step, "step.onnx", save_as_external_data=True, location="step.data", size_threshold=0)
    cli("extract step.onnx --out forward.onnx")
    Path("step.data").unlink()
    x = mlp["x"][:BATCH]
    assert_close(session_of("forward.onnx")(x=x)["y"], session_of("model.onnx")(x=x)["y"])


def test_the_extracted_model_trains_again(cli, mlp, step):
    cli("extract step.onnx --out forward.onnx")
    options = f"--loss cross-entropy --batch-size {BATCH} --steps 3"
    assert_close(cli.train(options, "forward.onnx").losses, cli.train(options).losses)


def test_names_that_are_not_utf8_survive(cli, mlp):
    model = cli.model("g (float[N,5] x) => (float[N,3] outQ) { outQ = MatMul(x, weightQ) }", weightQ=normal(5, 3))
    Path("model.onnx").write_bytes(model.SerializeToString().replace(b"tQ", b"t\xff"))
    emit(cli, "--loss cross-entropy")
    cli("extract step.onnx --out forward.onnx")
    forward = onnx.load("forward.onnx").graph
    assert (names(forward.initializer), names(forward.output)) == ([b"weight\xff"], [b"out\xff"])
