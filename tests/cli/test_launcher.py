"""Ranks as processes under mpirun, and what happens when one of them fails."""

import os
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest
import small_models
from test_parallel import EVERYTHING, SGD, assert_same

pytestmark = pytest.mark.usefixtures("mpi")

TRAIN = "train model.onnx --data data.npz --out trained.onnx --log log.jsonl"
LONG = "--loss cross-entropy --batch-size 8 --threads 1 --parallel data=2,pipeline=2 --micro-batches 2"


@pytest.mark.parametrize(
    ("ranks", "options"),
    [
        (2, ""),
        (3, "--parallel data=3 --zero 2 --micro-batches 3"),
        (8, f"{EVERYTHING} --micro-batches 2 --val data.npz --trace trace.json"),
    ],
)
def test_processes_train_as_one_rank_does(cli, ranks, options):
    small_models.transformer(cli)
    expected = cli.train(SGD)
    cli.launcher = ["mpirun", "-n", str(ranks)]
    found = cli.train(f"{SGD} {options}")
    assert_same(found, expected)
    assert found.stderr.count("wrote") == 1


@pytest.mark.parametrize("layout", ["data=1", "data=2,tensor=2"])
def test_the_layout_must_fit_the_ranks(cli, layout):
    small_models.convnet(cli)
    cli.launcher = ["mpirun", "-n", "2"]
    cli.fails(f"{TRAIN} {SGD} --parallel {layout}", "the launcher started 2", status=2)


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ("--data data.npz --lr 0.5", ["rank 1", "--lr is 0.001 on rank 0, and 0.5 here"]),
        ("--data data.npz --zero 1", ["rank 1", "--zero"]),
        ("--data data.npz --memory-budget 1GiB", ["rank 1", "the fit to the memory budget"]),
        ("--data other.npz", ["rank 1", "the training data's 'x'"]),
        ("--data missing.npz", ["error on rank 1", "missing.npz"]),
    ],
)
def test_a_rank_with_other_options_or_data_is_named(cli, second, words):
    small_models.convnet(cli, samples=13)
    Path("data.npz").rename("other.npz")
    small_models.convnet(cli)
    each = [cli.program, "train", "model.onnx", "--loss", "cross-entropy", "--out", "out.onnx"]
    command = ["mpirun", "-n", "1", *each, "--data", "data.npz", ":", "-n", "1", *each, *second.split()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode != 0
    assert all(word in done.stderr for word in words), done.stderr
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize(
    ("variables", "word"),
    [
        ("SLURM_NTASKS=2 SLURM_PROCID=1", "Slurm"),
        ("SLURM_NTASKS=2 SLURM_PROCID=0 SLURM_STEP_ID=0", "Slurm"),
        ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2", "Slurm"),
        ("PMI_ID=0 PMI_PORT=-", "PMI_ID"),
        ("PMIX_RANK=1", "PMIx"),
        ("OMPI_COMM_WORLD_SIZE=2", "Open MPI"),
        ("MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=2", "MVAPICH"),
        ("RANK=0 WORLD_SIZE=2 PMI_RANK=0 PMI_SIZE=1", "WORLD_SIZE"),
        ("ALPS_APP_PE=0", "ALPS"),
        ("PALS_RANKID=3", "PALS"),
        ("FLUX_TASK_RANK=0 FLUX_JOB_SIZE=2", "Flux"),
        ("JSM_NAMESPACE_RANK=0 JSM_NAMESPACE_SIZE=2", "jsrun"),
    ],
)
def test_one_of_several_tasks_does_not_train_alone(cli, variables, word):
    small_models.convnet(cli)
    cli.launcher = ["env", *variables.split()]
    cli.fails(f"{TRAIN} {SGD}", word, "would train alone", status=2)


@pytest.mark.parametrize(
    "variables",
    [
        "SLURM_NTASKS=1 SLURM_PROCID=0 SLURM_STEP_ID=0 PMIX_RANK=0",
        "SLURM_NTASKS=4 SLURM_PROCID=0",
        "SLURM_NTASKS=4 SLURM_PROCID=0 SLURM_STEP_ID=4294967290",
        "SLURM_NTASKS=4 SLURM_PROCID=0 SLURM_STEP_ID=1 SLURM_STEP_NUM_TASKS=1",
        "RANK=0 LOCAL_RANK=0 WORLD_SIZE=1",
        "PMI_RANK=1 PMI_SIZE=2 GRADLOOM_INDEPENDENT_TASKS=1",
    ],
)
def test_a_task_that_is_on_its_own_trains(cli, variables):
    small_models.convnet(cli)
    expected = cli.train(SGD)
    cli.launcher = ["env", *variables.split()]
    assert cli.train(SGD).losses == expected.losses


def test_a_stage_that_is_stuck_in_a_kernel_is_named(cli):
    cli.model(
        """g (float[N,4] x) => (float[N,4] y) <bool go = {1}, float zero = {0}> {
            h = MatMul(x, v)
            [second] k = MatMul(h, w)
            y = Loop("", go, k) <body = endless (int64 i, bool c, before) => (again, after) {
                after = Neg(before)  size = ReduceL1<keepdims = 0>(after)  again = GreaterOrEqual(size, zero) }> }""",
        **small_models.drawn(0, v=(4, 4), w=(4, 4)),
    )
    cli.data(**small_models.drawn(1, x=(4, 4)), target=[0, 1, 2, 3])
    cli.launcher = ["mpirun", "-n", "2"]
    done = cli(f"{TRAIN} --loss cross-entropy --parallel pipeline=2 --stage-start second --timeout 10", status=1)
    assert "rank 1 has died or stalled" in done.stderr


class Job:
    """Ranks in the background, each of which leaves its process id in a file."""

    def __init__(self, cli, options):
        script = 'echo $$ > "rank-$PMI_RANK"; exec "$@"'
        command = [*cli.launcher, "sh", "-c", script, "sh", cli.program, *shlex.split(f"{TRAIN} {options}")]
        self.launcher = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def signal(self, rank, number):
        """Once the job has taken some steps. Gives what it printed."""
        try:
            deadline = time.monotonic() + 60
            while not Path("log.jsonl").exists() or Path("log.jsonl").read_text().count("\n") < 5:
                assert self.launcher.poll() is None and time.monotonic() < deadline
                time.sleep(0.01)
            os.kill(int(Path(f"rank-{rank}").read_text()), number)
            self.launcher.wait(timeout=60)
        finally:
            self.launcher.terminate()
            output = self.launcher.communicate(timeout=60)[0]
            print(output)
        assert self.launcher.returncode != 0
        return output


@pytest.mark.parametrize(
    ("number", "words"),
    [
        (signal.SIGKILL, "rank 2 (process"),
        (signal.SIGSTOP, "rank 2 has died or stalled"),
        (signal.SIGTERM, "repeat the command with --resume"),
    ],
)
def test_a_rank_that_dies_or_stalls_ends_the_job_which_resumes_to_the_same_bits(cli, number, words):
    small_models.transformer(cli)
    saving = "--checkpoint saved --checkpoint-every 2 --resume"
    cli.launcher = ["mpirun", "-n", "4"]
    assert words in Job(cli, f"{LONG} {saving} --steps 1000000 --timeout 15").signal(2, number)
    steps = Path("log.jsonl").read_text().count("\n") + 3
    resumed = cli.train(f"{LONG} {saving} --steps {steps}")
    assert "resuming after step" in resumed.stderr
    assert_same(resumed, cli.train(f"{LONG} --steps {steps}"), 0)
