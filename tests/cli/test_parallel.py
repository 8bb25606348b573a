"""Every layout trains as one rank does. The ranks here are threads; test_launcher.py has MPI's."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import small_models
from pytest import approx

# SGD, since Adam hides a gradient that is off by a factor. An epoch ends in a short batch.
RUN = "--loss cross-entropy --batch-size 8 --steps 4 --threads 1"
SGD = f"{RUN} --optimizer sgd --momentum 0.9 --lr 0.05 --weight-decay 0.01"
EVERYTHING = "--parallel data=2,tensor=2,pipeline=2 --zero 3"


def assert_same(found, expected, tolerance=2e-5):
    assert found.losses == approx(expected.losses, rel=tolerance)
    assert found.weights.keys() == expected.weights.keys()
    for name, value in expected.weights.items():
        np.testing.assert_allclose(found.weights[name], value, atol=tolerance, err_msg=name)


def plan(cli, options):
    return json.loads(cli(f"plan model.onnx --data data.npz {RUN} {options} --json").stdout)


@pytest.mark.parametrize(
    "layout",
    [
        "data=2",
        "data=3",
        "data=5 --micro-batches 2",
        "data=3 --zero 1",
        "data=3 --zero 2 --micro-batches 2",
        "data=3 --zero 3",
        "data=2 --zero 3 --micro-batches 8",
        "tensor=2",
        "tensor=3 --micro-batches 3",
        "tensor=2 --split embedding=0",
        "tensor=2 --split embedding=1 --split 'up*=0' --split 'qkv*=none'",
        "tensor=2 --split 'up*=1' --split 'down*=1' --split 'out*=1'",
        "pipeline=2",
        "pipeline=3 --micro-batches 5",
        "pipeline=4 --micro-batches 8 --pipeline-schedule gpipe",
        "pipeline=3 --micro-batches 4 --in-flight 1 --stage-start norm1 --stage-start head",
        "data=2,tensor=2 --zero 1",
        "data=2,pipeline=2 --micro-batches 2",
        "tensor=2,pipeline=2 --micro-batches 4",
        "data=2,tensor=2,pipeline=2 --micro-batches 2 --zero 2",
    ],
)
def test_a_transformer_trains_as_on_one_rank(cli, layout):
    small_models.transformer(cli)
    assert_same(cli.train(f"{SGD} --parallel {layout}"), cli.train(SGD))


@pytest.mark.parametrize(
    "options",
    [
        "--optimizer sgd --lr 0.1 --clip-norm 0.05",
        "--optimizer adamw --eps 1e-4 --schedule cosine --warmup 1",
        "--optimizer lamb --eps 1e-4",
        "--optimizer muon --group 'bias*,lr=0'",  # the keys' bias has no gradient, and AdamW magnifies the rounding
        "--optimizer sgd --lr 0.1 --lora 2",
        "--optimizer sgd --lr 0.1 --freeze embedding --freeze '*0' --label-smoothing 0.1",
        "--optimizer sgd --lr 0.1 --ema 0.5 --val data.npz --validate-every 2 --keep-best",
    ],
)
def test_every_kind_of_training_on_all_three_axes(cli, options):
    small_models.transformer(cli)
    found, expected = cli.train(f"{RUN} {options} {EVERYTHING} --micro-batches 2"), cli.train(f"{RUN} {options}")
    assert_same(found, expected)
    assert [line.get("val_loss") for line in found.log] == approx([line.get("val_loss") for line in expected.log])


@pytest.mark.parametrize(
    "layout", ["data=3", "data=2 --zero 3", "tensor=2", "pipeline=2", "data=2,tensor=2,pipeline=2"]
)
@pytest.mark.parametrize("parts", [1, 2])
def test_batch_norm_takes_its_statistics_over_all_the_ranks(cli, layout, parts):
    small_models.convnet(cli)
    run = f"{SGD} --micro-batches {parts}"
    assert_same(cli.train(f"{run} --parallel {layout}"), cli.train(run))


@pytest.mark.parametrize("layout", ["data=3", "data=2,tensor=2 --zero 3", "pipeline=2 --micro-batches 2"])
def test_a_recurrent_layer_is_shared_by_the_data_ranks(cli, layout):
    small_models.recurrent(cli)
    found = cli.train(f"{SGD} --parallel {layout}")
    assert "cannot share" not in found.stderr
    assert_same(found, cli.train(SGD))


@pytest.mark.parametrize("zero", [0, 3])
def test_a_model_that_mixes_its_samples_sees_the_whole_batch(cli, zero):
    cli.model(
        """g (float[N,4] x) => (float[N,4] y) <int64 axis = {0}> {
            h = MatMul(x, w) t = Transpose(h) s = MatMul(h, t) p = Softmax<axis=0>(s)
            c = CumSum(h, axis) y = MatMul(p, c) }""",
        **small_models.drawn(0, w=(4, 4)),
    )
    cli.data(**small_models.drawn(1, x=(8, 4)), target=np.arange(8) % 4)
    assert_same(cli.train(f"{SGD} --parallel data=3 --zero {zero}"), cli.train(SGD))


@pytest.mark.parametrize("layout", ["data=2", "data=7", "pipeline=2 --micro-batches 2", "data=2,pipeline=2"])
def test_a_mean_is_over_the_valid_targets_of_the_whole_batch(cli, layout):
    cli.model(
        "g (float[N,2] x) => (float[N,2] y) { h = Mul(x, w) y = Add(h, b) }", w=np.ones(2, np.float32), b=[0.0, 0.0]
    )
    cli.data(x=np.zeros((6, 2), np.float32), target=[0, -100, -100, 1, 1, 1])
    options = "--loss cross-entropy --optimizer sgd --lr 1 --batch-size 6 --no-shuffle"
    assert cli.train(f"{options} --parallel {layout}").weights["b"] == approx([-0.25, 0.25])


@pytest.mark.parametrize(("clipping", "gradient"), [("", 12), ("--clip-norm 6", 6)])
def test_a_weight_that_two_stages_read_is_one_weight(cli, clipping, gradient):
    cli.model("g (float[N] x) => (float[N] y) { h = Mul(x, w) [second] y = Mul(h, w) }", w=[2.0])
    cli.data(x=[3.0], target=[1.0])
    trained = cli.train(f"--loss dot --optimizer sgd --lr 0.1 {clipping} --parallel pipeline=2 --stage-start second")
    assert trained.weights == {"w": approx([2 - 0.1 * gradient])}


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision(cli, precision):
    small_models.transformer(cli)
    run = f"{SGD} --precision {precision} --loss-scale 128 --micro-batches 2"
    assert_same(cli.train(f"{run} {EVERYTHING}"), cli.train(run), 2e-2 if precision == "bf16" else 3e-3)


def test_all_the_ranks_skip_a_step_that_overflows_on_one(cli):
    cli.model(
        "g (float[N,4] x) => (float[N,4] y) { h = MatMul(x, v) y = MatMul(h, w) }",
        **small_models.drawn(0, v=(4, 4), w=(4, 4)),
    )
    x = np.ones((8, 4), np.float32)
    x[3, 0] = np.inf
    cli.data(x=x, target=np.arange(8) % 4)
    run = "--loss cross-entropy --batch-size 4 --no-shuffle --optimizer sgd --loss-scale auto"
    found = cli.train(f"{run} --parallel data=2,pipeline=2 --zero 3")
    assert [(line["skipped"], line["loss_scale"]) for line in found.log] == [(True, 65536), (False, 32768)]
    assert_same(found, cli.train(run))


@pytest.mark.parametrize("layout", ["data=2 --zero 3", "tensor=2", "pipeline=2 --micro-batches 4"])
def test_the_least_memory_budget_is_kept_and_changes_nothing(cli, layout):
    small_models.transformer(cli, width=32)
    refusal = cli.fails(f"train model.onnx --data data.npz --out o.onnx {SGD} --parallel {layout} --memory-budget 1kB")
    least = re.search(r"the least is (\d+)KiB", refusal)[1]
    options = f"--optimizer sgd --momentum 0.9 --parallel {layout}"
    assert plan(cli, f"{options} --memory-budget {least}KiB")["memory"]["total"] <= int(least) * 1024
    assert plan(cli, options)["memory"]["total"] > int(least) * 1024
    assert_same(cli.train(f"{SGD} --parallel {layout} --memory-budget {least}KiB"), cli.train(SGD))


def test_the_least_budget_holds_for_the_first_rank_too(cli):
    cli.model(
        "g (int64[N] i) => (float[N,64] y) { e = Gather(t, i) a = MatMul(e, u) b = MatMul(a, v) y = MatMul(b, w) }",
        **small_models.drawn(0, t=(200, 64), u=(64, 64), v=(64, 64), w=(64, 64)),
    )
    cli.data(i=np.arange(14), target=np.arange(14))
    run = "--loss cross-entropy --batch-size 7 --parallel data=2 --zero 3 --threads 1"
    refusal = cli.fails(f"train model.onnx --data data.npz --out o.onnx {run} --memory-budget 1kB")
    least = re.search(r"the least is (\d+KiB)", refusal)[1]
    assert cli.train(f"{run} --memory-budget {least}").losses == approx(cli.train(run).losses)


def test_a_checkpoint_resumes_under_any_other_layout(cli):
    small_models.transformer(cli)
    run = "--loss cross-entropy --batch-size 8 --eps 1e-4 --ema 0.5 --threads 1"
    expected = cli.train(f"{run} --steps 5")
    for path in ("trained.onnx", "log.jsonl"):
        Path(path).unlink()
    layouts = [EVERYTHING, "", "--parallel data=3 --zero 1", "--parallel pipeline=3", "--parallel tensor=4"]
    for steps, layout in enumerate(layouts, 1):
        found = cli.train(f"{run} --steps {steps} {layout} --checkpoint saved --resume")
    assert_same(found, expected)


def test_the_same_layout_gives_the_same_bits(cli):
    small_models.transformer(cli)
    run = f"{SGD} --parallel data=3,pipeline=2 --micro-batches 2"
    assert_same(cli.train(run), cli.train(run), 0)


def test_the_trace_shows_every_rank(cli):
    small_models.convnet(cli)
    cli.train(f"{SGD} --parallel data=2,pipeline=2 --trace trace.json")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert {event["pid"] for event in events if event["cat"] == "communicate"} == {0, 1, 2, 3}


def test_the_cost_model_finds_megatrons_layout(cli):
    small_models.transformer(cli, width=256)
    axes = {one["name"]: one.get("split_axis") for one in plan(cli, "--parallel tensor=2")["parameters"]}
    for i in "01":
        assert [axes[name + i] for name in ("qkv", "bias", "out", "up", "down", "scale")] == [1, 0, 0, 1, 0, None]


def test_zero_divides_the_state(cli):
    small_models.transformer(cli, width=64)
    held = [plan(cli, f"--parallel data=4 --micro-batches 2 --zero {zero}")["memory"] for zero in range(4)]
    weights = held[0]["weights"]
    assert [one["weights"] / weights for one in held] == approx([1, 1, 1, 0.25], rel=0.02)
    assert [one["optimizer"] / weights for one in held] == approx([3, 1.5, 0.75, 0.75], rel=0.02)


def test_a_plan_forecasts_a_thousand_ranks(cli):
    small_models.transformer(cli, samples=4096, layers=4)
    layout = "--parallel data=64,tensor=4,pipeline=4 --zero 1 --batch-size 4096"
    command = f"plan model.onnx --data data.npz --loss cross-entropy {layout} --json"
    few, many = (json.loads(cli(f"{command} --micro-batches {parts} --html plan.html").stdout) for parts in (1, 16))
    assert len(many["parallel"]["ranks"]) == 1024
    assert many["memory"]["total"] == max(rank["total"] for rank in many["parallel"]["ranks"])
    assert all(rank["sent_bytes"] > 0 for rank in many["parallel"]["ranks"])
    assert 0 < many["parallel"]["bubble"] < few["parallel"]["bubble"] < 1
    assert [stage["in_flight"] for stage in many["parallel"]["stages"]] == [4] * 4
    assert Path("plan.html").read_text().count('class="lane"') == 4


def test_the_bytes_sent_are_those_of_a_ring(cli):
    cli.model("g (float[N,100] x) => (float[N,10] y) { y = MatMul(x, w) }", **small_models.drawn(0, w=(100, 10)))
    cli.data(x=np.ones((8, 100), np.float32), target=np.arange(8))
    assert plan(cli, "--parallel data=4")["parallel"]["ranks"][0]["sent_bytes"] == approx(2 * 0.75 * 4000, rel=0.01)


@pytest.mark.parametrize(
    ("options", "words", "status"),
    [
        ("--parallel data=0", "at least 1", 2),
        ("--parallel model=2", "expected data=D", 2),
        ("--parallel data=2,data=2", "at most once", 2),
        ("--parallel data=99999999999", "expected data=D", 2),
        ("--parallel data=1000", "mpirun", 2),
        ("--parallel data=2 --zero 4", "--zero", 2),
        ("--parallel data=2 --find-nan", "--find-nan", 2),
        ("--split head=0", "tensor=T", 2),
        ("--parallel pipeline=3 --stage-start x", "pipeline=2", 2),
        ("--parallel pipeline=2 --pipeline-schedule fast", "1f1b or gpipe", 2),
        ("--parallel pipeline=50", "too few for pipeline=50", 1),
        ("--parallel pipeline=2 --stage-start nothing", "matches no layer", 1),
        ("--parallel tensor=64", "no matrix", 1),
        ("--parallel tensor=2 --split heat=0", "head", 1),
        ("--parallel tensor=2 --split head=2", "no axis 2", 1),
        ("--parallel tensor=4 --split head=1", "cannot be split", 1),
    ],
)
def test_a_layout_that_does_not_fit_is_refused_before_any_work(cli, options, words, status):
    small_models.convnet(cli)
    cli.fails(f"train model.onnx --data data.npz --out out.onnx --log log {RUN} {options}", words, status=status)


def test_a_failure_on_one_rank_ends_the_run(cli):
    small_models.transformer(cli)
    arrays = dict(np.load("data.npz"))
    arrays["tokens"][7, 0] = 99
    cli.data(**arrays)
    cli.fails(f"train model.onnx --data data.npz --out out.onnx {RUN} {EVERYTHING} --no-shuffle", "embed", "99")
