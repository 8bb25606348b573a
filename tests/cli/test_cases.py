"""Small graphs of the kinds that trainers get wrong, each with an answer that can be checked on paper.

The loss `dot` with a target of ones is the sum of the output.
"""

import numpy as np
import pytest
from pytest import approx

DESCENT = "--optimizer sgd --lr 1 --no-shuffle"  # so that each step subtracts the gradient


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize("uses", [1, 2, 5])
@pytest.mark.parametrize("parts", [1, 2])
def test_a_weight_used_many_times_sums_its_gradients(cli, uses, parts):
    products = " ".join(f"x{i + 1} = Mul(x{i}, w)" for i in range(uses))
    cli.model(f"g (float[N] x0) => (float[N] x{uses}) {{ {products} }}", w=[0.5])
    cli.data(x0=[1.0, 1.0], target=[0.25, 0.75])
    assert 0.5 - cli.train(f"--loss dot {DESCENT} --micro-batches {parts}").weights["w"] == uses * 0.5 ** (uses - 1)


@pytest.mark.parametrize("options", ["", "--disable-pass fuse"])
def test_a_frozen_mask_is_not_overwritten(cli, options):
    cli.model("g (float[N,3] x) => (float[N,3] y) { h = Mul(x, w)  y = Mul(h, mask) }", w=ones(3), mask=[1.0, 0, 2])
    cli.data(x=[[1.0, 2, 3]], target=ones(1, 3))
    weights = cli.train(f"--loss dot {DESCENT} --steps 2 --freeze mask {options}").weights
    assert (1 - weights["w"]).tolist() == [2, 0, 12]
    assert weights["mask"].tolist() == [1, 0, 2]


def test_a_maximum_forgets_the_last_batch_and_the_evaluation(cli):
    cli.model("g (float[N,2] x) => (float[N,1] y) { h = Mul(x, w)  y = ReduceMax<axes=[1]>(h) }", opset=17, w=ones(2))
    cli.data(x=[[1.0, 5], [7, 2]], target=ones(2))
    cli.data(path="val.npz", x=[[0.0, 9]], target=ones(1))
    trained = cli.train("--loss dot --optimizer sgd --lr 0.001 --no-shuffle --batch-size 1 --epochs 2 --val val.npz")
    assert trained.weights["w"] == approx([1 - 0.014, 1 - 0.010])


def test_repeated_and_negative_indices_add_up(cli):
    cli.model("g (int64[N] i) => (float[N,2] y) { y = Gather(table, i) }", table=ones(4, 2))
    cli.data(i=[1, 1, -1], target=ones(3, 2))
    assert cli.grad("--loss dot")["table"].tolist() == [[0, 0], [2, 2], [0, 0], [1, 1]]


def test_layer_norm_needs_no_saved_outputs(cli):
    cli.model("g (float[N,3] x) => (float[N,3] y) { y = LayerNormalization<epsilon=1e-12>(x, scale) }", scale=ones(3))
    cli.data(x=[[1.0, 2, 3]], target=[[1.0, 0, 0]])
    assert cli.grad("--loss dot --wrt x")["x"][0] == approx([0.204124, -0.408248, 0.204124], abs=1e-6)


def test_ignored_labels_leave_the_mean(cli):
    cli.model("g (float[N,3] x) => (float[N,3] y) { y = Add(x, b) }", b=np.zeros(3, np.float32))
    cli.data(x=0 * ones(3, 3), target=[0, -100, 2])
    assert cli.eval("--loss cross-entropy")["loss"] == approx(1.098612)
    assert cli.grad("--loss cross-entropy --wrt x")["x"] * 6 == approx(np.array([[-2, 1, 1], [0, 0, 0], [1, 1, -2]]))


def test_a_batch_with_no_valid_label_adds_nothing(cli):
    cli.model("g (float[N,2] x) => (float[N,2] y) { y = Add(x, b) }", b=[1.0, 2])
    cli.data(x=ones(2, 2), target=[-100, -100])
    trained = cli.train(f"--loss cross-entropy {DESCENT}")
    assert trained.losses == [0]
    assert trained.weights["b"].tolist() == [1, 2]


@pytest.mark.parametrize("parts", [1, 2, 4, 6, 9])
def test_a_mean_is_over_the_valid_labels_of_all_parts(cli, parts):
    cli.model("g (float[N,2] x) => (float[N,2] y) { y = Add(x, b) }", b=[0.0, 0])
    cli.data(x=0 * ones(6, 2), target=[0, -100, -100, 1, 1, 1])
    trained = cli.train(f"--loss cross-entropy {DESCENT} --micro-batches {parts}")
    assert -trained.weights["b"] == approx([0.25, -0.25])
    assert trained.losses == approx([np.log(2)])


