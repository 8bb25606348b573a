"""Training on text gives the result of the plain padded batch, however it is packed, cut or shared."""

import json
import random
from pathlib import Path

import numpy as np
import onnx
import pandas
import pytest
from text_models import (
    BY_LENGTH,
    log_probability,
    log_softmax,
    read_rows,
    rows_of,
    runner,
    sentence,
    write_model,
    write_rows,
    write_tokenizer,
)

SGD = "--optimizer sgd --lr 0.1 --batch-size 5 --steps 4 --no-shuffle"
WAYS = [
    "",
    "--micro-batches 3",
    "--parallel data=2",
    "--parallel data=2 --zero 3 --micro-batches 2",
    "--parallel tensor=2",
    "--parallel pipeline=2 --micro-batches 2",
]
RUNNING_SUM = "mixed = CumSum(h, one)"


@pytest.fixture
def tokenizer(cli):
    return write_tokenizer()


def tokens(cli, options=""):
    cli(f"tokenize . --data data.jsonl --out ids.jsonl {options}")
    return read_rows("ids.jsonl")


def padded(rows, fill, length=0):
    length = length or max(map(len, rows))
    return np.array([row + [fill] * (length - len(row)) for row in rows])


def plain_run(cli, options, length=0):
    lines = tokens(cli)
    ids, labels = [line["input_ids"] for line in lines], [[*line["labels"][1:], -100] for line in lines]
    mask = padded([[1] * len(row) for row in ids], 0, length)
    cli.data(input_ids=padded(ids, 0, length), attention_mask=mask, target=padded(labels, -100, length))
    return cli.train(f"--loss cross-entropy {options}")


def assert_same(got, wanted):
    np.testing.assert_allclose(got.losses, wanted.losses, rtol=2e-5)
    for name, value in wanted.weights.items():
        np.testing.assert_allclose(got.weights[name], value, atol=2e-5, err_msg=name)


@pytest.mark.parametrize("way", WAYS)
def test_packed_rows_give_the_plain_batch(cli, tokenizer, way):
    write_model()
    write_rows(rows_of(["prompt", "completion"]))
    got = cli.train(f"{SGD} {way}", data="data.jsonl")
    assert "padded" not in got.stderr
    assert_same(got, plain_run(cli, SGD))


@pytest.mark.parametrize(("how", "length"), [({"cache": True}, 0), ({"shape": "3,200"}, 200)])
def test_other_exports_are_packed_too(cli, tokenizer, how, length):
    before = write_model(**how).graph
    write_rows(rows_of(["text"]))
    got = cli.train(f"{SGD} --lora 2", data="data.jsonl")
    assert "padded" not in got.stderr
    after = onnx.load("trained.onnx").graph
    assert (after.input, after.output) == (before.input, before.output)
    assert_same(got, plain_run(cli, f"{SGD} --lora 2", length))


@pytest.mark.parametrize("seed", range(4))
def test_random_lengths_give_the_mean_over_counted_tokens(cli, tokenizer, seed):
    write_model()
    draw = random.Random(seed)
    lengths = [draw.choice([[1], [1, 3, 50], [20, 40]]) for _ in range(2)]
    write_rows([{"prompt": sentence(draw, lengths[0]), "completion": sentence(draw, lengths[1])} for _ in range(50)])
    run, lines = runner("model.onnx"), tokens(cli)
    total = sum(log_probability(run, line["input_ids"], line["labels"]) for line in lines)
    wanted = -total / sum(label != -100 for line in lines for label in line["labels"])
    assert cli.eval(f"--batch-size {[1, 7, 50, 32][seed]}", data="data.jsonl")["loss"] == pytest.approx(
        wanted, rel=1e-5
    )


def test_a_model_that_mixes_positions_otherwise_is_padded(cli, tokenizer):
    write_model(mixing=RUNNING_SUM)
    write_rows(rows_of(["prompt", "completion"]))
    got = cli.train(f"{SGD} --micro-batches 2", data="data.jsonl")
    assert "padded and not packed" in got.stderr
    assert_same(got, plain_run(cli, SGD))


