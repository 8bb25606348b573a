import copy
import random
from pathlib import Path

import gradloom
import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


class Net(nn.Module):
    """A module made of a function and named parts. A part that is a plain tensor becomes a buffer."""

    def __init__(self, compute, **parts):
        super().__init__()
        self.compute = compute
        for name, part in parts.items():
            (self.__setattr__ if isinstance(part, nn.Module | nn.Parameter) else self.register_buffer)(name, part)

    def forward(self, x):
        return self.compute(self, x)


def after_linear(function):
    return Net(lambda net, x: function(net, net.layer(x)), layer=nn.Linear(4, 4))


def first(result):
    return result if isinstance(result, torch.Tensor) else first(result[0])


class NoDropout(torch.utils._python_dispatch.TorchDispatchMode):
    """Replaces each mask by its mean."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        is_mask = function == torch.ops.aten.bernoulli_.float
        return args[0].fill_(args[1]) if is_mask else function(*args, **(kwargs or {}))


def assert_same(file, model, inputs, call=None):
    """The same weights, outputs in inference, and gradients in training."""
    call = call or model
    for name, parameter in model.named_parameters():
        np.testing.assert_array_equal(file.weights[name], parameter.detach())
    model.eval()
    np.testing.assert_allclose(file.run(*inputs)[0], first(call(*inputs)).detach(), rtol=1e-3, atol=1e-5)
    model.train()
    with NoDropout():
        output = first(call(*inputs))
    target = torch.randn_like(output)
    functional.mse_loss(output, target).backward()
    expected = {name: p.grad.numpy() for name, p in model.named_parameters() if p.grad is not None}
    file.assert_gradients(inputs, target.numpy(), expected)


def test_the_record_says_what_trains(exported):
    def compute(net, x):
        h = net.frozen(net.embedding(x)) * net.mean * (1.0 + net.eps)
        with torch.no_grad():
            taught = net.teacher(h)
        return net.head(h) + 3 * net.probe(h.detach()) + taught * h.data[..., :3]

    layers = {name: nn.Linear(6, 3) for name in ("head", "probe", "teacher", "unused")}
    layers |= {"frozen": nn.Linear(6, 6).requires_grad_(False), "embedding": nn.Embedding(5, 6, padding_idx=-1)}
    net = Net(compute, **layers, mean=torch.rand(6), eps=nn.Parameter(torch.zeros(1)))
    file = exported(net, torch.randint(5, (1, 3)))
    assert file.record["frozen"] == ["frozen.weight", "frozen.bias"]
    assert file.record["parameters"] == [name for name, p in net.named_parameters() if p.requires_grad]
    assert file.record["padding_rows"].keys() <= {node.output[0] for node in file.nodes("Gather")}
    assert list(file.record["padding_rows"].values()) == [4]
    assert set(file.record["detached"]) <= {node.output[0] for node in file.nodes("Identity")}
    assert (file.inputs, file.outputs) == ({"x": ["batch", "x_length"]}, ["output"])
    assert __file__.encode() not in Path("model.onnx").read_bytes()
    assert_same(file, net, [torch.randint(5, (7, 4))])


def test_tied_parameters_are_one_and_equal_ones_are_not(exported):
    tower = nn.Sequential(nn.Embedding(12, 6), nn.LayerNorm(6), nn.Linear(6, 12))
    tower[2].weight = tower[0].weight
    net = Net(lambda net, x: net.left(x[:, :2]) + net.right(x[:, 2:4]), left=tower, right=copy.deepcopy(tower))
    file = exported(net, torch.randint(12, (2, 4)))
    assert file.weights.keys() == dict(net.named_parameters()).keys()
    assert_same(file, net, [torch.randint(12, (5, 4))])


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_and_dropout_are_kept_and_the_model_is_untouched(exported, training):
    norm = nn.BatchNorm1d(8, eps=1e-3, momentum=0.25)
    net = nn.Sequential(nn.Linear(6, 8), norm, nn.Dropout(0.4), nn.Linear(8, 3)).train(training)
    net[3].train(not training)
    x = torch.randn(9, 6)
    state, generator = copy.deepcopy(net.state_dict()), torch.get_rng_state()
    file = exported(net, (x[:1],))
    assert [layer.training for layer in net] == [training] * 3 + [not training]
    assert torch.equal(generator, torch.get_rng_state())
    assert all(torch.equal(value, state[name]) for name, value in net.state_dict().items())
    assert all(parameter.grad is None for parameter in net.parameters())
    (node,) = file.nodes("BatchNormalization")
    assert node.input[1:] == ["1.weight", "1.bias", "1.running_mean", "1.running_var"]
    assert (file.attributes(node)["momentum"], file.attributes(node)["epsilon"]) == pytest.approx((0.75, 1e-3))
    assert {entry.key: entry.value for entry in node.metadata_props}["pkg.torch.onnx.name_scopes"].startswith(
        "['', '1'"
    )
    assert file.ratios() == [0.4]
    assert_same(file, net, [x])


def test_batch_norm_that_has_one_mode_is_arithmetic(exported):
    class AlwaysInference(nn.BatchNorm1d):
        def train(self, mode=True):
            return super().train(False)

    net = nn.Sequential(nn.Linear(4, 4), AlwaysInference(4), nn.Tanh(), nn.BatchNorm1d(4, track_running_stats=False))
    file = exported(net, torch.randn(5, 4))
    assert not file.nodes("BatchNormalization")
    assert_same(file, net, [torch.randn(8, 4)])


def per_sample(x):
    return (x.shape[0], 1, 1)


MASKS = {
    "functional": (lambda x: functional.dropout(x, 0.25), ()),
    "in place": (lambda x: functional.dropout(x, 0.25, inplace=True), ()),
    "channels": (lambda x: functional.dropout1d(x, 0.25), (2,)),
    "bernoulli_": (lambda x: x * x.new_empty(per_sample(x)).bernoulli_(0.75).div_(0.75), (1, 2)),
    "bernoulli": (lambda x: x * torch.bernoulli(torch.full(per_sample(x), 0.75)) / 0.75, (1, 2)),
    "floor": (lambda x: x.div(0.75) * (0.75 + torch.rand(per_sample(x))).floor_(), (1, 2)),
    "comparison": (lambda x: x * (torch.rand(len(x), 1, 4) > 0.25).float() / 0.75, (1,)),
    "masked_fill": (lambda x: x.masked_fill(torch.rand_like(x) < 0.25, 0) / 0.75, ()),
    "where": (lambda x: torch.where(torch.rand_like(x) >= 0.25, x / 0.75, 0.0), ()),
}


@pytest.mark.parametrize("spelling", MASKS)
def test_a_mask_becomes_a_dropout(exported, spelling):
    drop, shared = MASKS[spelling]
    file = exported(after_linear(lambda net, x: drop(x) if net.training else x), torch.randn(2, 3, 4))
    x = torch.randn(4000, 3, 4)
    kept = file.run(x, dropping=True)[0] / file.run(x)[0] * 0.75
    np.testing.assert_allclose(kept, kept.round(), atol=1e-5)
    assert kept.mean() == pytest.approx(0.75, abs=0.03)
    assert tuple(axis for axis in range(3) if not np.ptp(kept.round(), axis).any()) == shared


def test_masks_that_are_not_scaled(exported):
    def compute(net, x):
        if not net.training:
            return net.embedding(x)
        words = x.masked_fill(torch.rand(x.shape) < 0.25, 0)
        return net.embedding(words) * torch.empty(len(x), 1, 1).bernoulli_(0.5)

    net = Net(compute, embedding=nn.Embedding.from_pretrained(torch.tensor([[2.0], [3.0]])))
    file = exported(net, torch.ones(2, 3, dtype=torch.long))
    x = torch.ones(4000, 3, dtype=torch.long)
    assert set(file.run(x)[0].flat) == {3}
    dropped = file.run(x, dropping=True)[0]
    assert [(dropped == value).mean() for value in (0, 2, 3)] == pytest.approx([0.5, 0.125, 0.375], abs=0.03)


def test_noise_that_only_training_draws_is_switched(exported):
    file = exported(Net(lambda net, x: x + 3 * torch.randn_like(x) if net.training else x), torch.randn(2, 4))
    x = torch.ones(2000, 4)
    assert [file.run(x, dropping=mode)[0].std() for mode in (False, True)] == pytest.approx([0, 3], rel=0.05)


def test_a_branch_and_a_parameter_reached_through_a_list(exported):
    net = after_linear(
        lambda net, x: torch.cond(x.sum() > -1e6, lambda x: x.sin(), lambda x: x.cos(), (x * net.own[0],))
    )
    net.own = [net.layer.bias]
    file = exported(net, torch.randn(2, 4))
    assert_same(file, net, [torch.randn(3, 4)], lambda x: (net.layer(x) * net.layer.bias).sin())


def test_alpha_dropout(exported):
    file = exported(nn.AlphaDropout(0.25), torch.randn(2, 4))
    x = torch.ones(100, 4)
    np.testing.assert_array_equal(file.run(x)[0], x)
    np.testing.assert_allclose(np.unique(file.run(x, dropping=True)), nn.AlphaDropout(0.25)(x).unique(), rtol=1e-5)


def test_noise_of_both_modes_stays(exported):
    def compute(net, x):
        return functional.dropout(x + torch.randn_like(x), 0.5) + functional.dropout(x, 0.25, net.training)

    file = exported(after_linear(compute), torch.randn(2, 4))
    assert file.ratios() == [0.25]
    assert len(file.nodes("RandomNormalLike")) == len(file.nodes("RandomUniformLike")) == 1
    assert file.record["sample_axes"] == {"x": 0}


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers_with_time_first_and_states(exported, kind):
    def example(steps, count):
        return [torch.randn(steps, count, 3), *(torch.randn(4, count, 5) for _ in range(1 + (kind is nn.LSTM)))]

    def nested(x, *states):
        return x, states if kind is nn.LSTM else states[0]

    net = kind(3, 5, num_layers=2, dropout=0.3, bidirectional=True)
    file = exported(net, nested(*example(4, 1)))
    assert file.record["sample_axes"] == dict.fromkeys(
        ["input", "hx_0", "hx_1"] if kind is nn.LSTM else ["input", "hx"], 1
    )
    assert (file.ratios(), len(file.nodes(kind.__name__))) == ([0.3], 2)
    inputs = example(6, 3)
    expected = torch.utils._pytree.tree_leaves(net.eval()(*nested(*inputs)))
    for found, result in zip(file.run(*inputs), expected, strict=True):
        np.testing.assert_allclose(found, result.detach(), atol=1e-5)


def test_the_gradients_of_recurrent_layers_and_weight_norm(exported):
    parts = {"lstm": nn.LSTM(3, 5, 2, batch_first=True, dropout=0.1), "gru": nn.GRU(5, 4, bias=False, batch_first=True)}
    parts |= {"new": nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))}
    with pytest.warns(FutureWarning):
        parts |= {"old": nn.utils.weight_norm(nn.Linear(4, 2))}
    net = Net(lambda net, x: net.old(net.new(net.gru(net.lstm(x)[0])[0])), **parts)
    assert_same(exported(net, torch.randn(2, 4, 3)), net, [torch.randn(3, 6, 3)])


def test_nested_arguments_and_settings(exported):
    class Nested(nn.Linear):
        def forward(self, batch, pair, *, weight, temperature, twice=False):
            y = super().forward(batch["features"] * weight + pair[0] * pair[1]) / temperature
            return {"scores": y * (1 + twice), "none": None, "echo": [batch["features"], y, y]}

    x = torch.randn(4, 4)
    settings = {"temperature": torch.tensor(2.0), "twice": True, "weight": torch.rand(4)}
    file = exported(Nested(4, 2), ({"features": x}, (x + 1, x[:, :1] + 2)), kwargs=settings)
    assert file.record["sample_axes"] == {"features": 0, "pair_0": 0, "pair_1": 0, "weight_": None, "temperature": None}
    assert file.outputs == ["scores", "echo_0", "echo_1", "echo_2"]


def test_axes_can_be_given(exported):
    file = exported(nn.Linear(4, 2), torch.randn(3, 5, 4), sample_axes={"input": -2}, dynamic_axes={"input": []})
    assert (file.record["sample_axes"], file.inputs) == ({"input": 1}, {"input": [3, "batch", 4]})
    with pytest.raises(gradloom.ExportError, match="no input 'x'; its inputs are input"):
        exported(nn.Linear(4, 2), torch.randn(3, 4), sample_axes={"x": 0})


def test_a_length_that_the_model_branches_on_stays_fixed(exported):
    file = exported(after_linear(lambda net, x: x * 2 if x.shape[1] > 20 else x), torch.randn(2, 5, 4))
    assert file.inputs == {"x": ["batch", 5, 4]}


def test_a_batch_that_the_model_fixes_stays_fixed(exported):
    file = exported(after_linear(lambda net, x: x.view(2, 2, 2)), torch.randn(2, 4))
    assert (file.inputs, file.record["sample_axes"]) == ({"x": [2, 4]}, {})


class Reverse(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.view_as(x))
    backward = staticmethod(lambda context, gradient: -gradient)


class Double(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x * 2)
    backward = staticmethod(lambda context, gradient: gradient * 2)


def test_a_function_with_the_true_gradient_is_accepted(exported):
    net = after_linear(
        lambda net, x: torch.utils.checkpoint.checkpoint(torch.sin, Double.apply(x), use_reentrant=False)
    )
    assert_same(exported(net, torch.randn(2, 4)), net, [torch.randn(3, 4)])


def clipping_hook():
    net = nn.Linear(4, 4)
    net.bias.register_hook(lambda gradient: gradient.clamp(-100, 100))
    return net


def behind_zeros(layer):
    head = nn.Linear(4, 4)
    nn.init.zeros_(head.weight)
    return nn.Sequential(layer, head)


REFUSED = {
    "Function Reverse": lambda: behind_zeros(after_linear(lambda net, x: Reverse.apply(x))),
    "hook of the parameter 'bias'": clipping_hook,
    "'0' has momentum=None": lambda: nn.Sequential(nn.BatchNorm1d(4, momentum=None)),
    "'0' draws random numbers with randperm": lambda: nn.Sequential(
        after_linear(lambda net, x: x[:, torch.randperm(4)] if net.training else x)
    ),
    "'0' computes something else": lambda: behind_zeros(after_linear(lambda net, x: x if net.training else x.tanh())),
    "auxiliary": lambda: after_linear(lambda net, x: (x, x + 1) if net.training else x),
    "Python's or NumPy's": lambda: after_linear(lambda net, x: x * (random.random() < 2)),
    "changes 'parametrizations.weight.0._": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4)),
    "changes the parameter 'layer.bias'": lambda: after_linear(lambda net, x: x + net.layer.bias.data.clamp_(min=0)),
    "branches on a tensor's value": lambda: after_linear(lambda net, x: x if x.sum() > 0 else -x),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_would_train_differently_is_refused_by_name(exported, cause):
    net = REFUSED[cause]()
    state = copy.deepcopy(net.state_dict())
    with pytest.raises(gradloom.ExportError, match=cause):
        exported(net, torch.randn(3, 4))
    assert not list(Path().iterdir())
    assert all(torch.equal(value, state[name]) for name, value in net.state_dict().items())


def test_large_weights_go_to_a_file_named_after_its_contents(exported, monkeypatch):
    monkeypatch.setattr("gradloom._export.file.LARGEST_SINGLE_FILE", 1000)
    for _ in range(2):
        net = nn.Linear(30, 30)
        file = exported(net, torch.randn(2, 30))
    assert len(list(Path().glob("model.onnx.*.data"))) == 2
    assert Path("model.onnx").stat().st_size < 3600
    assert_same(file, net, [torch.randn(3, 30)])


def test_transformer_with_time_first(exported):
    net = nn.Transformer(8, 2, 1, 1, 16)
    file = exported(net, (torch.randn(5, 1, 8), torch.randn(5, 1, 8)))
    assert file.record["sample_axes"] == {"src": 1, "tgt": 1}
    assert file.ratios() == [0.1] * 10
    inputs = [torch.randn(4, 3, 8), torch.randn(6, 3, 8)]
    np.testing.assert_allclose(file.run(*inputs)[0], net.eval()(*inputs).detach(), atol=1e-5)


def tokens(count, length):
    mask = (torch.arange(length) < length - torch.arange(count)[:, None]).long()
    return {"input_ids": torch.randint(3, 30, (count, length)), "attention_mask": mask}


SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
WORDS = {"vocab_size": 30, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
WHISPER = {
    "encoder_ffn_dim": 8,
    "decoder_ffn_dim": 8,
    "decoder_layers": 1,
    "decoder_attention_heads": 2,
    "dropout": 0.1,
}
ARCHITECTURES = {
    "BertForMaskedLM": (WORDS | {"intermediate_size": 8}, tokens),
    "GPT2LMHeadModel": (WORDS, tokens),
    "LlamaForCausalLM": (WORDS | {"intermediate_size": 8, "num_key_value_heads": 1}, tokens),
    "T5ForConditionalGeneration": (
        WORDS | {"d_ff": 8, "d_kv": 8, "num_decoder_layers": 1},
        lambda count, length: tokens(count, length) | {"decoder_input_ids": torch.randint(3, 30, (count, length - 2))},
    ),
    "WhisperForConditionalGeneration": (
        WORDS | WHISPER | {"num_mel_bins": 4, "max_source_positions": 6, "decoder_start_token_id": 1},
        lambda count, length: {
            "input_features": torch.randn(count, 4, 12),
            "decoder_input_ids": torch.randint(3, 30, (count, length)),
        },
    ),
    "ViTForImageClassification": (
        {"intermediate_size": 8, "image_size": 8, "patch_size": 4},
        lambda count, _: {"pixel_values": torch.randn(count, 3, 8, 8)},
    ),
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_hugging_face(exported, name):
    settings, make_inputs = ARCHITECTURES[name]
    kind = getattr(transformers, name)
    net = kind(kind.config_class(**SIZES, **settings))
    file = exported(net, make_inputs(1, 5))
    inputs = make_inputs(3, 7)
    assert (file.record["sample_axes"], file.outputs[0]) == (dict.fromkeys(inputs, 0), "logits")
    assert_same(file, net, list(inputs.values()), lambda *tensors: net(**dict(zip(inputs, tensors, strict=True))))
