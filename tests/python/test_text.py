"""Text through the Python package and the C interface."""

import ctypes
import os
import sys
from pathlib import Path

import gradloom
import pytest

sys.path.append(str(Path(__file__).parents[1] / "cli"))
from text_models import read_rows, rows_of, write_model, write_rows, write_tokenizer


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tokenizer()
    write_model(cache=True)
    write_rows(rows_of(["prompt", "completion"]))


def test_text_implies_its_loss_and_may_have_a_length():
    data = gradloom.Dataset("data.jsonl", "model.onnx", sequence_length=40)
    assert data.names == ["attention_mask", "input_ids", "target"]
    before = gradloom.evaluate("model.onnx", data).loss
    assert gradloom.Trainer("model.onnx", loss="cross-entropy").evaluate(data).loss == before
    assert gradloom.evaluate(gradloom.train("model.onnx", data, lr=0.01, steps=9), data).loss < before - 0.5
    gradloom.tokenize(".", "data.jsonl", "ids.jsonl", sequence_length=40)
    assert max(len(line["input_ids"]) for line in read_rows("ids.jsonl")) == 40


def test_generated_text_streams_alike_in_python_and_c():
    pieces = []
    made = gradloom.generate("model.onnx", "the old", pieces.append)
    assert len(made.ids) > 9
    assert "".join(pieces) == made.text
    assert gradloom.generate("model.onnx", "the old", max_tokens=4).ids == made.ids[:4]

    library = ctypes.CDLL(f"{os.environ['GRADLOOM_BUILD']}/lib/libgradloom.so")
    model, result, streamed = ctypes.c_void_p(), ctypes.c_void_p(), []
    on_text = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)(lambda _, text: streamed.append(text.decode()))
    assert not library.gradloom_model_load(b"model.onnx", ctypes.byref(model))
    assert not library.gradloom_generate(model, b"the old", None, on_text, ctypes.byref(result))
    assert streamed == [piece.partition("\0")[0] for piece in pieces]
    library.gradloom_arrays_free(result)
    library.gradloom_model_free(model)

    assert not library.gradloom_tokenize(b".", b"data.jsonl", b"c.jsonl", None, None)
    gradloom.tokenize(".", "data.jsonl", "ids.jsonl")
    assert read_rows("c.jsonl") == read_rows("ids.jsonl")