def test_padding_never_reaches_a_model_that_reads_its_length(cli, tokenizer):
    write_model(mixing=BY_LENGTH)
    write_rows([{"text": " salt" * count} for count in (3, 17, 18, 19, 40)])
    run, lines = runner("model.onnx"), tokens(cli)
    total = sum(log_probability(run, line["input_ids"], line["labels"]) for line in lines)
    wanted = -total / sum(len(line["labels"]) - 1 for line in lines)
    assert cli.eval("--batch-size 1", data="data.jsonl")["loss"] == pytest.approx(wanted, rel=1e-5)
    assert_same(cli.train(f"{SGD} --micro-batches 3", data="data.jsonl"), plain_run(cli, SGD))


def test_a_tokenized_table_is_not_tokenized_again(cli, tokenizer):
    write_model()
    arrays = {"input_ids": [[5, 6, 7], [8, 9, 10]], "target": [[6, 7, 1], [9, 10, 1]]}
    cli.data(**arrays)
    pandas.DataFrame(arrays | {"text": ["a", "b"]}).to_parquet("data.parquet")
    options = "--loss cross-entropy"
    assert cli.eval(f"{options} --drop text", data="data.parquet") == cli.eval(options)


def test_a_budget_is_kept(cli, tokenizer):
    write_model()
    write_rows(rows_of(["text"], 40))
    options = "--optimizer sgd --steps 2 --batch-size 20 --no-shuffle"
    memory = json.loads(cli(f"plan model.onnx --data data.jsonl {options} --json").stdout)["memory"]
    budget = f"--memory-budget {memory['total'] - memory['arena'] // 3}"
    assert_same(cli.train(f"{options} {budget}", data="data.jsonl"), plain_run(cli, options))


@pytest.mark.parametrize("cap", ["Identity(raw)", "Tanh(raw)"])
def test_the_logits_of_a_large_vocabulary_are_never_whole(cli, tokenizer, cap):
    model = write_model()
    model.graph.node[-1].output[0] = "raw"
    model.graph.node.append(onnx.parser.parse_node(f"logits = {cap}"))
    model.graph.output[0].type.tensor_type.shape.dim[2].dim_value = 40000
    (head,) = (tensor for tensor in model.graph.initializer if tensor.name == "scoring")
    head.CopyFrom(
        onnx.numpy_helper.from_array(np.random.default_rng(0).normal(size=(16, 40000)).astype("f"), "scoring")
    )
    onnx.save(model, "model.onnx")
    write_rows([{"text": " salt" * 100}] * 5)
    options = "--lora 2 --lr 0.01 --steps 2 --threads 1 --val data.jsonl"
    memory = json.loads(cli(f"plan model.onnx --data data.jsonl {options} --json").stdout)["memory"]
    assert memory["arena"] < 0.7 * 500 * 40000 * 4
    whole = cli.train(f"{options} --disable-pass chunk-logits", data="data.jsonl")
    assert_same(cli.train(options, data="data.jsonl"), whole)


def test_a_model_that_sees_ahead_is_refused(cli, tokenizer):
    write_model(causal=False)
    cli.fails(f"train model.onnx --data {write_rows(rows_of(['text']))} --out a.onnx", "is not causal")


def preference_loss(model, lines, beta=0.1):
    runs = runner(model), runner("model.onnx")

    def gain(line, key):
        own, reference = (log_probability(run, line[f"{key}_input_ids"], line[f"{key}_labels"]) for run in runs)
        return own - reference

    return np.mean([np.logaddexp(0, -beta * (gain(line, "chosen") - gain(line, "rejected"))) for line in lines])


def contrastive_loss(model, lines, pool=lambda x: x.mean(0)):
    run = runner(model)
    anchors, *others = (np.array([pool(run(line[key])) for line in lines]) for key in lines[0])
    anchors, others = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (anchors, np.concatenate(others)))
    return -np.mean(np.diag(log_softmax(20 * anchors @ others.T)))


