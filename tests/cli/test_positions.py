"""Padding does not count, and a causal model is not taught to copy its input."""

import numpy as np
import pytest
from pytest import approx
from small_models import drawn

RANDOM = np.random.default_rng(0)
MASK = (np.arange(5) < np.array([[5], [2], [4], [3]])).astype(np.int64)
IDS = RANDOM.integers(1, 7, MASK.shape) * MASK
LABELS = RANDOM.integers(7, size=MASK.shape)
LOSS = "--loss cross-entropy"


def write(cli, mask="attention_mask", ids="input_ids", causal=0, pads_with=0):
    cli.model(
        f"""g (int64[N,T] {ids}, int64[N,T] {mask}) => (float[N,T,7] y) {{
            e = Gather(table, {ids}) is_padding = Equal({mask}, padding) rows = Unsqueeze(is_padding, axes)
            hidden = Where(rows, low, zero)
            a = Attention<q_num_heads=1, kv_num_heads=1, is_causal={causal}>(e, e, e, hidden)
            h = Add(e, a) y = MatMul(h, head) }}""",
        opset=23, padding=pads_with, axes=[1, 2], low=-1e9, zero=0.0, **drawn(0, table=(7, 4), head=(4, 7)),
    )  # fmt: skip
    return {ids: IDS, mask: MASK ^ pads_with}


def measured(cli, inputs, target, options=LOSS):
    cli.data(**inputs, target=target)
    return cli.eval(options)["loss"]


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("names", [{}, {"mask": "keep", "ids": "words"}, {"mask": "pad", "pads_with": 1}])
def test_padding_does_not_count(cli, names, causal):
    inputs = write(cli, causal=causal, **names)
    expected = measured(cli, inputs, np.where(MASK, LABELS, -100), f"{LOSS} --padding-mask none")
    assert measured(cli, inputs, LABELS) == approx(expected)
    assert cli.train(f"{LOSS} --micro-batches 2").losses == approx([expected])
    assert measured(cli, inputs, LABELS, f"{LOSS} --padding-mask none") != approx(expected)
    values = RANDOM.random((*MASK.shape, 7), np.float32)
    squares = (cli.run()["y"] - values) ** 2
    assert measured(cli, inputs, values, "--loss mse") == approx(squares[MASK == 1].mean())


def test_a_flag_for_each_token_is_no_mask(cli):
    text = """g (int64[N,T] ids, int64[N,T] flags) => (float[N,T,7] y) {
        e = Gather(table, ids) f = Gather(kinds, flags) y = Add(e, f) }"""
    cli.model(text, **drawn(0, table=(7, 7), kinds=(2, 7)))
    inputs = {"ids": IDS, "flags": MASK}
    assert measured(cli, inputs, LABELS) == measured(cli, inputs, LABELS, f"{LOSS} --padding-mask none")


def test_a_mask_that_the_model_does_not_take_is_a_question(cli):
    cli.model("g (int64[N,T] ids) => (float[N,T,7] y) { y = Gather(table, ids) }", **drawn(0, table=(7, 7)))
    inputs = {"ids": IDS, "attention_mask": MASK}
    expected = measured(cli, inputs, np.where(MASK, LABELS, -100))
    assert measured(cli, inputs, LABELS, f"{LOSS} --padding-mask attention_mask") == approx(expected)
    cli.fails(f"eval model.onnx --data data.npz {LOSS}", "--padding-mask attention_mask", status=2)


@pytest.mark.parametrize(
    "target", [IDS, np.where(MASK, IDS, -100), np.roll(IDS, -1, 1) * (np.arange(5) < 4) - 100 * (np.arange(5) == 4)]
)
def test_a_causal_model_predicts_the_next_token_however_its_labels_come(cli, target):
    inputs = write(cli, causal=1)
    shifted = np.pad(np.where(MASK, IDS, -100)[:, 1:], [(0, 0), (0, 1)], constant_values=-100)
    assert measured(cli, inputs, target) == approx(measured(cli, inputs, shifted))


def test_a_model_that_sees_ahead_keeps_labels_that_repeat_its_input(cli):
    inputs = write(cli)
    assert measured(cli, inputs, IDS) == measured(cli, inputs, IDS, f"{LOSS} --no-shift-labels")
    assert measured(cli, inputs, IDS) != measured(cli, inputs, IDS, f"{LOSS} --shift-labels")


