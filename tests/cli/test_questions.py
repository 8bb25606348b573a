"""What is asked, how it is answered, and what the trained file remembers."""

import json
import shlex

import numpy as np
import onnx
import pytest
from onnx.helper import set_model_props
from small_models import drawn

X = drawn(0, x=(6, 4))["x"]
W = drawn(1, a=(4, 4), b=(4, 4), c=(4, 4), v=(4,), u=(4,))
RUN = "model.onnx --data data.npz --loss mse"
TRAIN = f"train {RUN} --out out.onnx --log log.jsonl"


def write(cli, body, producer="pytorch", **initializers):
    header = f'<ir_version: 10, opset_import: ["": 21], producer_name: "{producer}">'
    cli.data(x=X, target=X[::-1] + 1)
    return cli.model(f"{header} g (float[N,4] x) => (float[N,4] y) {{ {body} }}", **initializers)


def write_stack(cli):
    """From TorchScript: two layers that each have a tensor which may be a buffer, and another such at the end."""
    layers = """["/layers.0/MatMul"] a = MatMul(x, "layers.0.weight") b = Mul(a, "layers.0.spread")
        c = MatMul(b, "layers.1.weight") d = Mul(c, "layers.1.spread") e = MatMul(d, head) y = Div(e, range)"""
    tensors = {
        f"layers.{i}.{kind}": W[key]
        for i, keys in enumerate(["av", "bu"])
        for kind, key in zip(["weight", "spread"], keys, strict=True)
    }
    write(cli, layers, head=W["c"], range=W["u"] + 2, **tensors)


def plan(cli, options="", model="model.onnx"):
    return json.loads(cli(f"plan {model} --data data.npz --loss mse --json {options}").stdout)


def trainable(cli, options="", model="model.onnx"):
    found = plan(cli, options, model)
    assert found["questions"] == []
    return {parameter["name"] for parameter in found["parameters"] if parameter["trainable"]}


def test_questions_come_together_grouped_and_before_any_work(cli):
    write_stack(cli)
    cli.fails(
        TRAIN,
        "2 questions",
        "'layers.0.spread', 'layers.1.spread'",
        "--freeze 'layers.*.spread'",
        "--unfreeze range",
        status=2,
    )
    questions = plan(cli)["questions"]
    assert [question["tensors"] for question in questions] == [["layers.0.spread", "layers.1.spread"], ["range"]]
    for choice in (0, 1):
        answers = " ".join(question["options"][choice] for question in questions)
        assert ("range" in trainable(cli, answers)) == (choice == 0)
    cli.fails(f"plan {RUN} --emit step.onnx", "2 questions", status=2)


def test_the_trained_file_remembers_the_answers_and_no_other_option(cli):
    write_stack(cli)
    cli.train("--loss mse --unfreeze '*.spread' --freeze range --freeze head")
    expected = {"layers.0.weight", "layers.1.weight", "layers.0.spread", "layers.1.spread", "head"}
    assert trainable(cli, model="trained.onnx") == expected
    assert trainable(cli, "--unfreeze range", "trained.onnx") == {*expected, "range"}


def test_a_frozen_backbone_answers_nothing(cli):
    write_stack(cli)
    cli.train("--loss mse --freeze 'layers.*' --freeze range")
    assert len(plan(cli, model="trained.onnx")["questions"]) == 1


@pytest.mark.parametrize(
    "command", [f"eval {RUN}", f"grad {RUN} --wrt head --out g.npz", f"{TRAIN} --trainable head", f"{TRAIN} --lora 1"]
)
def test_a_command_asks_only_what_changes_its_result(cli, command):
    write_stack(cli)
    cli(command)


def test_a_file_with_nothing_asked_gets_no_metadata(cli):
    write(cli, "y = MatMul(x, w)", w=W["a"])
    assert "training 16 numbers in 'w'" in cli.train("--loss mse").stderr
    assert not onnx.load("trained.onnx").metadata_props


@pytest.mark.parametrize("key", ["gradloom.answers", "gradloom.record"])
@pytest.mark.parametrize(
    ("text", "word"), [("{", "damaged"), ('{"version": 1}', "damaged"), ('{"version": 2}', "upgrade")]
)
def test_metadata_that_cannot_be_read_is_refused(cli, key, text, word):
    model = write(cli, "y = MatMul(x, w)", w=W["a"])
    set_model_props(model, {key: text})
    onnx.save(model, "model.onnx")
    cli.fails(TRAIN, key, word)


def test_an_answer_survives_the_shell(cli):
    name = "it's [a] $name*"
    write(cli, f'["/fc/MatMul"] h = MatMul(x, w) y = Div(h, "{name}")', w=W["a"], **{name: W["u"] + 2})
    (question,) = plan(cli)["questions"]
    assert shlex.split(question["options"][1]) == ["--freeze", name]
    assert trainable(cli, question["options"][1]) == {"w"}