def assert_descends(trained, loss_of, rate):
    """One step of SGD has moved `wv` by the loss's slope, which is measured along that very move."""
    model = onnx.load("model.onnx")
    (tensor,) = (tensor for tensor in model.graph.initializer if tensor.name == "wv")
    start = onnx.numpy_helper.to_array(tensor)
    gradient = (start - trained.weights["wv"]) / rate
    size = np.linalg.norm(gradient)

    def loss_at(distance):
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.float32(start + distance * gradient / size), "wv"))
        return loss_of(model)

    assert (loss_at(0.01) - loss_at(-0.01)) / 0.02 == pytest.approx(size, rel=5e-3)


@pytest.mark.parametrize("mixing", ["", RUNNING_SUM])
def test_dpo_compares_with_the_model_as_the_run_began(cli, tokenizer, mixing):
    write_model(mixing=mixing)
    write_rows(rows_of(["prompt", "chosen", "rejected"], 5))
    lines, options = tokens(cli), "--loss dpo --beta 0.3 --optimizer sgd --lr 0.02"
    first = cli.train(f"{options} --steps 1", data="data.jsonl")
    assert_descends(first, lambda model: preference_loss(model, lines, 0.3), 0.02)
    wanted = [np.log(2), preference_loss("trained.onnx", lines, 0.3)]
    np.testing.assert_allclose(cli.train(f"{options} --steps 2", data="data.jsonl").losses, wanted, rtol=1e-4)
    cli.fails("eval trained.onnx --data data.jsonl", "--val", status=2)


@pytest.mark.parametrize("columns", [["anchor", "positive"], ["anchor", "positive", "negative"]])
def test_contrastive_loss_has_the_whole_batch_as_negatives(cli, tokenizer, columns):
    write_model(causal=False, head=False)
    write_rows(rows_of(columns, 6))
    lines = tokens(cli)
    trained = cli.train("--optimizer sgd --lr 0.02 --steps 1 --micro-batches 4", data="data.jsonl")
    assert "slower" not in trained.stderr
    assert trained.losses == [pytest.approx(contrastive_loss("model.onnx", lines), rel=1e-5)]
    assert_descends(trained, lambda model: contrastive_loss(model, lines), 0.02)
    wanted = contrastive_loss("trained.onnx", lines, pool=lambda embedding: embedding)
    assert cli.eval(model="trained.onnx", data="data.jsonl")["loss"] == pytest.approx(wanted, rel=1e-4)
    cli.fails(
        "run trained.onnx --data data.jsonl --out embeddings.npz", f"has {len(columns)} texts", "--text", status=2
    )
    cli("run trained.onnx --data data.jsonl --text positive --out embeddings.npz")