def test_a_short_last_batch_has_its_own_mean(cli):
    cli.model("g (float[N] x) => (float[N] y) { y = Mul(x, w) }", w=[1.0])
    cli.data(x=[1.0, 2, 3, 4, 5], target=0 * ones(5))
    assert cli.train("--loss mse --lr 0 --batch-size 4 --no-shuffle").losses == [7.5, 25]
    assert cli.eval("--loss mse --batch-size 4") == {"loss": 11}


def test_two_batch_sizes_share_one_weight(cli):
    cli.model("g (float[N,2,3] x) => (float[N,2,1] y) { y = MatMul(x, w) }", w=0 * ones(3, 1))
    cli.data(x=ones(4, 2, 3), target=ones(4, 2, 1))
    for steps, total in [(1, 6), (2, 6 + 2), (3, 6 + 2 + 6)]:
        assert (cli.train(f"--loss dot {DESCENT} --batch-size 3 --steps {steps}").weights["w"] == -total).all()


@pytest.mark.parametrize(("condition", "gradient"), [(True, 2), (False, 6)])
def test_a_branch_reads_a_weight_of_the_outer_graph(cli, condition, gradient):
    cli.model(
        """g (bool c, float[1] x) => (float[1] y) {
          y = If(c) <then_branch = t () => (float[1] a) { a = Mul(w, x) },
                     else_branch = e () => (float[1] b) { b = Mul(w, w) }> }""",
        w=[3.0],
    )
    cli.data(c=condition, x=[2.0], target=[1.0])
    assert cli.grad("--loss dot")["w"] == gradient
    assert cli.train(f"--loss dot {DESCENT}").weights["w"] == 3 - gradient


SCAN = """s = Scan(zero, x) <num_scan_inputs = 1, scan_input_axes = [1],
  body = step (float[1] before, float[1] item) => (float[1] after) { p = Mul(w, before)  after = Add(p, item) }>"""
LOOP = """three = Constant<value_int = 3>()
  s = Loop(three, "", zero) <body = step (int64 i, bool go, float[1] before) => (bool again, float[1] after) {
    again = Identity(go)  item = Gather<axis = 1>(x, i)  p = Mul(w, before)  after = Add(p, item) }>"""


@pytest.mark.parametrize("recurrence", [SCAN, LOOP], ids=["scan", "loop"])
@pytest.mark.parametrize("in_function", [False, True])
def test_a_recurrence_is_differentiated_through_time(cli, recurrence, in_function):
    body = f"zero = Constant<value_floats = [0.0]>()  {recurrence}"
    graph = '<ir_version: 10, opset_import: ["": 21, "my": 1]> g (float[1,3] x) => (float[1] s)'
    function = f'<domain: "my", opset_import: ["": 21]> Recur (x, w) => (s) {{ {body} }}'
    cli.model(f"{graph} {{ s = my.Recur(x, w) }} {function}" if in_function else f"{graph} {{ {body} }}", w=[2.0])
    cli.data(x=[[1.0, 2, 3]], target=[1.0])
    assert cli.run()["s"] == 11
    assert {k: v.tolist() for k, v in cli.grad("--loss dot --wrt '*'").items()} == {"w": [6], "x": [[4, 2, 1]]}
    assert cli.train(f"--loss dot {DESCENT}").weights["w"] == 2 - 6


@pytest.mark.parametrize(
    ("node", "weights", "x", "outputs", "gradients"),
    [
        ('Resize(x, "", scales)', {"scales": [1.0, 1, 2, 2]}, ones(1, 1, 2, 2), 16, {"x": [4] * 4}),
        ("ConvTranspose(x, w)", {"w": [[[[1.0, 2], [3, 4]]]]}, 2 * ones(1, 1, 1, 1), 4, {"x": [10], "w": [2] * 4}),
        ("Atan(x)", {}, [1.0], 1, {"x": [0.5]}),
        ("ReduceMin(x)", {}, [[3.0, 1, 2]], 1, {"x": [0, 1, 0]}),
    ],
)
def test_rarer_operators_have_gradients(cli, node, weights, x, outputs, gradients):
    cli.model(f"g (float[] x) => (float[] y) {{ y = {node} }}", **weights)
    cli.data(x=x, target=ones(1, outputs))
    found = cli.grad("--loss dot " + " ".join(f"--wrt {name}" for name in gradients))
    assert {name: value.ravel().tolist() for name, value in found.items()} == gradients


def test_a_float16_models_small_gradients_do_not_underflow(cli):
    cli.model("g (float16[N] x) => (float16[N] y) { y = Mul(x, w) }", w=np.ones(1, np.float16))
    cli.data(x=np.ones(1024, np.float16), target=np.full(1024, 2.0**-30, np.float32))
    assert cli.grad("--loss dot")["w"] == 2.0**-20
