"""The Python package, from the build folder."""

import logging
import os
import signal
import subprocess
import sys
import threading

import gradloom
import gradloom.backend
import numpy as np
import onnx
import onnxruntime
import pytest
from gradloom import _options
from PIL import Image


@pytest.fixture
def model():
    text = '<ir_version: 10, opset_import: ["": 21]> g (float[N,2] x) => (float[N,2] y) { y = Gemm(x, w, b) }'
    proto = onnx.parser.parse_model(text)
    for name, value in {"w": np.eye(2, dtype="f"), "b": np.zeros(2, "f")}.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return gradloom.Model(proto.SerializeToString())


X = np.random.default_rng(0).normal(size=(64, 2)).astype("f")
LABELS = (X[:, 0] > X[:, 1]).astype("i8")
DATA = {"x": X, "target": LABELS}
LOSS = {"loss": "cross-entropy"}
OPTIONS = {**LOSS, "lr": 0.1}


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_questions_come_as_data_and_options_answer_them():
    body = "h = MatMul(x, w) y = Div(h, spread)"
    proto = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g (float[N,2] x) => (float[N,2] y) {{ {body} }}'
    )
    proto.graph.initializer.extend(map(onnx.numpy_helper.from_array, [X[:2], X[2]], ["w", "spread"]))
    model = gradloom.Model(proto.SerializeToString())
    with pytest.raises(gradloom.OpenQuestions) as raised:
        gradloom.Trainer(model, **LOSS).step(DATA)
    (question,) = raised.value.questions
    assert (question.tensors, question.options) == (["spread"], ["--unfreeze spread", "--freeze spread"])
    assert question.text in str(raised.value)
    assert set(gradloom.gradients(model, DATA, unfreeze=["spread"], **LOSS)) >= {"w", "spread"}
    assert "spread" not in gradloom.gradients(model, DATA, freeze=["spread"], **LOSS)


def test_a_trainer_steps_as_the_whole_loop_does(model, tmp_path):
    trainer = gradloom.Trainer(model, **OPTIONS)
    losses = trainer.fit([(X[:32], LABELS[:32]), {"x": X[32:], "target": LABELS[32:]}], epochs=20)
    seen = []
    trained = gradloom.train(model, DATA, epochs=20, shuffle=False, on_step=lambda p: seen.append(p.loss), **OPTIONS)
    assert seen == losses
    assert trainer.evaluate(DATA).accuracy == gradloom.evaluate(trained, DATA, **LOSS).accuracy > 0.95
    assert (model.weights()["w"] == np.eye(2)).all()
    trainer.save(tmp_path / "trained.onnx")
    (expected,) = onnxruntime.InferenceSession(tmp_path / "trained.onnx").run(None, {"x": X})
    np.testing.assert_allclose(trainer.predict(X)["y"], expected, atol=1e-5)


def test_an_adapter_is_saved_for_peft_and_read_back(tmp_path):
    text = 'g (float[N,2] x) => (float[N,2] y) <float[2,2] "fc.weight" = {1, 0, 0, 1}> { y = Gemm(x, "fc.weight") }'
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}').SerializeToString()
    trained = gradloom.train(model, DATA, lora=1, lora_alpha=3, steps=3, **OPTIONS)
    trained.save_adapter(tmp_path / "adapter")
    merged = gradloom.Trainer(model, adapter=tmp_path / "adapter", **OPTIONS).model()
    assert (merged.weights()["fc.weight"] == trained.weights()["fc.weight"]).all()


@pytest.mark.parametrize("form", [np.asfortranarray, lambda x: x.astype(">f8"), np.ndarray.tolist, OnlyDlpack])
def test_any_form_of_array_gives_the_same_step(model, form):
    expected = gradloom.Trainer(model, **OPTIONS).step(DATA).loss
    assert gradloom.Trainer(model, **OPTIONS).step([form(X), LABELS]).loss == expected


