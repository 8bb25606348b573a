"""An output belongs to one run: it harms no input and no other output, and no other file's failure costs the model."""

import itertools
import json
import os
import pty
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

X = np.random.default_rng(0).standard_normal((16, 3), np.float32)
INPUTS = "model.onnx --data data.npz --loss mse"
TRAIN = f"train {INPUTS} --out out.onnx"
SAVED = "--checkpoint run --resume"


@pytest.fixture(autouse=True)
def regression(cli):
    graph = "g (float[N,3] x) => (float[N,3] y) { a = MatMul(x, w)  y = Add(a, b) }"
    model = cli.model(graph, w=X[:3], b=X[3])
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    cli.data(x=X, target=X)


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    """The environment that preloads faults.c."""
    library = tmp_path_factory.mktemp("faults") / "faults.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).parent / "faults.c"], check=True)
    return os.environ | {"LD_PRELOAD": str(library), "ASAN_OPTIONS": "verify_asan_link_order=0"}


def start(cli, command, **how):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | how
    return subprocess.Popen([cli.program, *shlex.split(command)], text=True, **streams)


def attempt(cli, command, **how):
    process = start(cli, command, **how)
    stderr = process.communicate(timeout=120)[1]
    return process.returncode, stderr


def midway(cli, command, act, **how):
    """Acts after the first of 3,000 steps. The run cannot end sooner, since their log does not fit in a pipe."""
    process = start(cli, f"{command} --steps 3000 --log /dev/stdout", **how)
    assert process.stdout.readline()
    act(process)
    stderr = process.communicate(timeout=120)[1]
    return process.returncode, stderr


def predict(path):
    return onnxruntime.InferenceSession(path).run(None, {"x": X})[0].tolist()


def expected(cli, options):
    cli(f"train {INPUTS} --out expected.onnx {options}")
    return predict("expected.onnx")


def data_of(path):
    tensors = onnx.load(path, load_external_data=False).graph.initializer
    (name,) = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    return Path(name)


def refused(cli, command, *words, status=1):
    """It makes no folder either."""
    before = set(Path().rglob("*"))
    cli.fails(command, *words, status=status)
    assert set(Path().rglob("*")) == before


def steps_in(path):
    return [json.loads(line)["step"] for line in Path(path).read_text().splitlines() if line.startswith("{")]


# The check before any work


@pytest.mark.parametrize("victim", ["job.toml", "weights.bin", "soft", "hard"])
@pytest.mark.parametrize(
    "command",
    [
        f"train {INPUTS} --checkpoint new --tensorboard board --dump ir --out",
        f"{TRAIN} --log",
        f"{TRAIN} --trace",
        f"grad {INPUTS} --out",
        f"plan {INPUTS} --html",
        f"plan {INPUTS} --emit",
        "run model.onnx --data data.npz --out",
        "extract model.onnx --out",
        "export model.onnx --checkpoint run --out",
    ],
)
def test_no_output_is_an_input(cli, command, victim):
    Path("job.toml").write_text("version = 1\n")
    Path("soft").symlink_to("job.toml")
    Path("hard").hardlink_to("job.toml")
    refused(cli, f"{command} {victim} --config job.toml", f"cannot write {victim}: it is the input")


@pytest.mark.parametrize(
    ("options", "words", "status"),
    [
        ("--log dangling", "the same file", 2),
        ("--log first --trace second", "the same file", 2),
        ("--checkpoint out.onnx", "--checkpoint out.onnx needs", 2),
        ("--log a --tensorboard a/b", "--tensorboard a/b needs", 2),
        ("--checkpoint run/ --log run/step-00000001.safetensors", "--checkpoint run/ needs", 2),
        ("--checkpoint run --log run/gradloom-run.json", "the same file", 2),
        ("--dump ir --trace ir/000-import.ir", "--dump ir needs", 2),
        ("--dump linked", "is the input data.npz", 1),
        ("--dump data.npz/ir", "data.npz", 1),
        ("--checkpoint run --log run/more/log", "cannot write run/more/log", 1),
        (f"--checkpoint run --trace run/{'t' * 250}", "too long", 1),
        (f"--tensorboard a/{'t' * 300}", "too long", 1),
        ("--trace /dev/stdout", "cannot be replaced", 1),
        ("--log /dev/fd/77", "not open for writing", 1),
    ],
)
def test_outputs_that_clash_or_cannot_be_written(cli, options, words, status):
    Path("dangling").symlink_to("out.onnx")
    Path("first").touch()
    Path("second").hardlink_to("first")
    Path("linked").mkdir()
    Path("linked/000-import.ir").symlink_to("../data.npz")
    refused(cli, f"{TRAIN} {options}", words, status=status)