def test_pooling_follows_the_file_beside_the_tokenizer(cli, tokenizer):
    write_model(causal=False, head=False)
    write_rows(rows_of(["anchor", "positive"], 6))
    Path("1_Pooling").mkdir()
    Path("1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false}')
    wanted = contrastive_loss("model.onnx", tokens(cli), pool=lambda x: x[0])
    assert cli.eval(data="data.jsonl")["loss"] == pytest.approx(wanted, rel=1e-5)
    Path("1_Pooling/config.json").write_text('{"pooling_mode_max_tokens": true}')
    cli.fails("eval model.onnx --data data.jsonl", "pooling_mode_max_tokens", "--pooling")


def write_task(task):
    """Writes the model and its data, and gives the options."""
    write_model(causal=task in ("tokens", "dpo"), head=task in ("tokens", "dpo"))
    columns = {"tokens": ["text"], "dpo": ["prompt", "chosen", "rejected"], "contrastive": ["anchor", "positive"]}
    rows = rows_of(columns.get(task, ["review"]))
    write_rows([row | {"stars": "ab"[i % 2]} for i, row in enumerate(rows)])
    return "" if task in columns else "--text review --target stars --new-head"


@pytest.mark.parametrize("way", WAYS[1:])
@pytest.mark.parametrize("task", ["dpo", "contrastive", "classes"])
def test_cutting_and_sharing_change_nothing(cli, tokenizer, task, way):
    options = f"{SGD.replace('0.1', '0.02')} {write_task(task)}"
    assert_same(cli.train(f"{options} {way}", data="data.jsonl"), cli.train(options, data="data.jsonl"))


@pytest.mark.parametrize("task", ["tokens", "dpo", "contrastive", "classes"])
def test_a_run_resumes_and_exports_to_the_same_bits(cli, tokenizer, task):
    options = f"--lora 2 --lr 0.01 --batch-size 4 --val-split 0.25 {write_task(task)}"
    whole = cli.train(f"{options} --steps 5", data="data.jsonl")
    wanted = Path("trained.onnx").read_bytes()
    cli.train(f"{options} --steps 2 --checkpoint run", data="data.jsonl")
    assert cli.train(f"{options} --steps 5 --checkpoint run --resume", data="data.jsonl").losses == whole.losses
    cli("export model.onnx --checkpoint run --out exported.onnx")
    assert Path("trained.onnx").read_bytes() == wanted
    assert onnx.load("exported.onnx").graph == onnx.load("trained.onnx").graph
    Path("data.jsonl").write_text(Path("data.jsonl").read_text().replace("salt", "boats"))
    cli.fails(
        f"train model.onnx --data data.jsonl {options} --steps 6 --checkpoint run --resume --out a.onnx", "another run"
    )


def test_a_bare_encoder_learns_classes_and_predicts_them_by_name(cli, tokenizer):
    write_model(causal=False, head=False)
    draw = random.Random(0)
    rows = [{"review": f"{sentence(draw, [1, 3])} {word}", "kind": word} for word in ["yes", "no"] * 20]
    pandas.DataFrame(rows).to_csv("data.csv", index=False)
    cli.train("--text review --target kind --new-head --lr 0.03 --epochs 20", data="data.csv")
    onnx.checker.check_model("trained.onnx", full_check=True)
    cli(f"run trained.onnx --data {write_rows([{'review': row['review']} for row in rows])} --out predictions.csv")
    table = pandas.read_csv("predictions.csv")
    assert list(table["prediction"]) == [row["kind"] for row in rows]
    run = runner("trained.onnx")
    wanted = [np.exp(log_softmax(run(tokenizer.encode(row["review"]).ids)))[0] for row in rows]
    np.testing.assert_allclose(table["probability_no"], wanted, atol=1e-5)


def test_pooling_needs_hidden_states(cli, tokenizer):
    options = write_task("classes")
    write_model(causal=False)
    cli.fails(f"train model.onnx --data data.jsonl {options} --out a.onnx", "no bare encoder", "--output")
    cli.train(f"{options} --loss cross-entropy --output last_hidden_state --steps 1", data="data.jsonl")
    cli("run trained.onnx --data data.jsonl --out predictions.csv")
    assert set(pandas.read_csv("predictions.csv")["prediction"]) <= {"a", "b"}


def test_a_classifiers_head_is_not_taken_for_something_else(cli, tokenizer):
    cli.train(f"{write_task('classes')} --steps 0", data="data.jsonl")
    model = onnx.load("trained.onnx")
    del model.metadata_props[:]
    onnx.save(model, "model.onnx")
    Path("config.json").write_text('{"id2label": {"0": "b", "1": "a"}}')
    call = "train model.onnx --data data.jsonl --text review --target stars --out a.onnx"
    cli.fails(call, "as its config.json says", "--classes b,a", status=2)
    cli.fails(f"{call} --new-head --pooling first", "--pooling is for a bare encoder", status=2)
    cli(f"{call} --classes b,a")
    cli.fails(f"train model.onnx --data {write_rows(rows_of(['anchor', 'positive']))} --out b.onnx", "no embedding")
