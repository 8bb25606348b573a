"""A NaN in the data is refused before training, unless the model is shown to deal with it."""

import numpy as np
import pytest

HANDLED = {
    "filled in": "m = IsNaN(x) f = Where(m, zero, x) y = MatMul(f, w)",
    "unequal to itself": "m = Equal(x, x) f = Where(m, x, zero) y = MatMul(f, w)",
    "filled in after scaling": "s = Mul(x, x) m = IsNaN(s) k = Not(m) f = Where(k, s, zero) y = MatMul(f, w)",
    "flagged too": "m = IsNaN(x) c = Cast<to=1>(m) f = Where(m, zero, x) s = Add(c, f) y = MatMul(s, w)",
    "one column": """a, b = Split<axis=1, num_outputs=2>(x) m = IsNaN(b) f = Where(m, zero, b)
                     c = Concat<axis=1>(a, f) y = MatMul(c, w)""",
}
UNHANDLED = {
    "only flagged": "m = IsNaN(x) c = Cast<to=1>(m) s = Add(c, x) y = MatMul(s, w)",
    "the wrong branch": "m = IsNaN(x) f = Where(m, x, zero) y = MatMul(f, w)",
    "another input": "m = IsNaN(other) f = Where(m, zero, other) s = Add(f, x) y = MatMul(s, w)",
    "after a layer": "h = MatMul(x, w) m = IsNaN(h) y = Where(m, zero, h)",
    "a part, after a layer": """a, b = Split<axis=1, num_outputs=2>(x) c = Concat<axis=1>(b, a) h = MatMul(c, w)
                                m = IsNaN(h) y = Where(m, zero, h)""",
    "beside the filled copy": "m = IsNaN(x) f = Where(m, zero, x) h = MatMul(f, w) y = Add(h, x)",
}
WHOLE = np.float32([[1, 2], [3, 4]])
HOLED = np.float32([[1, 2], [3, np.nan]])
TRAIN = "train model.onnx --data data.npz --loss mse --out trained.onnx"


def write(cli, nodes, x=HOLED, target=WHOLE):
    cli.model(f"g (float[N,2] x, float[N,2] other) => (float[N,2] y) {{ {nodes} }}", w=WHOLE, zero=0.0)
    cli.data(x=x, other=WHOLE, target=target)


@pytest.mark.parametrize("name", HANDLED)
def test_a_model_that_fills_in_its_input_trains(cli, name):
    write(cli, HANDLED[name])
    assert np.isfinite(cli.train("--loss mse --steps 2").losses).all()


@pytest.mark.parametrize("name", UNHANDLED)
def test_any_other_test_for_nan_is_no_excuse(cli, name):
    write(cli, UNHANDLED[name])
    cli.fails(TRAIN, "'x' holds nan in sample 1")


def test_the_model_does_not_excuse_its_target(cli):
    write(cli, HANDLED["filled in"], target=HOLED)
    cli.fails(TRAIN, "'target' holds nan in sample 1")


def test_a_loss_model_may_leave_out_missing_targets(cli):
    write(cli, "y = MatMul(x, w)", x=WHOLE, target=HOLED)
    nodes = "d = Sub(y, target) m = IsNaN(target) k = Where(m, zero, d) loss = ReduceSumSquare<keepdims=0>(k)"
    cli.model(f"g (float[N,2] y, float[N,2] target) => (float loss) {{ {nodes} }}", path="loss.onnx", zero=0.0)
    assert cli.train("--loss-model loss.onnx --steps 1").losses == [6**2 + 8**2 + 12**2]
