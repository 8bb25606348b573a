"""Adapters in PEFT's format, for one small module as each exporter would have written it."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from pytest import approx
from safetensors.numpy import load_file, save_file

TRAIN = "train model.onnx --data data.npz --loss mse --out out.onnx"
PREFIX = "base_model.model."
Q, V, HEAD = "model.layers.0.self_attn.q_proj", "model.layers.0.self_attn.v_proj", "head"
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype(np.float32) / 2


# The module's state, as linear layers hold it. The matrices are square, so that only values show a wrong transpose.
STATE = {f"{Q}.weight": normal(4, 4), f"{Q}.bias": normal(4), f"{V}.weight": normal(4, 4)}
STATE |= {f"{HEAD}.weight": normal(4, 4), f"{HEAD}.bias": normal(4)}
X = normal(6, 4)


def scope(module):
    return "/" + module.replace(".", "/").replace("/0", ".0")


def in_genai(module):
    return module.replace("self_attn", "attn")


# For a module and its number: the names of the weight, of the bias and of the product's node.
EXPORTERS = {
    "dynamo": lambda module, n: (f"val_{n}", f"{module}.bias", f"node_MatMul_{n}"),
    "torchscript": lambda module, n: (f"onnx::MatMul_{n}", f"{module}.bias", f"{scope(module)}/MatMul"),
    "torchscript and a quantizer": lambda module, n: (
        f"onnx::MatMul_{n}_Q4",
        f"{module}.bias",
        f"{scope(module)}/MatMul_Q4",
    ),
    "dynamo and a quantizer": lambda module, n: (f"val_{n}_Q4", f"{module}.bias", f"node_MatMul_{n}_Q4"),
    "a module passed by": lambda module, n: (
        f"onnx::MatMul_{n}",
        f"{module}.bias",
        f"{scope(module).removeprefix('/model')}/MatMul",
    ),
    "genai": lambda module, n: (
        f"{in_genai(module)}.MatMul.weight",
        f"{in_genai(module)}.Add.bias",
        f"{scope(in_genai(module))}/MatMul",
    ),
    "conv1d": lambda module, n: (f"{module}.weight", f"{module}.bias", f"{scope(module)}/Gemm"),
    "nameless": lambda module, n: (f"w{n}", f"b{n}", f"product{n}"),
}
NAMED = [name for name in EXPORTERS if name != "nameless"]


def export(cli, exporter="torchscript", wrapper=""):
    lines, weights, x = [], {}, "x"
    for n, module in enumerate((Q, V, HEAD)):
        weight, bias, node = EXPORTERS[exporter](wrapper + module, n)
        weights[weight] = STATE[f"{module}.weight"].T.copy()
        lines.append(f'["{node}"] p{n} = {"Gemm" if exporter == "conv1d" else "MatMul"}({x}, "{weight}")')
        x = f"p{n}"
        if module != V:
            weights[bias] = STATE[f"{module}.bias"]
            node = node.rpartition("/")[0] + "/Add" if "/" in node else f"node_Add_{n}"
            lines.append(f'["{node}"] s{n} = Add({x}, "{bias}")')
            x = f"s{n}"
        lines.append(f"{'y' if module == HEAD else f't{n}'} = Tanh({x})")
        x = f"t{n}"
    model = cli.model(f"g (float[N,4] x) => (float[N,4] y) {{ {' '.join(lines)} }}", **weights)
    if exporter == "dynamo":
        for node, module in zip((n for n in model.graph.node if n.op_type == "MatMul"), (Q, V, HEAD), strict=True):
            helper.set_metadata_props(node, {"pkg.torch.onnx.name_scopes": str(["", module, "linear"])})
    if exporter == "dynamo and a quantizer":
        signature = "\n".join(f"p{n}: PARAMETER target='{name}'" for n, name in enumerate(STATE))
        helper.set_metadata_props(model.graph, {"pkg.torch.export.ExportedProgram.graph_signature": signature})
        for n, module in enumerate((Q, V, HEAD)):
            record = {"pkg.onnxscript.optimizer.folded_from": str([f"{module}.weight"])}
            helper.set_metadata_props(model.graph.value_info.add(name=f"val_{n}"), record)
    onnx.save(model, "model.onnx")
    cli.data(x=X, target=normal(6, 4))


def factors(rank=2, *modules):
    pairs = [{f"{m}.lora_A.weight": normal(rank, 4), f"{m}.lora_B.weight": normal(4, rank)} for m in modules or (Q, V)]
    return {name: factor for pair in pairs for name, factor in pair.items()}


def save_peft(tensors, **settings):
    Path("adapter").mkdir(exist_ok=True)
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 6, "use_dora": False, "lora_dropout": 0.1, "loftq_config": {}}
    Path("adapter/adapter_config.json").write_text(json.dumps(config | settings))
    save_file({PREFIX + name: value for name, value in tensors.items()}, "adapter/adapter_model.safetensors")


def load_peft(folder):
    tensors = load_file(f"{folder}/adapter_model.safetensors")
    assert all(name.startswith(PREFIX) for name in tensors)
    config = json.loads(Path(folder, "adapter_config.json").read_text())
    return {name.removeprefix(PREFIX): value for name, value in tensors.items()}, config


def as_peft_computes(tensors, scales, conv1d=False):
    x = X
    for module in (Q, V, HEAD):
        weight = tensors.get(f"{module}.weight")
        weight = STATE[f"{module}.weight"] if weight is None else weight.T if conv1d else weight
        bias = f"{module}.base_layer.bias" if module in scales else f"{module}.bias"
        if module in scales:
            weight = weight + scales[module] * tensors[f"{module}.lora_B.weight"] @ tensors[f"{module}.lora_A.weight"]
        x = np.tanh(x @ weight.T + tensors.get(bias, STATE.get(f"{module}.bias", 0)))
    return approx(x, abs=1e-5)


def predict(path="out.onnx", x=X):
    return onnxruntime.InferenceSession(path).run(None, {"x": x})[0]


def merged(cli, options="", adapter="adapter"):
    cli(f"{TRAIN} --adapter {adapter} --steps 0 {options}")
    return predict()


# Reading


@pytest.mark.parametrize("exporter", NAMED)
def test_factors_biases_and_saved_modules_are_applied(cli, exporter):
    export(cli, exporter)
    tensors = factors() | {f"{Q}.base_layer.bias": normal(4), "head.weight": normal(4, 4), "head.bias": normal(4)}
    copies = {"head.original_module.bias": normal(4), "head.modules_to_save.bias": tensors["head.bias"].copy()}
    save_peft(tensors | copies, bias="all", modules_to_save=["head"], fan_in_fan_out=exporter == "conv1d")
    assert merged(cli) == as_peft_computes(tensors, {Q: 3, V: 3}, exporter == "conv1d")


@pytest.mark.parametrize(
    ("settings", "q", "v"),
    [
        ({}, 3, 2),
        ({"use_rslora": True}, 6 / 2**0.5, 6 / 3**0.5),
        ({"alpha_pattern": {r"layers\.\d+\..*\.v_proj": 9, "[qv]_proj": 1}}, 0.5, 3),
        ({"alpha_pattern": {"proj": 1, "^q_proj": 1, "self_attn": 1, f"^{V}": 12}}, 3, 4),
    ],
)
def test_each_layer_has_its_own_rank_and_scale_both_ways(cli, settings, q, v):
    export(cli)
    tensors = factors(2, Q) | factors(3, V)
    save_peft(tensors, rank_pattern={"v_proj": 3}, **settings)
    for source, copy in [("adapter", "one.npz"), ("one.npz", "again"), ("again", "last")]:
        assert merged(cli, f"--save-adapter {copy}", source) == as_peft_computes(tensors, {Q: q, V: v})
    assert load_peft("last")[1]["rank_pattern"] == {f"^{V}": 3}
    assert merged(cli, "--lora-alpha 12") == as_peft_computes(tensors, {Q: 6, V: 4})


def test_the_tensors_alone_are_read_with_their_configuration_or_not_at_all(cli):
    export(cli)
    save_peft(tensors := factors())
    path = "adapter/adapter_model.safetensors"
    assert merged(cli, adapter=path) == as_peft_computes(tensors, {Q: 3, V: 3})
    Path("adapter/adapter_config.json").unlink()
    cli.fails(f"{TRAIN} --adapter {path}", "without their scale")
    cli.fails(f"{TRAIN} --adapter adapter", "has no adapter_config.json")
    assert merged(cli, "--lora-alpha 6", path) == as_peft_computes(tensors, {Q: 3, V: 3})


@pytest.mark.parametrize(("ours", "theirs"), [("wrapper.", ""), ("", "bert.")])
def test_one_side_may_have_a_wrapper(cli, ours, theirs):
    export(cli, wrapper=ours)
    tensors = factors() | {"head.weight": normal(4, 4)}
    save_peft({theirs + name: value for name, value in tensors.items()})
    assert merged(cli) == as_peft_computes(tensors, {Q: 3, V: 3})


def two_layers(cli, first, second, **weights):
    text = f'["{first}/MatMul"] h = MatMul(x, {min(weights)})  ["{second}/MatMul"] y = MatMul(h, {max(weights)})'
    cli.model(f"g (float[N,4] x) => (float[N,4] y) {{ {text} }}", **weights)
    cli.data(x=X, target=X)


@pytest.mark.parametrize(
    ("first", "second", "weights", "words"),
    [
        ("/encoder/fc", "/decoder/fc", "ab", "in two ways"),
        ("/fc", "/other", "a", "share one weight"),
        ("/fc", "/fc", "ab", "no plain layer"),
    ],
)
def test_a_name_that_may_mean_two_things_is_refused(cli, first, second, weights, words):
    two_layers(cli, first, second, **{name: normal(4, 4) for name in weights})
    save_peft(factors(2, "fc"))
    cli.fails(f"{TRAIN} --adapter adapter", words)


def test_a_module_that_is_called_twice_is_one_layer(cli):
    two_layers(cli, "/fc", "/fc_1", w=(w := normal(4, 4)))
    save_peft(tensors := factors(2, "fc"))
    w = w + 3 * (tensors["fc.lora_B.weight"] @ tensors["fc.lora_A.weight"]).T
    assert merged(cli) == approx(X @ w @ w, abs=1e-4)


def test_a_tied_head_is_adapted_apart_from_its_embedding(cli):
    table, ids = normal(4, 4), np.arange(4)
    cli.model(
        """g (int64[N] x) => (float[N,4] y) { ["/embed/Gather"] e = Gather("embed.weight", x)
           t = Transpose("embed.weight")  ["/lm_head/MatMul"] y = MatMul(e, t) }""",
        **{"embed.weight": table},
    )
    cli.data(x=ids, target=normal(4, 4))
    tensors = factors(2, "lm_head")
    head = table + 3 * tensors["lm_head.lora_B.weight"] @ tensors["lm_head.lora_A.weight"]
    save_peft(tensors | {"lm_head.base_layer.weight": table, "embed.weight": table})
    cli(f"{TRAIN} --adapter adapter --steps 0 --save-adapter again")
    assert predict(x=ids) == approx(table @ head.T, abs=1e-5)
    assert load_peft("again")[1]["target_modules"] == ["lm_head"]
    save_peft(tensors | {"embed.weight": 2 * table})
    cli.fails(f"{TRAIN} --adapter adapter", "'lm_head.weight', which is tied to it", "--untie")
    cli(f"{TRAIN} --adapter adapter --steps 0 --untie embed.weight")
    assert predict(x=ids) == approx(2 * table @ head.T, abs=1e-5)


def test_a_convolution_with_a_folded_norm_is_refused(cli):
    text = 'g (float[N,4,1] x) => (float[N,4,1] y) { ["/conv/Conv"] y = Conv(x, "onnx::Conv_3") }'
    cli.model(text, **{"onnx::Conv_3": normal(4, 4, 1)})
    cli.data(x=X[..., None], target=X[..., None])
    save_peft({name: factor[..., None] for name, factor in factors(2, "conv").items()})
    cli.fails(f"{TRAIN} --adapter adapter", "folded a BatchNorm")
    cli.fails(f"{TRAIN} --lora 2 --save-adapter new", "folded a BatchNorm")


@pytest.mark.parametrize(
    "setting",
    [
        {"use_dora": True},
        {"peft_type": "IA3"},
        {"lora_bias": True},
        {"layer_replication": [[0, 1]]},
        {"trainable_token_indices": [0]},
        {"init_lora_weights": "pissa"},
        {"alora_invocation_tokens": [3]},
        {"not_invented_yet": 0},
        {"lora_alpha": "8"},
        {"rank_pattern": [2]},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_a_setting_that_cannot_be_followed_is_refused(cli, setting):
    export(cli)
    save_peft(factors(), **setting)
    cli.fails(f"{TRAIN} --adapter adapter", "adapter_config.json", *setting)


@pytest.mark.parametrize(
    ("more", "settings", "words"),
    [
        ({"embed.lora_embedding_A": normal(2, 4)}, {}, "'embed.lora_embedding_A', which is not supported"),
        ({"head.lora_A.weight": normal(2, 4)}, {}, "without its other factor"),
        ({"head.lora_B.weight": normal(4, 2)}, {}, "head.lora_B.weight"),
        (factors(2, Q.replace("q_", "k_")), {}, "no layer 'model.layers.0.self_attn.k_proj'"),
        ({"pooler.weight": normal(4, 4)}, {}, "'pooler.weight'"),
        ({"head.weight": normal(3, 4)}, {}, "--new-head"),
        ({}, {"r": 4}, "the rank 4, but the factors have the rank 2"),
        ({}, {"alpha_pattern": {"(": 1}}, "no regular expression"),
    ],
)
def test_nothing_is_left_unapplied(cli, more, settings, words):
    export(cli)
    save_peft(factors() | more, **settings)
    cli.fails(f"{TRAIN} --adapter adapter", words)


def test_a_pickle_is_refused(cli):
    export(cli)
    save_peft(factors())
    Path("adapter/adapter_model.safetensors").rename("adapter/adapter_model.bin")
    for path in ("adapter", "adapter/adapter_model.bin"):
        cli.fails(f"{TRAIN} --adapter {path}", "adapter_model.bin is a pickle")


# Writing


@pytest.mark.parametrize("exporter", NAMED)
def test_what_is_saved_computes_the_trained_model(cli, exporter):
    export(cli, exporter)
    weight, bias = EXPORTERS[exporter](HEAD, 2)[0], EXPORTERS[exporter](Q, 0)[1]
    cli(f"{TRAIN} --lora 2 --lora-alpha 6 --trainable {weight} --trainable {bias} --lr 0.1 --steps 5 --save-adapter a")
    tensors, config = load_peft("a")
    assert set(tensors) == {*factors(), f"{Q}.base_layer.bias", "head.weight", "head.bias"}
    assert predict() == as_peft_computes(tensors, {Q: 3, V: 3}, exporter == "conv1d")
    assert config == {
        **{"peft_type": "LORA", "r": 2, "lora_alpha": 6, "rank_pattern": {}, "alpha_pattern": {}, "bias": "all"},
        **{"target_modules": [Q, V], "modules_to_save": ["head"], "fan_in_fan_out": exporter == "conv1d"},
    }


@pytest.mark.parametrize("exporter", NAMED)
def test_a_target_may_be_given_by_its_module(cli, exporter):
    export(cli, exporter)
    cli(f"{TRAIN} --lora 2 --lora-target {V} --save-adapter new")
    assert load_peft("new")[1]["target_modules"] == [V]


def test_a_run_from_a_folder_resumes_and_is_exported_without_it(cli):
    export(cli, "genai")
    save_peft(factors(2, Q) | factors(3, V), rank_pattern={"v_proj": 3}, use_rslora=True)
    run = f"{TRAIN} --adapter adapter --lr 0.1 --checkpoint run"
    cli(f"{run} --steps 2")
    cli(f"{run} --steps 4 --resume --save-adapter first")
    cli.fails(f"{run.replace(' run', ' rnu')} --resume --save-adapter first", "first/adapter_model.safetensors")
    Path("adapter/adapter_model.safetensors").unlink()
    cli("export model.onnx --checkpoint run --out v1.5/model.onnx --save-adapter v1.5/")
    for name in ("adapter_config.json", "adapter_model.safetensors"):
        assert Path("v1.5", name).read_bytes() == Path("first", name).read_bytes()


def test_a_file_without_module_names_is_refused_before_training(cli):
    export(cli, "nameless")
    stderr = cli.fails(f"{TRAIN} --lora 2 --save-adapter new --log log", "which module", ".safetensors")
    assert "step" not in stderr and not Path("new").exists()
    save_peft(factors())
    cli.fails(f"{TRAIN} --adapter adapter", "which modules")


def test_only_the_two_files_are_replaced_and_only_together(cli):
    export(cli)
    save_peft(factors())
    Path("adapter/README.md").write_text("mine")
    cli.fails(f"{TRAIN} --adapter adapter --save-adapter adapter", "it is the input")
    cli.fails(f"{TRAIN} --adapter adapter --log adapter/adapter_config.json", "it is the input")
    cli.fails(f"{TRAIN} --lora 3 --save-adapter adapter/adapter_model.safetensors", "name the folder")
    cli.fails(f"{TRAIN} --lora 3 --save-adapter adapter/README.md", "README.md")
    cli(f"{TRAIN} --lora 3 --save-adapter adapter")
    assert load_peft("adapter")[1]["r"] == 3
    assert len(list(Path("adapter").iterdir())) == 3 and Path("adapter/README.md").read_text() == "mine"