def test_a_record_decides_everything(cli):
    body = "a = MatMul(x, fixed) s = Identity(a) b = MatMul(s, cold) c = Mul(b, odd) d = MatMul(x, w) y = Add(c, d)"
    model = write(cli, body, fixed=W["a"], cold=W["b"], odd=W["v"], w=W["c"])
    record = {"version": 1, "parameters": ["odd", "w"], "frozen": ["cold"], "detached": ["s"]}
    set_model_props(model, {"gradloom.record": json.dumps(record)})
    onnx.save(model, "model.onnx")
    assert trainable(cli) == {"odd", "w"}
    assert trainable(cli, "--unfreeze 'c*'") == {"odd", "w", "cold"}
    assert not cli.grad("--loss mse --wrt fixed")["fixed"].any()
    cli.fails(f"{TRAIN} --freeze '*' --unfreeze cold", "--trainable", status=2)


@pytest.mark.parametrize("second", [W["b"], W["a"].T.copy()])
def test_tied_tensors_are_one_weight(cli, second):
    is_transposed = (second == W["a"].T).all()
    body = "h = MatMul(x, a) t = Tanh(h) y = MatMul(t, b)"
    write(cli, f"b = {'Transpose' if is_transposed else 'Identity'}(a) {body}", "", a=W["a"])
    expected = cli.train("--loss mse --steps 3").weights["a"]
    write(cli, body, "", a=W["a"], b=second)
    weights = cli.train("--loss mse --steps 3 --tie a,b").weights
    np.testing.assert_allclose(weights["a"], expected, rtol=1e-5)
    assert (weights["b"] == (weights["a"].T if is_transposed else weights["a"])).all()
    cli.fails(f"{TRAIN} --tie a,c", "--tie 'c' matches no")
    cli.fails(f"{TRAIN} --tie a", "A,B", status=2)


def test_an_untied_tensor_is_a_weight_for_each_use(cli):
    write(cli, "h = MatMul(x, a) y = MatMul(h, b)", "", a=W["a"], b=W["a"])
    expected = cli.train("--loss mse --steps 3").weights
    write(cli, "h = MatMul(x, a) y = MatMul(h, a)", "", a=W["a"])
    weights = cli.train("--loss mse --steps 3 --untie a").weights
    np.testing.assert_allclose([weights["a"], weights["a_2"]], [expected["a"], expected["b"]], rtol=1e-5)


def test_a_merge_that_may_be_a_tie_is_a_question(cli):
    first, second = "onnx::MatMul_8", "onnx::MatMul_9"
    body = f'"{second}" = Identity("{first}") ["/a/MatMul"] h = MatMul(x, "{first}")'
    body += f' ["/b/MatMul"] y = MatMul(h, "{second}")'
    write(cli, body, **{first: W["a"]})
    shared, apart = plan(cli)["questions"][0]["options"]
    assert trainable(cli, apart) == {first, second}
    cli.train(f"--loss mse {shared}")
    assert trainable(cli, model="trained.onnx") == {first}
    write(cli, body.replace("/b/", "/a_1/"), **{first: W["a"]})
    assert trainable(cli) == {first}


def test_a_head_that_begins_with_the_embedding_is_tied_to_it(cli):
    text = "g (int64[N] i) => (float[N,4] y) {{ {} e = Gather(table, i) h = MatMul(e, widen) y = MatMul(h, head) }}"
    cli.data(i=[0, 3, 3, 1, 2, 0], target=X)
    table, widen, rest = W["a"][:, :3].copy(), W["b"][:3], W["c"][:1]
    cli.model(text.format("t = Transpose(table) head = Concat<axis=0>(t, rest)"), table=table, widen=widen, rest=rest)
    expected = cli.train("--loss mse --steps 3").weights
    cli.model(text.format(""), table=table, widen=widen, head=np.concatenate([table.T, rest]))
    head = cli.train("--loss mse --steps 3").weights["head"]
    np.testing.assert_allclose(head, np.concatenate([expected["table"].T, expected["rest"]]), rtol=1e-5)


def test_weights_inside_functions_train_in_place(cli):
    def function(name, values):
        constant = f"w = Constant<value = float[4,4] {{{', '.join(map(str, values.ravel()))}}}>()"
        return f'<domain: "f", opset_import: ["": 21]> {name} (a) => (z) {{ {constant} z = MatMul(a, w) }}'

    write(cli, "h = MatMul(x, a) t = MatMul(h, b) y = MatMul(t, b)", "", a=W["a"], b=W["b"])
    cli.train("--loss mse --steps 3 --lr 0.1")
    expected = cli.run(model="trained.onnx")["y"]
    outer = '<domain: "f", opset_import: ["f": 1]> Twice (a) => (z) { t = f.B(a) z = f.B(t) }'
    header = '<ir_version: 10, opset_import: ["": 21, "f": 1], producer_name: "jax2onnx">'
    cli.model(
        f"{header} g (float[N,4] x) => (float[N,4] y) {{ h = f.A(x) y = f.Twice(h) }} "
        f"{function('A', W['a'])} {function('B', W['b'])} {outer}"
    )
    assert cli.train("--loss mse --steps 3 --lr 0.1").weights == {}
    onnx.checker.check_model("trained.onnx", full_check=True)
    np.testing.assert_allclose(cli.run(model="trained.onnx")["y"], expected, rtol=1e-4, atol=1e-6)
