"""Small graphs of the kinds that trainers get wrong, each with an answer that can be checked on paper."""


def test_a_weight_used_twice_sums_its_gradients(cli):
    cli.model("g (float[N] x) => (float[N] y) { h = Mul(x, w)  y = Mul(h, w) }", w=[2.0])
    cli.data(x=[3.0], target=[1.0])
    assert cli.grad("--loss dot")["w"] == 12