@pytest.mark.parametrize("wrap", [lambda x: x, OnlyDlpack])
def test_an_executor_works_in_the_callers_arrays(model, wrap):
    x, gradient = np.ones((1, 2), "f"), np.full(2, 10, "f")
    executor = gradloom.Executor(model, {"x": wrap(x)}, requests={"b": "add"}, gradients={"b": wrap(gradient)})
    seen = {}
    executor.set_monitor(["y"], seen.__setitem__)
    x[0, 1] = 5
    executor.arguments["b"][:] = 1
    assert executor.forward(training=True)["y"].tolist() == seen["y"].tolist() == [[2, 6]]
    executor.backward({"y": np.array([[1, 2]], "f")})
    assert gradient.tolist() == [11, 12]
    assert executor.rebind({"x": np.zeros((3, 2), "f")}).forward()["y"].tolist() == [[1, 1]] * 3


def test_a_trainers_batch_overrides_an_inputs_initializer(model):
    proto = onnx.load_from_string(model.to_bytes())
    proto.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [2, 2]))
    trainer = gradloom.Trainer(gradloom.Model(proto.SerializeToString()), loss="dot", optimizer="sgd", lr=1.0)
    batch = {"x": np.eye(2, dtype="f"), "w": np.full((2, 2), 3, "f"), "target": np.ones((2, 2), "f")}
    assert trainer.fit([batch]) == [12]
    assert {name: value.tolist() for name, value in trainer.weights().items()} == {"w": [[1, 0], [0, 1]], "b": [-2, -2]}


def test_an_executor_notes_an_idle_mode_only_if_it_was_set(
    model: gradloom.Model, caplog: pytest.LogCaptureFixture
) -> None:
    with caplog.at_level(logging.INFO, "gradloom"):
        gradloom.Executor(model, {"x": X})
        assert "no effect" not in caplog.text
        gradloom.Executor(model, {"x": X}, dropout="on")
    assert "--dropout on has no effect" in caplog.text
    assert "--batch-norm" not in caplog.text


def test_files_are_read_for_the_model(model, tmp_path, caplog):
    rows = "".join(f"{a};{b};{'left' if label else 'right'}\n" for (a, b), label in zip(X, LABELS, strict=True))
    (tmp_path / "table.csv").write_text("a;b;side\n" + rows)
    with caplog.at_level(logging.WARNING, "gradloom"):
        data = gradloom.Dataset(tmp_path / "table.csv", model, "cross-entropy", target="side")
        gradloom.evaluate(model, {**DATA, "extra": X}, **LOSS)
    assert "'extra' is not used" in caplog.text
    assert data.classes == ["left", "right"]
    assert gradloom.evaluate(model, data, **LOSS).accuracy == 1


