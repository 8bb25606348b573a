"""The options that choose what is trained and what is differentiated."""

import pytest

START = {"body.w": 2, "body.b": 1, "head.w": 5}


@pytest.fixture(autouse=True)
def two_layers(cli):
    cli.model(
        """g (float[N] x) => (float[N] y) {
          product = Mul(x, "body.w")  hidden = Add(product, "body.b")  [last] y = Mul(hidden, "head.w") }""",
        **{name: [float(value)] for name, value in START.items()},
    )
    cli.data(x=[3.0], target=[1.0])


@pytest.mark.parametrize(
    ("options", "gradients"),
    [
        ("", {"body.w": 15, "body.b": 5, "head.w": 7}),
        ("--freeze 'body.*'", {"head.w": 7}),
        ("--freeze body.b --freeze last", {"body.w": 15}),
        ("--trainable '*.w'", {"body.w": 15, "head.w": 7}),
        ("--trainable 'body.?' --freeze '*.w'", {"body.b": 5}),
        ("--output hidden", {"body.w": 3, "body.b": 1}),
    ],
)
def test_only_the_chosen_parameters_have_gradients_and_decay(cli, options, gradients):
    assert cli.grad(f"--loss dot {options}") == gradients
    weights = cli.train(f"--loss dot --optimizer sgd --lr 1 --weight-decay 0.5 {options}").weights
    assert weights == {k: start / 2 - gradients[k] if k in gradients else start for k, start in START.items()}


def test_a_stopped_gradient_leaves_what_is_before_it_and_says_so(cli):
    assert cli.grad("--loss dot --stop-gradient product") == {"body.w": 0, "body.b": 5, "head.w": 7}
    trained = cli.train("--loss dot --optimizer sgd --lr 1 --weight-decay 0.5 --stop-gradient product")
    assert trained.weights["body.w"] == 2
    assert "no gradient reaches 'body.w'" in trained.stderr


def test_wrt_names_inputs_and_parameters(cli):
    assert cli.grad("--loss dot --wrt x") == {"x": 10}
    assert cli.grad("--loss dot --wrt x --wrt 'head.*'") == {"x": 10, "head.w": 7}


@pytest.mark.parametrize("option", ["--freeze", "--trainable", "--stop-gradient", "--output", "--wrt"])
def test_a_name_that_matches_nothing_is_an_error(cli, option):
    cli.fails(f"grad model.onnx --data data.npz --loss dot --out out.npz {option} tail", "'tail'")


@pytest.mark.parametrize(
    ("option", "cause"), [("--freeze '*'", "no parameter to train"), ("--stop-gradient y", "no gradient reaches")]
)
def test_training_nothing_is_an_error(cli, option, cause):
    cli.fails(f"train model.onnx --data data.npz --loss dot --out out.onnx {option}", cause)


@pytest.mark.parametrize(
    ("option", "meant"),
    [
        ("--freeze haed.w", "head.w"),
        ("--trainable 'Boddy.*'", "body.b"),
        ("--reinit head", "head.w"),
        ("--output hiden", "hidden"),
        ("--stop-gradient products", "product"),
    ],
)
def test_a_mistyped_name_gets_a_suggestion(cli, option, meant):
    cli.fails(f"grad model.onnx --data data.npz --loss dot --out out.npz {option}", f"did you mean '{meant}'?")


def test_a_name_like_no_other_gets_no_suggestion(cli):
    assert "did you mean" not in cli.fails("grad model.onnx --data data.npz --loss dot --out out.npz --freeze encoder")
