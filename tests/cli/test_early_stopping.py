"""Validation decides when a run ends, and which weights it writes."""

import onnx
import pytest

# Each step adds 0.25 to w, from 0, and the validation loss is (w - 1)^2: it is lowest after step 4.
OPTIONS = "--loss dot,weight=-1 --loss-model distance.onnx --optimizer sgd --lr 0.25 --val val.npz"


@pytest.fixture(autouse=True)
def a_run_that_overshoots(cli):
    cli.model("g (float[N] x) => (float[N] y) { y = Mul(x, w) }", w=[0.0])
    cli.model(
        "g (float[N] y, float[N] on) => (float[N] z) { d = Sub(y, on)  e = Mul(d, d)  z = Mul(e, on) }",
        path="distance.onnx",
    )
    cli.data(x=[1.0], target=[1.0], on=[0.0])
    cli.data(path="val.npz", x=[1.0], target=[0.0], on=[1.0])


def validated(trained):
    return [line["step"] for line in trained.log if "val_loss" in line]


def test_patience_counts_validations(cli):
    trained = cli.train(f"{OPTIONS} --steps 100 --patience 3")
    assert (trained.weights["w"], validated(trained)) == (1.75, [1, 2, 3, 4, 5, 6, 7])
    assert "stopped early after step 7" in trained.stderr and "lowest validation loss 0 at step 4" in trained.stderr
    trained = cli.train(f"{OPTIONS} --steps 100 --patience 2 --validate-every 3 --keep-best")
    assert (trained.weights["w"], validated(trained)) == (0.75, [3, 6, 9])


@pytest.mark.parametrize(("steps", "best"), [(2, 0.5), (4, 1), (5, 0.75), (7, 0.75)])
def test_the_last_step_competes_for_best(cli, steps, best):
    assert cli.train(f"{OPTIONS} --steps {steps} --validate-every 3 --keep-best --checkpoint run").weights["w"] == best
    cli("export model.onnx --checkpoint run --out exported.onnx")
    assert onnx.load("exported.onnx") == onnx.load("trained.onnx")


@pytest.mark.parametrize("pause", [2, 3, 4, 7, 9])
def test_a_pause_changes_neither_the_end_nor_the_best(cli, pause):
    options = f"{OPTIONS} --patience 2 --validate-every 3 --keep-best --checkpoint run --resume"
    cli.train(f"{options} --steps {pause}")
    trained = cli.train(f"{options} --steps 100")
    assert (trained.weights["w"], len(trained.losses)) == (0.75, 9)


def test_more_patience_takes_a_stopped_run_further(cli):
    options = f"{OPTIONS} --steps 100 --checkpoint run --resume"
    assert len(cli.train(f"{options} --patience 1").losses) == 5
    assert len(cli.train(f"{options} --patience 4").losses) == 8


@pytest.mark.parametrize("option", ["--patience 3", "--keep-best", "--validate-every 2"])
def test_they_need_validation_data(cli, option):
    command = f"train model.onnx --data data.npz --loss dot --out trained.onnx {option}"
    cli.fails(command, f"{option.split()[0]} needs validation data", status=2)