def test_the_longest_name_has_room_for_its_data(cli):
    cli(f"train {INPUTS} --out {'m' * 210}")
    assert predict("m" * 210) == expected(cli, "")


def test_the_images_of_a_folder_are_inputs(cli):
    cli.model("g (float[N,3,1,1] x) => (float[N,2] y) { f = Flatten(x)  y = MatMul(f, w) }", w=X[:3, :2])
    for folder in ("photos/cat", "dogs"):
        Path(folder).mkdir(parents=True)
        Image.new("RGB", (1, 1)).save(f"{folder}/1.png")
    Path("photos/dog").symlink_to("../dogs")
    Path("copy").hardlink_to("photos/cat/1.png")
    run = "run model.onnx --data photos"
    for path in ("photos/cat/1.png", "dogs/1.png", "copy", "dogs/new.png"):
        refused(cli, f"{run} --out {path}", f"cannot write {path}", "input photos")
    refused(cli, f"{run} --out out.npz --dump photos/ir", "a class of the input photos")
    for _ in range(2):
        cli(f"{run} --out photos/predictions.csv")


def test_export_spares_every_checkpoint(cli):
    cli(f"train {INPUTS} --steps 2 --checkpoint-every 1 --checkpoint run --out run/out.onnx --log run/log")
    for name in ("step-00000001.safetensors", "step-00000009.safetensors", "gradloom-run.json"):
        refused(cli, f"export model.onnx --checkpoint run --out run/{name}", f"cannot write run/{name}")
    first, second = (f"run/step-0000000{step}.safetensors" for step in (1, 2))
    refused(cli, f"export model.onnx --checkpoint {second} --out {first}", f"cannot write {first}")
    cli("export model.onnx --checkpoint run --out run/out.onnx")


@pytest.mark.parametrize(("command", "path"), [(f"eval {INPUTS}", "data.npz"), (f"{TRAIN} --log log", "log")])
def test_standard_output_is_an_output_too(cli, command, path):
    with Path(path).open("a") as file:
        before = Path(path).read_bytes()
        status, stderr = attempt(cli, command, stdout=file)
    assert status > 0 and "standard output" in stderr and path in stderr
    assert Path(path).read_bytes() == before


# External data


@pytest.mark.parametrize("command", [f"{TRAIN} --steps 2", "export model.onnx --checkpoint run --out out.onnx"])
def test_a_kill_at_any_point_leaves_the_old_model_or_the_new(cli, faults, command):
    new = expected(cli, "--steps 2 --checkpoint run")
    cli(f"{TRAIN} --steps 1")
    old, old_files = predict("out.onnx"), {path: path.read_bytes() for path in Path().glob("out.onnx*")}
    outcomes = set()
    for call in itertools.count(1):
        for path in Path().glob("out.onnx*.data"):
            path.unlink()
        for path, content in old_files.items():
            path.write_bytes(content)
        status, stderr = attempt(cli, command, env=faults | {"KILL_AT": str(call)})
        onnx.checker.check_model("out.onnx")
        assert predict("out.onnx") in (old, new)
        if status != -signal.SIGKILL:
            break
        outcomes.add((predict("out.onnx") == new, len(list(Path().glob("out.onnx*.data")))))
    assert status == 0, stderr
    assert outcomes == {(False, 1), (False, 2), (True, 2)}
    assert predict("out.onnx") == new and not list(Path().glob("*.partial"))


def test_a_kill_leaves_no_configuration_beside_the_factors_of_another_run(cli, faults):
    cli.model('g (float[N,3] x) => (float[N,3] y) { y = MatMul(x, "fc.weight") }', **{"fc.weight": X[:3]})
    files = [Path("peft/adapter_config.json"), Path("peft/adapter_model.safetensors")]

    def contents():
        return tuple(path.read_bytes() if path.exists() else None for path in files)

    cli(f"{TRAIN} --lora 1 --save-adapter peft")
    old, seen = contents(), set()
    for call in itertools.count(1):
        for path, content in zip(files, old, strict=True):
            path.write_bytes(content)
        status, _ = attempt(cli, f"{TRAIN} --lora 2 --save-adapter peft", env=faults | {"KILL_AT": str(call)})
        seen.add(contents())
        if status != -signal.SIGKILL:
            break
    new = contents()
    assert status == 0 and seen == {old, (None, old[1]), (None, new[1]), new}


