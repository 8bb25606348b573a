"""A training run as its user sees it: the order of samples, the log, the progress lines and the dumps."""

import contextlib
import os
import pty
import re
import subprocess
import termios
from pathlib import Path

import numpy as np
import pytest

SAMPLES = 10
TRAIN = "train model.onnx --data data.npz --loss dot --lr 0 --out trained.onnx"


@pytest.fixture(autouse=True)
def samples_that_name_themselves(cli):
    """Sample i adds 2^i to the loss, so a batch's loss tells which samples it held."""
    cli.model("g (float[N] x) => (float[N] y) { y = Mul(x, w) }", w=[1.0])
    cli.data(x=np.float32(2 ** np.arange(SAMPLES)), target=np.ones(SAMPLES, np.float32))


def batches(cli, options):
    losses = cli.train(f"--loss dot --lr 0 --batch-size 4 {options}").losses
    return [[i for i in range(SAMPLES) if int(loss) >> i & 1] for loss in losses]


def test_steps_go_round_the_data(cli):
    assert batches(cli, "--no-shuffle --steps 4") == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9], [0, 1, 2, 3]]


def test_drop_last_leaves_out_the_short_batch(cli):
    assert batches(cli, "--no-shuffle --drop-last --epochs 2") == [[0, 1, 2, 3], [4, 5, 6, 7]] * 2


def test_each_epoch_is_a_new_permutation_that_the_seed_decides(cli):
    found = batches(cli, "--epochs 2")
    for epoch in found[:3], found[3:]:
        assert sorted(np.concatenate(epoch)) == list(range(SAMPLES))
    assert found[:3] != found[3:]
    assert found == batches(cli, "--epochs 2") != batches(cli, "--epochs 2 --seed 1")


def test_shuffling_keeps_each_sample_with_its_target(cli):
    cli.data(x=np.arange(SAMPLES), target=np.arange(SAMPLES))
    assert cli.train("--loss mse --lr 0 --batch-size 4").losses == [0, 0, 0]


def test_zero_steps_change_nothing(cli):
    trained = cli.train("--loss dot --steps 0")
    assert (trained.weights, trained.log) == ({"w": 1}, [])


def test_the_log_has_a_line_for_each_step_and_each_validation(cli):
    cli.data(path="val.npz", x=[3.0, 4], target=[1.0, 1])
    log = cli.train("--loss dot --lr 0 --batch-size 8 --steps 3 --no-shuffle --val val.npz").log
    assert all(line.pop("seconds") > 0 for line in log if "loss" in line)
    assert log == [
        {"step": 1, "loss": 255, "lr": 0},
        {"step": 2, "loss": 768, "lr": 0},
        {"step": 2, "val_loss": 7},
        {"step": 3, "loss": 255, "lr": 0},
        {"step": 3, "val_loss": 7},
    ]


@pytest.mark.parametrize("options", ["--threads 1", "--threads 3", "--threads 2 --micro-batches 3"])
def test_a_second_run_gives_the_same_bits(cli, options):
    rng = np.random.default_rng(0)
    cli.model(
        """g (float[N,8,16,16] x) => (float[N,10] y) {
          a = Conv<pads = [1, 1, 1, 1]>(x, kernel)  b = Relu(a)  c = Dropout(b)  d = Flatten(c)  y = MatMul(d, w) }""",
        kernel=0.1 * rng.standard_normal((16, 8, 3, 3), np.float32),
        w=0.01 * rng.standard_normal((4096, 10), np.float32),
    )
    cli.data(x=rng.standard_normal((50, 8, 16, 16), np.float32), target=rng.integers(10, size=50))

    def run():
        losses = cli.train(f"--loss cross-entropy --epochs 2 --dropout on --clip-norm 1 {options}").losses
        return losses, Path("trained.onnx").read_bytes()

    assert run() == run()


def test_progress_off_a_terminal_is_plain_lines_on_standard_error(cli):
    done = cli(f"{TRAIN} --batch-size 5 --epochs 2 --no-shuffle")
    assert done.stdout == ""
    assert re.fullmatch(
        r"note: training 1 number in 'w'\n"
        r"epoch 1/2  step 1/4  loss 31  [\d.]+ samples/s  0:\d\d left\n"
        r"epoch 2/2  step 4/4  loss 671.7  [\d.]+ samples/s  0:\d\d in all\n"
        r"finished after step 4, in 0:\d\d at [\d.]+ samples/s\n"
        r"  training loss 31 at step 1, 992 at the end\n"
        r"wrote: trained.onnx\n",
        done.stderr,
    )


@pytest.mark.parametrize("columns", [30, 120])
def test_progress_on_a_terminal_is_one_line_that_fits(cli, columns):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, columns))
    subprocess.run([cli.program, *TRAIN.split(), "--steps", "4"], stderr=terminal, check=True, timeout=120)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # how Linux ends the output of a closed terminal
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    _, progress, *_, wrote = shown.decode().removesuffix("\r\n").split("\r\n")
    draws = re.findall(r"\r(.*?)\x1b\[K", progress)
    assert "step 1/4" in draws[0] and "step 4/4" in draws[-1]
    assert max(map(len, draws)) < columns
    assert draws[-1].startswith(f"[{'#' * 30}]") == (columns == 120)
    assert wrote == "wrote: trained.onnx"


def test_results_go_to_standard_output(cli):
    done = cli("eval model.onnx --data data.npz --loss dot")
    assert (done.stdout, done.stderr) == ("loss 1023\n", "")


def test_dumps_read_back_and_opt_repeats_a_pass(cli):
    def unnumbered(text):  # reading a graph numbers its inputs first
        return re.sub(r"%\d+", "%", text)

    cli(f"{TRAIN} --dump dump")
    dumps = sorted(Path("dump").iterdir())
    assert dumps[0].name == "000-import.ir"
    for dump in dumps:
        assert unnumbered(cli(f"opt {dump}").stdout) == unnumbered(dump.read_text())
    fused = next(i for i, dump in enumerate(dumps) if dump.name.endswith("-fuse.ir"))
    assert cli(f"opt {dumps[fused - 1]} --passes fuse").stdout == dumps[fused].read_text()