@pytest.mark.parametrize("shape", [(4, 5), (4, 1, 1, 5), (4, 1, 5, 5)])
@pytest.mark.parametrize("is_additive", [False, True])
def test_the_shape_and_the_values_of_a_mask_may_be_any_usual_ones(cli, shape, is_additive):
    bias = "hidden = Identity(m)" if is_additive else "on = Cast<to=9>(m) hidden = Where(on, zero, low)"
    cli.model(
        f"""g (int64[N,5] input_ids, float[N,{",".join(map(str, shape[1:]))}] attention_mask) => (float[N,5,7] y) {{
            e = Gather(table, input_ids) m = Reshape(attention_mask, rows) {bias}
            a = Attention<q_num_heads=1, kv_num_heads=1>(e, e, e, hidden) h = Add(e, a) y = MatMul(h, head) }}""",
        opset=23, rows=[0, 1, -1, 5], low=-1e9, zero=0.0, **drawn(0, table=(7, 4), head=(4, 7)),
    )  # fmt: skip
    mask = np.broadcast_to(MASK.reshape(4, *[1] * (len(shape) - 2), 5), shape)
    inputs = {"input_ids": IDS, "attention_mask": np.float32((mask - 1) * 1e4 if is_additive else mask)}
    expected = measured(cli, inputs, np.where(MASK, LABELS, -100), f"{LOSS} --padding-mask none")
    answer = "--padding-mask attention_mask" if is_additive and len(shape) > 2 else ""
    assert measured(cli, inputs, LABELS, f"{LOSS} {answer}") == approx(expected)


def test_an_attention_mask_that_is_true_for_the_padding(cli):
    inputs = write(cli, pads_with=1)
    assert measured(cli, inputs, LABELS) == approx(measured(cli, inputs, np.where(MASK, LABELS, -100)))


def test_positions_that_are_blanked_to_be_filled_in_count(cli):
    text = """g (int64[N,T] ids, bool[N,T] masked) => (float[N,T,7] y) { shown = Where(masked, blank, ids)
        e = Gather(table, shown) y = Attention<q_num_heads=1, kv_num_heads=1>(e, e, e) }"""
    cli.model(text, opset=23, blank=0, **drawn(0, table=(7, 7)))
    inputs = {"ids": LABELS, "masked": np.indices(MASK.shape).sum(0) % 2 == 0}
    target = np.where(inputs["masked"], LABELS, -100)
    assert measured(cli, inputs, target) == measured(cli, inputs, target, f"{LOSS} --padding-mask none") > 0


@pytest.mark.parametrize(
    ("name", "ports", "hides"),
    [
        ("ids", "", "zero = Constant<value = int64 {0}>() pads = Equal(ids, zero)"),
        ("lengths", ", int64[N] lengths", "column = Unsqueeze(lengths, one) pads = GreaterOrEqual(places, column)"),
    ],
)
def test_padding_that_the_model_works_out_is_a_question(cli, name, ports, hides):
    body = f"{hides} read = Where(pads, one, ids) y = Gather(table, read)"
    cli.model(
        f"g (int64[N,5] ids{ports}) => (float[N,5,7] y) {{ {body} }}",
        one=[1],
        places=np.arange(5),
        **drawn(0, table=(7, 7)),
    )
    inputs = {"ids": IDS, "lengths": MASK.sum(1)}
    expected = measured(cli, inputs, np.where(MASK, LABELS, -100))
    assert measured(cli, inputs, LABELS, f"{LOSS} --padding-mask {name}") == approx(expected)
    cli.fails(f"eval model.onnx --data data.npz {LOSS}", f"--padding-mask {name}", status=2)


def test_a_second_mask_that_leaves_out_more_is_a_question(cli):
    cli.data(**write(cli), loss_mask=MASK * (np.arange(5) > 0), target=LABELS)
    cli.fails(f"eval model.onnx --data data.npz {LOSS}", "--padding-mask loss_mask", status=2)


def test_labels_that_repeat_most_of_the_input_are_a_question(cli):
    cli.data(**write(cli, causal=1), target=np.where(np.arange(20).reshape(4, 5) == 0, 0, IDS))
    cli.fails(f"eval model.onnx --data data.npz {LOSS}", "most of", "--shift-labels", status=2)


def test_validation_labels_that_are_shifted_the_other_way_are_refused(cli):
    inputs = write(cli, causal=1)
    cli.data(**inputs, target=IDS)
    cli.data(path="val.npz", **inputs, target=np.roll(IDS, -1, 1))
    cli.fails(f"train model.onnx --data data.npz --val val.npz {LOSS} --out o.onnx", "holds the next token")