def test_a_renamed_model_keeps_its_data_and_a_note_names_that(cli):
    cli(f"{TRAIN} --steps 1")
    assert "older data" not in cli(f"{TRAIN} --steps 1").stderr
    first = predict("out.onnx")
    Path("out.onnx").rename("first.onnx")
    stderr = cli(f"{TRAIN} --steps 2").stderr
    assert predict("first.onnx") == first != predict("out.onnx")
    assert re.fullmatch(r"out\.onnx\.[0-9a-f]{16}\.data", data_of("out.onnx").name)
    assert data_of("first.onnx").name in stderr and data_of("out.onnx").name not in stderr


@pytest.mark.parametrize("is_link", [False, True])
def test_another_file_of_the_datas_name_stays(cli, is_link):
    cli(TRAIN)
    wanted, data = predict("out.onnx"), data_of("out.onnx")
    data.rename("moved")
    data.symlink_to("moved") if is_link else data.write_text("notes")
    before = data.read_bytes()
    cli(TRAIN)
    assert (data.read_bytes(), data.is_symlink()) == (before, is_link)
    assert data_of("out.onnx") != data and predict("out.onnx") == wanted


def test_a_model_behind_a_link_opens_by_both_names(cli):
    Path("store").mkdir()
    Path("out.onnx").symlink_to("store/real.onnx")
    cli(TRAIN)
    assert Path("out.onnx").is_symlink()
    assert predict("out.onnx") == predict("store/real.onnx") == expected(cli, "")


# Outputs that fail


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ("--log log.jsonl", "log.jsonl"),
        ("--tensorboard board", "board/events"),
        ("--trace trace.json", "trace.json"),
        ("--trace trace.json --parallel data=2", "trace.json"),
        ("--dump ir", "ir/000"),
        ("--lora 2 --save-adapter adapter.npz", "adapter.npz"),
        ("--checkpoint run --checkpoint-every 1", "run/step-"),
        ("--checkpoint run --log log", "run/gradloom-run.json"),
    ],
)
def test_a_full_disk_under_another_output_never_costs_the_model(cli, faults, options, name):
    status, stderr = attempt(cli, f"{TRAIN} --steps 3 {options}", env=faults | {"FULL_FOR": f"*/{name}*"})
    assert status == 1 and stderr.count("error: ") == 1 and name in stderr.splitlines()[-1]
    shutil.rmtree("run", ignore_errors=True)
    assert predict("out.onnx") == expected(cli, f"--steps 3 {options}")


def test_a_log_that_fills_the_disk_leaves_room_for_the_model(cli):
    Path("disk").mkdir()
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=64k none disk"
    if not shutil.which("unshare") or subprocess.run([*private, mount], capture_output=True).returncode != 0:
        pytest.skip("this user cannot mount a small disk")
    script = f'{mount}; "$0" train {INPUTS} --steps 3000 --log disk/log --out disk/out.onnx; cp disk/out.onnx* .'
    done = subprocess.run([*private, script, cli.program], capture_output=True, text=True, timeout=120)
    assert "error: cannot write disk/log: No space" in done.stderr
    assert predict("out.onnx") == expected(cli, "--steps 3000")


def test_the_model_is_written_before_the_trace(cli, faults):
    stderr = attempt(cli, f"{TRAIN} --trace trace.json", env=faults | {"FULL_FOR": "*/trace.json*"})[1]
    assert stderr.index("wrote: out.onnx") < stderr.index("trace.json")


@pytest.mark.parametrize("outputs", ["--out other.npz", "--out other.csv", "--out out.onnx --log other.onnx"])
def test_an_output_does_not_replace_a_file_of_another_format(cli, outputs):
    other = Path(outputs.split()[-1])
    other.write_text("precious")
    assert "another format" in cli(f"train {INPUTS} {outputs}", status=2).stderr
    assert other.read_text() == "precious"


