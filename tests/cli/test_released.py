"""What an earlier release wrote still opens. The files in released/ were written by commit 0437cb9.

Its model has what that commit decided otherwise: a copied weight, a buffer, and BatchNorm and Dropout in inference
form.
"""

import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

RESUME = "train --config run.toml --checkpoint run --resume --out resumed.onnx"


@pytest.fixture(autouse=True)
def released(cli):
    shutil.copytree(Path(__file__).parent / "released", ".", dirs_exist_ok=True)
    Path("run").mkdir()
    shutil.move("step-00000002.safetensors", "run")


def predict(path):
    x = np.loadtxt("table.csv", np.float32, delimiter=",", skiprows=1, usecols=(0, 1, 2))[:4]
    return onnxruntime.InferenceSession(path).run(["y"], {"x": x})[0]


def assert_same_weights(path, expected):
    found, wanted = (
        {t.name: numpy_helper.to_array(t) for t in onnx.load(p).graph.initializer} for p in (path, expected)
    )
    assert set(found) == set(wanted)
    for name in wanted:
        np.testing.assert_allclose(found[name], wanted[name], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("layout", ["", "--parallel data=2"])
def test_a_checkpoint_resumes_with_the_choices_that_it_began_with(cli, layout):
    cli(f"{RESUME} --steps 4 {layout}")
    cli(f"{RESUME} --steps 6 {layout}")
    assert_same_weights("resumed.onnx", "trained.onnx")
    cli("export model.onnx --checkpoint run --out exported.onnx")
    assert_same_weights("exported.onnx", "trained.onnx")


def test_another_mode_is_another_run(cli):
    cli.fails(f"{RESUME} --steps 6 --batch-norm train", "--batch-norm was")


def test_a_new_run_of_the_configuration_asks(cli):
    cli.fails("train --config run.toml --out new.onnx", "spread", status=2)
    cli("train --config run.toml --out new.onnx --freeze spread")


def test_the_metadata_reads_a_table_as_it_did(cli):
    cli("run trained.onnx --data table.csv --out predictions.csv")
    found, wanted = (np.loadtxt(path, str, delimiter=",") for path in ("predictions.csv", "predicted.csv"))
    assert (found[0] == wanted[0]).all() and (found[:, :2] == wanted[:, :2]).all()
    np.testing.assert_allclose(found[1:, 2:].astype(float), wanted[1:, 2:].astype(float), rtol=1e-5)


def test_external_data_opens_and_outlasts_a_new_model_of_its_name(cli):
    expected = cli.eval("--loss cross-entropy", "trained.onnx", "table.csv")
    Path("external/trained.onnx").rename("external/first.onnx")
    stderr = cli("train external/first.onnx --config run.toml --freeze spread --out external/trained.onnx").stderr
    assert "external/trained.onnx.data" in stderr
    assert cli.eval("--loss cross-entropy", "external/first.onnx", "table.csv") == pytest.approx(expected)


def test_an_adapter_merges_to_the_same_model(cli):
    cli("train --config run.toml --adapter adapter.safetensors --steps 0 --keep-merged --out merged.onnx")
    np.testing.assert_allclose(predict("merged.onnx"), predict("adapted.onnx"), rtol=1e-5, atol=1e-6)


def test_the_forward_part_of_an_emitted_step_is_the_model(cli):
    cli("extract step.onnx --out forward.onnx")
    np.testing.assert_allclose(predict("forward.onnx"), predict("model.onnx"), rtol=1e-5, atol=1e-6)


def test_a_checkpoint_of_a_model_with_a_sparse_constant_resumes(cli):
    run = "train sparse/model.onnx --data sparse/data.npz --loss mse --out out.onnx --checkpoint sparse/run --resume"
    assert "resuming after step 2 of 4" in cli(f"{run} --steps 4").stderr
