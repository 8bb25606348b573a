"""Giving options: --config, --help, and what a slip of the finger gets."""

import re
from pathlib import Path

import numpy as np
import pytest

COMMANDS = ["train", "plan", "eval", "run", "grad", "export", "extract", "opt"]
BASE = 'model = "model.onnx"\ndata = "data.npz"\nloss = "mse"\nout = "trained.onnx"\nlog = "log.jsonl"\n'


@pytest.fixture(autouse=True)
def line(cli):
    cli.model(
        "g (float[N] x) => (float[N] y) { a = Mul(x, w)  b = Mul(a, v)  y = Add(b, c) }", w=[1.0], v=[2.0], c=[3.0]
    )
    cli.data(x=[1.0, 2, 3, 4, 5], target=[0.0, 1, 0, 1, 0])


def trained_by(cli, command):
    cli(command)
    return Path("trained.onnx").read_bytes(), len(Path("log.jsonl").read_text().splitlines())


@pytest.mark.parametrize(
    ("text", "added", "same_as"),
    [
        ("version = 1\nlr = 3e-2\nbatch_size = 2\nepochs = 2", "", "--lr 0.03 --batch-size 2 --epochs 2"),
        ("betas = [0.5, 0.75]\nsteps = 1e1", "", "--betas 0.5,0.75 --steps 10"),
        ("no-shuffle = true\ndrop-last = false\nbatch-size = 2", "", "--no-shuffle --batch-size 2"),
        ("no-shuffle = false\nbatch-size = 2", "", "--batch-size 2"),
        ('freeze = [\n  "w", # a comment\n  "[v]",\n]', "", "--freeze w --freeze v"),
        ('freeze = ["w", "v"]\nlr = 1', "--freeze c --lr=0.5", "--freeze c --lr 0.5"),
        ("epochs = 3", "--steps 2", "--steps 2"),
        ("steps = 3", "--epochs 2", "--epochs 2"),
        ("lr = 1\n[train]\nlr = 0.5\n[plan]\nlr = 2", "model.onnx", "--lr 0.5"),
    ],
)
def test_a_file_means_what_the_command_line_does(cli, text, added, same_as):
    Path("run.toml").write_bytes(("\ufeff" + BASE + text).replace("\n", "\r\n").encode())
    plain = "train model.onnx --data data.npz --loss mse --out trained.onnx --log log.jsonl"
    assert trained_by(cli, f"train --config run.toml {added}") == trained_by(cli, f"{plain} {same_as}")


@pytest.mark.parametrize(("value", "words"), [("true", "1 output"), ("3", "3 classes")])
def test_an_option_whose_value_may_be_left_out(cli, value, words):
    cli.model("g (float[N,2] x) => (float[N,4] y) { y = MatMul(x, w) }", w=np.ones((2, 4), np.float32))
    cli.data(x=[[1.0, 2]], target=np.ones((1, int(words[0])), np.float32))
    Path("run.toml").write_text(f"{BASE}new-head = {value}")
    assert f"the new head has {words}" in cli("train model.onnx --config run.toml").stderr


def test_a_section_overrides_what_it_rules_out(cli):
    Path("run.toml").write_text(f"{BASE}epochs = 9\n[train]\nsteps = 2")
    assert "finished after step 2," in cli("train --config run.toml").stderr


def test_a_table_names_arrays(cli):
    np.save("x.npy", np.float32([1]))
    np.save("y.npy", np.float32([3]))
    Path("run.toml").write_text('loss = "mse"\n[data]\nx = "x.npy"\ntarget = "y.npy"')
    assert cli("eval model.onnx --config run.toml").stdout == "loss 4\n"


def test_other_commands_take_their_part_of_a_file_but_not_its_output(cli):
    Path("run.toml").write_text(BASE + "lr = 0.1")
    cli("train --config run.toml")
    done = cli("eval trained.onnx --config run.toml")
    assert done.stdout == cli("eval trained.onnx --data data.npz --loss mse").stdout and "lr" in done.stderr
    cli.fails("run --config run.toml", "--out is required", status=2)


def test_gradients_and_outputs_do_not_replace_a_trained_model(cli):
    Path("run.toml").write_text(BASE.replace("log =", "# log ="))
    cli("train --config run.toml")
    cli.fails("grad --config run.toml", "--out is required", status=2)
    cli.fails("run model.onnx --data data.npz --out trained.onnx", "trained.onnx", ".npz", status=2)


@pytest.mark.parametrize("option", ["--lr 0,001", "--lr ''", "--checkpoint ''", "--epochs 1.5", "--lr 1 --lr 2"])
def test_a_value_is_read_whole_or_refused(cli, option):
    cli.fails(f"train model.onnx --data data.npz --loss mse --out out.onnx {option}", option.split()[0], status=2)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("bach-size = 2", "run.toml, line 6: `train` has no option 'bach-size'; did you mean batch-size?"),
        ("learning_rate = 2", "did you mean lr?"),
        ("[eval]\nlr = 2", "line 7: `eval` has no option 'lr'"),
        ("[optimizer]\nlr = 0.1", "line 6: 'optimizer' takes one value, and is no section"),
        ("version = 2", "only version = 1"),
        ("lr = = 1", "line 6: this is not TOML"),
        ('lr = "fast"', "run.toml, line 6: --lr cannot be 'fast'; expected a number"),
        ("lr = true", "'lr' takes a number"),
        ('resume = "no"', "'resume' takes true or false"),
        ("batch-size = 2\nbatch_size = 3", "given twice"),
    ],
)
def test_a_wrong_file_is_refused(cli, text, words):
    Path("run.toml").write_text(BASE + text)
    cli.fails("train --config run.toml", words, status=2)


def test_the_file_is_not_overwritten(cli):
    Path("run.toml").write_text(BASE)
    cli.fails("train --config run.toml --log run.toml", "it is the input run.toml")


def test_a_missing_file_is_named(cli):
    cli.fails("train --config nowhere.toml", "cannot read nowhere.toml")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("trian model.onnx", "did you mean train?"),
        ("evaluate model.onnx", "did you mean eval?"),
        ("", "the commands are train"),
        ("train model.onnx --otu x.onnx", "no option --otu; did you mean --out?"),
        ("train model.onnx --out x.onnx --batch_size=3", "did you mean --batch-size?"),
        ("train model.onnx --out x.onnx --learning-rate 3", "did you mean --lr?"),
        ("train model.onnx --out x.onnx -lr 3", "did you mean --lr?"),
        ("train model.onnx --out x.onnx --zzz", "`gradloom train --help` lists"),
        ("eval model.onnx --epochs 3", "`eval` has no option --epochs; `train` has"),
    ],
)
def test_a_slip_gets_a_suggestion(cli, command, words):
    cli.fails(command, words, status=2)


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_the_examples_in_help_are_calls_that_parse(cli, command):
    text = cli(f"{command} --help").stdout
    assert text == cli(f"help {command}").stdout
    examples = re.findall(r"^  +gradloom (.*)", text.replace("\\\n", ""), re.MULTILINE)
    assert examples
    Path("model.onnx").unlink()
    for example in examples:
        cli.fails(example, "cannot")  # a missing file, and not a wrong call