def test_a_folder_that_is_removed_never_costs_the_model(cli):
    def remove(process):
        # A running process could add a file just before the folder goes.
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        shutil.rmtree("run")
        process.send_signal(signal.SIGCONT)

    command = f"train {INPUTS} --out run/out.onnx --checkpoint run --tensorboard run"
    status, stderr = midway(cli, command, remove)
    assert status == 1 and "error: cannot write run/events" in stderr and "error: cannot write run/step-" in stderr
    assert predict("run/out.onnx") == expected(cli, "--steps 3000")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (f"{TRAIN} --log /dev/stdout", "/dev/stdout"),
        (f"{TRAIN} --profile", "standard output"),
        (f"eval {INPUTS}", "standard output"),
        (f"plan {INPUTS}", "standard output"),
    ],
)
def test_a_closed_pipe_is_an_error_that_kills_nothing(cli, command, words):
    reader, writer = os.pipe()
    os.close(reader)
    status, stderr = attempt(cli, command, stdout=writer)
    os.close(writer)
    assert status == 1 and words in stderr
    assert Path("out.onnx").exists() == command.startswith("train")


def test_closed_streams_do_no_harm(cli):
    assert attempt(cli, f"{TRAIN} --steps 2 --log log", preexec_fn=lambda: os.closerange(0, 3))[0] == 0
    assert [json.loads(line)["step"] for line in Path("log").read_text().splitlines()] == [1, 2]
    status, stderr = attempt(cli, f"eval {INPUTS}", preexec_fn=lambda: os.close(1))
    assert status == 1 and "standard output" in stderr


@pytest.mark.parametrize("mode", ["a", "r+"])
@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/stderr", "/dev/fd/{}", "/proc/self/fd/{}"])
def test_a_log_goes_to_an_inherited_descriptor_as_that_is(cli, name, mode):
    Path("jobs").write_text("an earlier job\n")
    with Path("jobs").open(mode) as file:
        file.seek(0, os.SEEK_END)
        how = {"stdout": file, "stderr": file, "pass_fds": [file.fileno()]}
        path = name.format(file.fileno())
        for steps in (2, 4):
            assert attempt(cli, f"{TRAIN} {SAVED} --steps {steps} --log {path}", **how)[0] == 0
        assert attempt(cli, f"train {INPUTS} --out {path}", **how)[0] == 1
    assert Path("jobs").read_text().startswith("an earlier job\n") and steps_in("jobs") == [1, 2, 3, 4]


def test_a_log_goes_to_a_named_pipe(cli):
    os.mkfifo("pipe")
    process = start(cli, f"{TRAIN} {SAVED} --steps 2 --log pipe")
    assert steps_in("pipe") == [1, 2]
    process.communicate(timeout=120)
    assert process.returncode == 0


# Signals


def test_a_terminal_that_closes_saves_the_run(cli):
    terminal, line = pty.openpty()

    def hang_up(process):
        os.close(terminal)
        process.send_signal(signal.SIGHUP)

    how = {"stderr": line, "preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)}
    assert midway(cli, f"{TRAIN} {SAVED}", hang_up, **how)[0] == 129
    os.close(line)
    assert "resuming after step" in cli(f"{TRAIN} {SAVED} --steps 3000").stderr
    assert predict("out.onnx") == expected(cli, "--steps 3000")


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_was_ignored_stays_so(cli, number):
    how = {"preexec_fn": lambda: signal.signal(number, signal.SIG_IGN)}
    assert midway(cli, TRAIN, lambda process: process.send_signal(number), **how)[0] == 0


def test_an_interrupted_run_takes_a_free_name(cli):
    taken = [Path(f"adapter.step-{step}.npz") for step in range(3000)]
    for path in taken:
        path.touch()
    assert midway(cli, f"{TRAIN} --lora 2 --save-adapter adapter.npz", subprocess.Popen.terminate)[0] == 143
    (model,) = Path().glob("out.step-*-2.onnx")
    assert Path(model.stem.replace("out", "adapter") + ".npz").exists()
    assert not any(path.stat().st_size for path in taken)


def test_an_interrupted_run_whose_checkpoint_fails_writes_its_model(cli, faults):
    how = {"env": faults | {"FULL_FOR": "*/run/step-*"}}
    status, stderr = midway(cli, f"{TRAIN} {SAVED}", subprocess.Popen.terminate, **how)
    assert status == 143 and "error: cannot write run/step-" in stderr and "is saved" not in stderr
    assert len(list(Path().glob("out.step-*.onnx"))) == 1


# Resuming


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ("--out out.onnx", "out.onnx"),
        ("--out new.onnx --log log", "log"),
        ("--out new.onnx --trace trace.json", "trace.json"),
        ("--out new.onnx --save-adapter adapter.npz", "adapter.npz"),
        ("--out new.onnx --tensorboard board", "board/events"),
    ],
)
def test_a_mistyped_folder_starts_nothing_afresh(cli, options, name):
    cli(f"{TRAIN} {SAVED} --lora 2 --log log --trace trace.json --save-adapter adapter.npz --tensorboard board")
    refused(cli, f"train {INPUTS} --lora 2 --checkpoint rnu --resume {options}", "rnu holds no", f"not write {name}")


