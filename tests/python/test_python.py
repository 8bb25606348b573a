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
OPTIONS = {"loss": "cross-entropy", "lr": 0.1}


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_a_trainer_steps_as_the_whole_loop_does(model, tmp_path):
    trainer = gradloom.Trainer(model, **OPTIONS)
    losses = trainer.fit([(X[:32], LABELS[:32]), {"x": X[32:], "target": LABELS[32:]}], epochs=20)
    seen = []
    trained = gradloom.train(model, DATA, epochs=20, shuffle=False, on_step=lambda p: seen.append(p.loss), **OPTIONS)
    assert seen == losses
    assert trainer.evaluate(DATA).accuracy == gradloom.evaluate(trained, DATA, **OPTIONS).accuracy > 0.95
    assert (model.weights()["w"] == np.eye(2)).all()
    trainer.save(tmp_path / "trained.onnx")
    (expected,) = onnxruntime.InferenceSession(tmp_path / "trained.onnx").run(None, {"x": X})
    np.testing.assert_allclose(trainer.predict(X)["y"], expected, atol=1e-5)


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


def test_files_are_read_for_the_model(model, tmp_path, caplog):
    rows = "".join(f"{a};{b};{'left' if label else 'right'}\n" for (a, b), label in zip(X, LABELS, strict=True))
    (tmp_path / "table.csv").write_text("a;b;side\n" + rows)
    with caplog.at_level(logging.WARNING, "gradloom"):
        data = gradloom.Dataset(tmp_path / "table.csv", model, "cross-entropy", target="side")
        gradloom.evaluate(model, {**DATA, "extra": X}, **OPTIONS)
    assert "'extra' is not used" in caplog.text
    assert data.classes == ["left", "right"]
    assert gradloom.evaluate(model, data, **OPTIONS).accuracy == 1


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


def test_every_option_of_the_stubs_is_known(model):
    gradloom.run(model, {"x": X}, **dict.fromkeys(gradloom.Options.__annotations__))


@pytest.mark.parametrize("order", ["gradloom, onnx, onnxruntime", "onnxruntime, onnx, gradloom"])
def test_it_loads_beside_onnx_in_any_order(order):
    done = subprocess.run([sys.executable, "-c", f"import {order}"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