def test_a_mistake_is_named_and_the_trainer_goes_on(model):
    trainer = gradloom.Trainer(model, **OPTIONS)
    for error, words, call in [
        (TypeError, "no option learning_rate", lambda: gradloom.Trainer(model, learning_rate=1)),
        (TypeError, "lr cannot be 'fast'", lambda: gradloom.Trainer(model, lr="fast")),
        (gradloom.UsageError, "no loss", lambda: gradloom.Trainer(model)),
        (gradloom.Error, "missing.onnx", lambda: gradloom.Model("missing.onnx")),
        (gradloom.Error, r"\[64,1\]", lambda: trainer.step((X[:, :1], LABELS))),
        (gradloom.UsageError, "'x' is no array", lambda: trainer.step((X.astype(complex), LABELS))),
        (gradloom.UsageError, "only once", lambda: trainer.fit(iter([DATA]), epochs=2)),
        (gradloom.UsageError, "contiguous", lambda: gradloom.Executor(model, {"x": X[::2]})),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert trainer.step(DATA).step == 1


def test_ctrl_c_ends_a_run_with_a_checkpoint_while_other_threads_go_on(model, tmp_path):
    def interrupt():  # it runs only if the interpreter is free
        while not list(tmp_path.glob("*.safetensors")):
            pass
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        gradloom.train(model, DATA, steps=10**9, checkpoint=tmp_path, checkpoint_every=100, **OPTIONS)
    trainer = gradloom.Trainer(model, **OPTIONS)
    trainer.load_checkpoint(max(tmp_path.glob("*.safetensors")))
    assert trainer.steps >= 100


def test_it_is_an_onnx_backend(model):
    assert (gradloom.backend.prepare(onnx.load_from_string(model.to_bytes())).run(X).y == X).all()
    assert gradloom.backend.run_node(onnx.helper.make_node("Neg", ["a"], ["b"]), [X])[0].tolist() == (-X).tolist()


CALLS = {
    _options.RunOptions: lambda model, **options: gradloom.predict(model, {"x": X}, **options),
    _options.EvaluateOptions: lambda model, **options: gradloom.evaluate(model, DATA, **options),
    _options.GradientOptions: lambda model, **options: gradloom.gradients(model, DATA, **options),
    _options.ExecutorOptions: lambda model, **options: gradloom.Executor(model, {"x": X}, **options),
    _options.TrainerOptions: gradloom.Trainer,
    _options.Options: lambda model, **options: gradloom.train(model, DATA, **options),
}


@pytest.mark.parametrize("taken", CALLS)
def test_a_call_reads_the_options_of_its_stub_and_refuses_the_others(model, taken):
    loss = LOSS if "loss" in taken.__annotations__ else {}
    CALLS[taken](model, **{**dict.fromkeys(gradloom.Options.__annotations__), **loss})
    for name in gradloom.Options.__annotations__:
        with pytest.raises((TypeError, gradloom.UsageError)) as caught:
            CALLS[taken](model, **{**loss, name: object()})
        assert (f"{name} does not apply" in str(caught.value)) == (name not in taken.__annotations__)


def test_an_option_that_would_have_no_effect_is_refused(model, tmp_path):
    np.savez(tmp_path / "data.npz", **DATA)
    proto = onnx.load_from_string(model.to_bytes())
    for words, call in [
        ("ignore_index needs", lambda: gradloom.evaluate(model, DATA, losses=[LOSS], ignore_index=0)),
        ("epochs cannot", lambda: gradloom.train(model, DATA, steps=1, epochs=2, **LOSS)),
        ("in_flight needs", lambda: gradloom.train(model, DATA, in_flight=1, **LOSS)),
        ("checkpoint_keep needs", lambda: gradloom.train(model, DATA, checkpoint_keep=1, **LOSS)),
        ("with wrt", lambda: gradloom.gradients(model, DATA, ["x"], freeze="w", **LOSS)),
        ("only to a folder", lambda: gradloom.Dataset(tmp_path / "data.npz", model, flip=True)),
        ("only to a table", lambda: gradloom.Dataset(tmp_path / "data.npz", model, target="x")),
        ("fp8", lambda: gradloom.backend.prepare(proto, precision="fp8").run(X)),
        ("fp8", lambda: gradloom.backend.run_node(onnx.helper.make_node("Neg", ["a"], ["b"]), [X], precision="fp8")),
    ]:
        with pytest.raises(gradloom.UsageError, match=words):
            call()


def test_a_plan_is_the_commands(model):
    plan = gradloom.plan(model, DATA, batch_size=8, memory_budget="1GiB", **LOSS)
    assert (plan["batch_size"], plan["memory"]["budget"], plan["questions"]) == (8, 2**30, [])


def test_keywords_take_pythons_own_forms(model):
    def loss_after(**options):
        trainer = gradloom.Trainer(model, **options)
        return trainer.fit([DATA], epochs=3)[-1]

    weighted = {**LOSS, "class_weights": np.float32([1, 3])}
    expected = loss_after(**weighted, lr=0.125, betas=(0.5, 0.75))
    assert expected != loss_after(**LOSS, lr=0.125, betas=(0.5, 0.75))
    assert expected == loss_after(
        losses=[weighted], groups=[{"pattern": "*", "lr": np.float32(0.125)}], betas=[0.5, 0.75]
    )


def test_true_stands_for_an_option_without_its_value(model):
    trained = gradloom.train(model, {"x": X, "target": 2 * LABELS}, new_head=True, **LOSS)
    assert trained.outputs[0].shape[-1] == 3


def test_one_of_several_tasks_does_not_train_alone(model, monkeypatch):
    monkeypatch.setenv("PMI_RANK", "0")
    monkeypatch.setenv("PMI_SIZE", "2")
    for call in (lambda: gradloom.train(model, DATA, **LOSS), lambda: gradloom.Trainer(model, **LOSS)):
        with pytest.raises(gradloom.UsageError, match="would train alone"):
            call()


def test_images_are_read_with_their_masks(tmp_path):
    text = "g (float[N,1,1,4] x) => (float[N,1,1,4] y) <float half = {0.5}> { y = Sub(x, half) }"
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    model = gradloom.Model(proto.SerializeToString())
    for name, row in {"x": [0, 0, 255, 255], "target": [0, 1, 1, 1]}.items():
        (tmp_path / name).mkdir()
        Image.fromarray(np.uint8([row])).save(tmp_path / name / "a.png")
    data = gradloom.Dataset({name: tmp_path / name for name in ("x", "target")}, model, "dice")
    assert gradloom.evaluate(model, data, loss="dice").mean_iou == pytest.approx((1 / 2 + 2 / 3) / 2)


@pytest.mark.parametrize("order", ["gradloom, onnx, onnxruntime", "onnxruntime, onnx, gradloom"])
def test_it_loads_beside_onnx_in_any_order(order):
    done = subprocess.run([sys.executable, "-c", f"import {order}"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_validation_data_must_be_read_like_the_training_data(model, tmp_path):
    (tmp_path / "a.csv").write_text("a,b,side\n1,0,left\n0,1,right\n")
    (tmp_path / "swapped.csv").write_text("b,a,side\n0,1,left\n1,0,right\n")
    (tmp_path / "short.csv").write_text("a,b,side\n0,1,right\n")
    data = gradloom.Dataset(tmp_path / "a.csv", model, **LOSS, target="side")
    trained = gradloom.train(model, data, **LOSS, lr=0, steps=1)
    for name, cause in [("swapped.csv", "features are 'b', 'a'"), ("short.csv", "classes are 'right'")]:
        other = gradloom.Dataset(tmp_path / name, model, **LOSS, target="side")
        with pytest.raises(gradloom.Error, match=cause):
            gradloom.train(model, data, other, **LOSS, steps=1)
        with pytest.raises(gradloom.UsageError, match=cause):
            gradloom.evaluate(trained, other, **LOSS)
        alike = gradloom.Dataset(tmp_path / name, model, **LOSS, like=data)
        assert gradloom.evaluate(trained, alike, **LOSS).accuracy == 1


def test_only_training_augments(tmp_path):
    text = '<ir_version: 10, opset_import: ["": 21]> g (float[N,1,1,2] x) => (float[N,2] y) { y = Flatten(x) }'
    model = onnx.parser.parse_model(text).SerializeToString()
    for name, pixels in {"left": [[255, 0]], "right": [[0, 255]]}.items():
        (tmp_path / name).mkdir()
        for index in range(8):
            Image.fromarray(np.uint8(pixels)).save(tmp_path / name / f"{index}.png")
    data = gradloom.Dataset(tmp_path, model, **LOSS, random_flip=True)
    assert gradloom.evaluate(model, data, **LOSS).accuracy == 1
    assert gradloom.predict(model, data, batch_size=4)["y"].argmax(1).tolist() == [0] * 8 + [1] * 8
    with pytest.raises(TypeError, match=r"gradloom\.Dataset"):
        gradloom.evaluate(model, tmp_path, **LOSS)