def test_a_run_that_is_killed_at_any_point_goes_on(cli, faults):
    command = f"{TRAIN} {SAVED} --steps 2 --log results/log --tensorboard results"
    for call in itertools.count(1):
        for folder in ("run", "results"):
            shutil.rmtree(folder, ignore_errors=True)
        Path("out.onnx").unlink(missing_ok=True)
        if attempt(cli, command, env=faults | {"KILL_AT": str(call)})[0] != -signal.SIGKILL:
            break
        cli(command)
        assert steps_in("results/log") == [1, 2]
        assert len([path for path in Path("results").glob("events*") if path.stat().st_size]) == 1
    assert call > 20


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_what_another_run_has_since_written_is_not_cut_back(cli, has_checkpoint):
    watched = "--log log --tensorboard board"
    cli(f"{TRAIN} {SAVED} {watched} --steps 2")
    Path("out.onnx").unlink()
    if not has_checkpoint:
        Path("run/step-00000002.safetensors").unlink()
    cli(f"train {INPUTS} --out other.onnx {watched} --steps 5")
    events = max(Path("board").iterdir())
    before = events.read_bytes()
    refused(cli, f"{TRAIN} {SAVED} {watched} --steps 3", "did not write log")
    cli(f"{TRAIN} {SAVED} --tensorboard board --steps 3")
    assert events.read_bytes() == before and len(list(Path("board").iterdir())) == 2


def test_checkpoints_without_a_record_take_over_the_log(cli):
    command = f"{TRAIN} {SAVED} --log log --tensorboard board"
    cli(f"{command} --steps 2")
    Path("run/gradloom-run.json").unlink()
    for steps in (3, 4):
        cli(f"{command} --steps {steps}")
    assert steps_in("log") == [1, 2, 3, 4] and len(list(Path("board").iterdir())) == 1
    Path("run/gradloom-run.json").write_text('{"version": 2}')
    refused(cli, f"{command} --steps 5", "gradloom-run.json", "upgrade")


def test_a_run_of_no_steps_knows_its_model(cli):
    for steps in (0, 0, 2):
        cli(f"{TRAIN} {SAVED} --steps {steps}")
    assert predict("out.onnx") == expected(cli, "--steps 2")


@pytest.mark.parametrize(
    ("inputs", "body", "options", "changed"),
    [
        ("", "y = Identity(s)", "--loss mse", "target"),
        ("", "y = Identity(s)", "--loss mse --patience 9 --val x=x.npy --val target=held.npy", "held"),
        (", float[N,1] wanted", "d = Sub(s, wanted)  y = Mul(d, d)", "--loss model", "wanted"),
    ],
)
def test_one_changed_label_in_a_large_set_is_noticed(cli, inputs, body, options, changed):
    graph = f"g (float[N,32768] x{inputs}) => (float[N,1] y) {{ s = MatMul(x, w)  {body} }}"
    cli.model(graph, w=np.zeros((32768, 1), np.float32))
    np.lib.format.open_memmap("x.npy", "w+", np.float32, (600, 32768)).flush()
    labels, name = np.zeros((600, 1), np.float32), "wanted" if inputs else "target"
    for file in (name, changed):
        np.save(file, labels)
    command = f"train model.onnx --data x=x.npy --data {name}={name}.npy {options} {SAVED} --out out.onnx"
    cli(f"{command} --steps 1")
    labels[301] = 1
    np.save(changed, labels)
    assert cli(f"{command} --steps 2", status=1).stderr.count(f"data's '{name}' was") == 1
