"""Writes the inputs that a fuzz target starts from: seeds.py TARGET FOLDER."""

import base64
import copy
import gzip
import io
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy
from onnx import helper, numpy_helper

MAX_BYTES = 8192


def arrays(*types):
    for dtype in types:
        for shape in (), (3,), (2, 0), (2, 3, 2):
            yield np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def saved(save, *args, **kwargs):
    file = io.BytesIO()
    save(file, *args, **kwargs)
    return file.getvalue()


def npy():
    for array in arrays("?", "u1", ">i2", "<i8", "f2", ">f4", "f8", "c8", "U2", "O", [("a", "i4")]):
        plain = saved(np.save, array)
        yield from (plain, gzip.compress(plain, mtime=0), saved(np.lib.format.write_array, array.T, version=(2, 0)))
    for save in np.savez, np.savez_compressed:
        yield saved(save, x=np.ones((2, 3), "f").T, target=np.arange(2, dtype=">i4"), names=["a"])


def idx():
    for code, dtype in {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}.items():
        for array in arrays(dtype):
            plain = bytes([0, 0, code, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
            yield from (plain, gzip.compress(plain, mtime=0))


def safetensors_files():
    for array in arrays("?", "u1", "i2", "u4", "i8", "f2", "f4", "f8"):
        yield safetensors.numpy.save({"x": array})
        yield safetensors.numpy.save({"x": array, "é": np.ones(1, "i1")}, {"version": "1"})


WINDOW = "size=[3], strides=[2], dilations=[2], pads_begin=[2], pads_end=[1]"
IR_INPUTS = {
    "x": "f32[2,9,4]",
    "y": "f32[2,4,6]",
    "w": "f32[6,2,3]",
    "m": "f32[2,4]",
    "v": "f32[4]",
    "s": "f32[]",
    "q": "f32[1,2,2,2]",
    "i": "i64[2]",
    "p": "i32[2,4,6]",
    "c": "bool[]",
}
REGION = "graph(%a: f32[4]) { %b = exp(%a) return %b }"
IR_NODES = [
    "%r = constant() {value=f32[6]{0.1,-0,inf,nan,1e-45,3.4e+38}} role=loss placement=3",
    *(f"%r = constant() {{value={kind}[2,3]{{1}}}}" for kind in ("bool", "i8", "u64", "f16", "bf16", "f64")),
    '%r = iota() {shape=[3,2]} : i64[3,2] source="a\\22b" # a comment\n',
    "%r = convert(%v) {to=bf16}",
    "%r = select(%c, %s, %s)",
    "%r = reshape(%m) {shape=[4,1,2]}",
    "%r = transpose(%x) {permutation=[2,0,1]}",
    "%r = broadcast(%v) {shape=[2,4,5], axes=[0,2]}",
    "%r = slice(%m) {shape=[1,2], starts=[1,3], steps=[1,-2]}",
    "%r = pad(%m, %s) {shape=[5,7], starts=[1,6], steps=[2,-1]}",
    "%r = concat(%m, %m) {axis=1}",
    "%r = reduce_max(%x) {axes=[0,2]}",
    "%r = cum_sum(%x) {axis=1}",
    "%r = gather(%x, %i) {axis=1}",
    "%r = scatter_add(%m, %i, %m) {axis=0}",
    "%r = arg_sort(%m) {descending=1}",
    "%r = matmul(%m, %m, %v) {transpose_a=1, transpose_b=0}",
    f"%r = conv(%x, %w) {{groups=2, {WINDOW}}}",
    f"%r = conv_input_grad(%y, %w) {{groups=2, shape=[2,9,4], {WINDOW}}}",
    f"%r = conv_weight_grad(%x, %y) {{groups=2, shape=[6,2,3], {WINDOW}}}",
    f"%r, %1 = max_pool(%x) {{{WINDOW}}}",
    "%r = max_unpool(%y, %p) {shape=[2,5,6]}",
    "%r = log_softmax(%m)",
    "%r = cross_entropy(%m, %i) {ignore_index=-1}",
    "%1 = convert(%i) {to=f32} %r = cross_entropy_grad(%m, %i, %1) {ignore_index=-1}",
    "%r = layer_norm(%m, %v, %v) {epsilon=1e-05}",
    "%r, %1 = rms_norm_grad(%m, %v, %m) {epsilon=1.0}",
    "%r, %1, %2 = batch_norm_grad(%x, %v, %v, %v, %x) {epsilon=1.0}",
    "%r, %1 = moments(%x)",
    "%r = attention(%q, %q, %q, %q) {scale=0.5}",
    "%r, %1, %2 = attention_grad(%q, %q, %q, %q, %q) {scale=0.5}",
    f"%r = call(%v) {{recompute=1}} {REGION}",
    f"%r = if(%c, %v) {REGION} {REGION}",
    f"%r = scan(%m) {{carried=0, scanned=1, length=2, reverse=0}} {REGION}",
    "%r = while(%c, %s) graph(%a: f32[]) { %b = less(%a, %a) return %b, %a }",
]


def ir():
    for node in IR_NODES:
        inputs = ", ".join(f'%{name} "{name}": {kind}' for name, kind in IR_INPUTS.items() if f"%{name}" in node)
        yield f"version 1 graph({inputs}) {{ {node} return %r }}".encode()


JINJA_TAGS = [
    "  {%- if n > 4 -%} a {%+ elif s is string +%}\n{# b #}{% else %}{% raw %}{{ c }}{% endraw %}{% endif %}",
    "{% for m in messages[::-1] if m.role %}{{ loop.nextitem }}{{ loop.revindex }}{% break %}{% else %}x{% endfor %}",
    "{% for m in messages %}{% generation %}{{ m.content ~ loop.cycle(1, 2) }}{% endgeneration %}{% endfor %}",
    "{% set ns = namespace(a=[]) %}{% for i in range(n) %}{% set ns.a = ns.a + [ns.a, loop.last] %}{% endfor %}",
    "{% macro f(a, b=1) %}{{ f(a - b) if a else b }}{% endmacro %}{{ f(n, **dict(b=1)) }}",
    "{% set a, (b, c) = 1, 'xy' %}{% set d | upper %}{{ b }}{% endset %}{% filter trim %}{{ d }}{% endfilter %}",
]
JINJA_EXPRESSIONS = [
    "-7 // 2 % n ** 2 * 1.5e3 / 4 - 9223372036854775807 < 1 <= n and not u or none",
    "{'a': (1,), 2: ['\\u00e9\\x41\\101' * 400]} != s[1:-1:2] not in [true]",
    "'%s %r %d' % (s, s, n) ~ '{} {0} {a}'.format(1, a=2) ~ strftime_now('%-d %b')",
    "raise_exception(s | safe + '<')",
    *(f"s.{name}('a')" for name in ["strip", "split", "rsplit", "rpartition", "endswith", "rfind", "count", "join"]),
    *(f"s.{name}()" for name in ["splitlines", "title", "upper", "lower", "islower", "isdigit"]),
    *(f"messages[1].{call} | list" for call in ["items()", "values()", "get('calls', 1)"]),
    *(f"s | {name}" for name in ["title", "indent(2)", "replace('', n)", "int", "reverse", "d(1, true)", "e"]),
    *(f"[n, 1.5] | {name}" for name in ["sum", "min", "sort", "last|abs|round(1)", "join", "unique|list"]),
    "messages | tojson(indent=2, sort_keys=true, ensure_ascii=true, separators=(',', ':'))",
    "messages | selectattr('role', 'in', s) | map(attribute='calls.0', default={}) | map('dictsort') | list",
]


def jinja():
    for source in JINJA_TAGS + ["{{ " + expression + " }}" for expression in JINJA_EXPRESSIONS]:
        yield source.encode()


# What ONNX's own tests lack: other domains, functions, and the patterns that restoring parameters looks for.
ONNX_HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1, "ai.onnx.ml": 3, "my": 1]>'
ONNX_INPUTS = {
    "x": "float[N,3,4]",
    "image": "float[N,4,3,3]",
    "cache": "float[2,2,3,2]",
    "m": "float[N,4]",
    "rows": "float[4,4]",
    "boxes": "float[2,5]",
    "ids": "int32[N,3]",
    "ends": "int32[N]",
    "flag": "bool",
}
ONNX_WEIGHTS = {"v": [4], "v2": [4], "w": [4, 4], "w2": [4, 4], "qkv": [4, 12], "k": [4, 4, 1, 1], "table": [8, 1]}
ONNX_GRAPHS = [
    "y, z = com.microsoft.Attention <num_heads=2, unidirectional=1> (x, qkv, , ends)",
    "y = com.microsoft.MultiHeadAttention <num_heads=2> (x, x, x, , ids)",
    "y = com.microsoft.MultiHeadAttention <num_heads=2> (x, x, x, , , , cache, cache)",
    "n = Constant <value_int=6> () y = com.microsoft.GroupQueryAttention <num_heads=2, kv_num_heads=2, do_rotary=1,"
    " local_window_size=2> (x, x, x, cache, cache, ends, n, table, table)",
    "y = com.microsoft.RotaryEmbedding <num_heads=2, rotary_embedding_dim=2> (x, ids, table, table)",
    "y, z = com.microsoft.EmbedLayerNormalization (ids, ids, w, w, w, v, v2, ids)",
    "y = com.microsoft.SkipLayerNormalization (x, x, v, v, v2)",
    "y = com.microsoft.SkipSimplifiedLayerNormalization (x, x, v)",
    "y = MaxRoiPool <pooled_shape=[2, 2]> (image, boxes)",
    "y = Multinomial <sample_size=2> (m)",
    "y = com.microsoft.BiasGelu (x, v)",
    'y = com.microsoft.FusedConv <activation="Clip", activation_params=[0.0, 6.0]> (image, k, v, image)',
    'y = com.microsoft.FusedGemm <activation="Elu", activation_alpha=0.5> (m, w, v)',
    "y = com.microsoft.FusedMatMul <transB=1, transBatchA=0> (x, w)",
    "y = ai.onnx.ml.LinearRegressor <targets=1, coefficients=[1.0, 2.0, 3.0, 4.0], intercepts=[1.0]> (m)",
    "y, z = ai.onnx.ml.LinearClassifier <classlabels_ints=[0, 1], coefficients=[1.0, 2.0], intercepts=[1.0, 0.0]>"
    " (table)",
    "a = ai.onnx.ml.Imputer <imputed_value_floats=[1.0]> (m) b = ai.onnx.ml.Scaler <scale=[2.0]> (a)"
    ' y = ai.onnx.ml.Normalizer <norm="L2"> (b)',
    "a = MatMul(m, w) b = Add(a, v) t = Transpose(w) c = MatMul(b, t) d = Gemm <transB=1> (c, w2, v) y = Softmax(d)",
    "a = Gather(w, ids) b = LayerNormalization(a, v, v) c = LayerNormalization(b, v, v) y = MatMul(c, w2)",
    "a = Conv(image, k, v) b = BatchNormalization(a, v, v, v, v) y = BatchNormalization(b, v, v, v2, v2)",
    "u = Identity(v) t = Identity(w) a = Gemm(m, w, v) y = Gemm(a, t, u)",
    "y = Add(rows, w)",
    "s = Constant <value=float {2}> () t = Transpose(w) a = MatMul(m, t) b = Div(a, s) c = Softmax(b) y = MatMul(c, w)",
    "c = Constant <value=float[4] {1, 2, 3, 4}> () a = Mul(m, c) y = Dropout(a)",
    "p = Constant <value_float=0.5> () r = RandomUniformLike(m) keep = Less(r, p) f = Cast <to=1> (keep)"
    " a = Mul(m, f) y = Div(a, p)",
    "y = If(flag) <then_branch = a () => (float u) <float[1] b = {2}> { u = Add(m, b) },"
    " else_branch = b () => (float u) <float[1] b = {3}> { u = MatMul(m, w) }>",
    "n = Constant <value_int=3> () y, z = Loop(n, flag, v) <body = b (int64 i, bool go, float[4] h)"
    " => (bool on, float[4] next, float[4] row) { on = Less(i, n) next = MatMul(h, w) row = Relu(h) }>",
    "n = Constant <value_int=3> () y = Loop(n, , v) <body = b (int64 i, bool go, float h) => (bool on, float next)"
    " { on = Identity(go) next = Concat <axis=0> (h, h) }>",
    "a = my.F <slope=0.5> (m, w) y = my.F(a, w2) }"
    ' <domain: "my", opset_import: ["": 21]> F <slope> (a, b) => (d)'
    " { c = MatMul(a, b) d = LeakyRelu <alpha: float = @slope> (c)",
]


def typed(name, array):
    """Unlike raw bytes, these elements are changed one by one."""
    return helper.make_tensor(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, array.flatten())


def as_pytorch_exports(plain):
    """With what each of PyTorch's two exporters records, which is text that the importer parses."""
    model = copy.deepcopy(plain)
    model.producer_name = "pytorch"
    for number, node in enumerate(model.graph.node):
        node.name = f"/net/net.{number}/{node.op_type}"
    yield model
    names = [tensor.name for tensor in model.graph.initializer]
    lines = [f"p{n}_{name}: PARAMETER target='net.{n}.{name}'" for name in names for n in (0, 1)]
    model.graph.metadata_props.add(key="pkg.torch.export.ExportedProgram.graph_signature", value="\n".join(lines))
    for tensor in model.graph.initializer:
        tensor.metadata_props.add(
            key="pkg.onnxscript.optimizer.folded_from", value=f"['net.0.{tensor.name}', 'expand']"
        )
    for number, node in enumerate(model.graph.node):
        node.ClearField("name")
        function = {"Gather": "embedding", "Gemm": "addmm", "MatMul": "linear"}.get(node.op_type, "layer_norm")
        arguments = ", ".join(f"%p{number % 2}_{name}" for name in node.input)
        call = f"call_function[target=torch.ops.aten.{function}.default](args = ({arguments}, 1), kwargs = {{}})"
        node.metadata_props.add(key="pkg.torch.onnx.fx_node", value=call)
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=f"['', 'net.{number}', '{function}']")
    yield model


def own_models():
    for nodes in ONNX_GRAPHS:
        words = set(re.findall(r"\w+", nodes))
        inputs = ", ".join(f"{kind} {name}" for name, kind in ONNX_INPUTS.items() if name in words)
        model = onnx.parser.parse_model(f"{ONNX_HEADER} g ({inputs}) => (float y) {{ {nodes} }}")
        for name, shape in ONNX_WEIGHTS.items():
            if name in words:
                values = np.indices(shape, "f")[-1]
                model.graph.initializer.append(typed(name, values if values.ndim > 1 else np.ones_like(values)))
        yield model
        yield from as_pytorch_exports(model)
    external = model.graph.initializer[0]
    external.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": "input", "offset": "8", "length": "64"}.items():
        external.external_data.add(key=key, value=value)
    yield model
    sparse = helper.make_sparse_tensor(typed("v", np.ones(2, "f")), typed("i", np.array([1, 4])), [2, 3])
    model.graph.ClearField("node")
    model.graph.node.append(helper.make_node("Constant", [], ["y"], sparse_value=sparse))
    yield model


def stored_inputs(model, folder):
    for number, port in enumerate(model.graph.input):
        path = folder / f"test_data_set_0/input_{number}.pb"
        if port.type.HasField("tensor_type") and path.exists() and path.stat().st_size < 1024:
            array = numpy_helper.to_array(onnx.load_tensor(path))
            if array.dtype.kind in "biuf" and array.dtype.isbuiltin == 1:
                yield port.name, array


def installed_models():
    """Each with its settings as initializers, and then with all inputs so and its result deciding a shape."""
    for path in sorted(Path(onnx.__file__).parent.glob("backend/test/data/*/*/model.onnx")):
        if "_expanded" in path.parent.name or path.stat().st_size > MAX_BYTES:
            continue
        model = onnx.load(path)
        for opset in model.opset_import:
            opset.version = max(opset.version, 7) if opset.domain == "" else opset.version
        inputs = dict(stored_inputs(model, path.parent))
        for name, array in list(inputs.items())[1:]:
            if array.dtype.kind != "f" or array.ndim <= 1:
                model.graph.initializer.append(typed(name, inputs.pop(name)))
        yield model
        model.graph.initializer.extend(typed(name, array) for name, array in inputs.items())
        model.graph.node.append(helper.make_node("NonZero", [model.graph.output[0].name], ["found"]))
        model.graph.output[0].name = "found"
        yield model


def onnx_models():
    for models in own_models(), installed_models():
        for model in models:
            # The importer reads none of this, so changes to it would be wasted.
            for port in model.graph.output:
                port.ClearField("type")
            yield model.SerializeToString()


def step(kind, **fields):
    return {"type": kind, **fields}


TOKENS = ["?", "a", "b", "ab", "##b", "b$", "▁", "Ġ", "é", "<0xC3>", "<0x9F>"]
VOCAB = {token: number for number, token in enumerate(TOKENS)}
TOKEN_MODELS = [
    step("BPE", vocab=VOCAB, merges=["a b"], unk_token="?", fuse_unk=True, byte_fallback=True),
    step("BPE", vocab=VOCAB, merges=[["a", "##b"]], continuing_subword_prefix="##", end_of_word_suffix="$"),
    step("Unigram", vocab=[[token, -1.5] for token in TOKENS], unk_id=0, byte_fallback=True),
    step("WordPiece", vocab=VOCAB, unk_token="?", continuing_subword_prefix="##", max_input_chars_per_word=9),
    step("WordLevel", vocab=VOCAB, unk_token="?"),
]
# A trie whose one key is the byte 1, and its replacement.
CHARSMAP = np.array([12, 0, 3 << 10 | 1 << 8 | 1, 1 << 31], "<u4").tobytes() + "é\0".encode()
EXPRESSION = {"Regex": r"(?i:'s)|\b\p{Han}{1,3}|[^\s[\w-]\u00e9]+(?!\S)|\x{41}*$"}
SLOTS = [{"SpecialToken": {"id": "s", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 1}}]
METASPACE = step("Metaspace", replacement="▁", prepend_scheme="first")
TOKENIZER_STEPS = {
    "normalizer": [
        *map(step, ["NFC", "NFKD", "BertNormalizer", "ByteLevel", "Nmt", "Strip", "StripAccents"]),
        step("Precompiled", precompiled_charsmap=base64.b64encode(CHARSMAP).decode()),
        step("Sequence", normalizers=[step("Prepend", prepend="▁"), step("Replace", pattern=EXPRESSION, content="b")]),
    ],
    "pre_tokenizer": [
        *map(step, ["ByteLevel", "BertPreTokenizer", "Whitespace", "Digits"]),
        step("Split", pattern=EXPRESSION, behavior="MergedWithNext", invert=True),
        step("Sequence", pretokenizers=[step("CharDelimiterSplit", delimiter="b"), METASPACE]),
    ],
    "post_processor": [
        step("RobertaProcessing", cls=["a", 1], sep=["b", 2]),
        step("TemplateProcessing", single=SLOTS, pair=SLOTS, special_tokens={"s": {"ids": [1]}}),
    ],
    "decoder": [
        *[METASPACE, step("ByteLevel"), step("WordPiece", prefix="##"), step("BPEDecoder", suffix="$")],
        step("Replace", pattern={"String": "▁"}, content=" "),
        step("Sequence", decoders=[step("ByteFallback"), step("Fuse"), step("Strip", content="a", start=1, stop=1)]),
    ],
}


def tokenizer_files():
    """A file, a zero byte and a text."""
    added = [{"content": "<s>", "special": True, "rstrip": True}, {"content": " ", "lstrip": True, "single_word": True}]
    for number in range(45):
        file = {part: steps[number % len(steps)] for part, steps in TOKENIZER_STEPS.items()}
        file |= {"model": TOKEN_MODELS[number % len(TOKEN_MODELS)], "added_tokens": added}
        yield (json.dumps(file, ensure_ascii=False) + "\0ab <s>  e\u0301\u0323ß\x01's 12 한字!\r\n").encode()


def saved_steps():
    """Each is the description and the programs of a step that the release build has compiled."""
    layers = {
        "y = MatMul(x, w)": "",
        "n = LayerNormalization(x, v) y = Softmax(n)": "--precision bf16",
        "c = Conv<pads=[1,0]>(x, k) y = MaxPool<kernel_shape=[1]>(c)": "",
        "y = Attention<q_num_heads=1, kv_num_heads=1>(x, x, p)": "--micro-batches 2",
        "i = ArgMax<axis=2, keepdims=0>(x) y = Gather(w, i)": "",
    }
    shapes = {"w": (2, 2), "v": (2,), "k": (2, 2, 2)}
    for layer, options in layers.items():
        text = f"g (float[N,2,2] x) => (float[N,2,2] y) {{ p = Mul(x, v) {layer} }}"
        model = onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["": 23]> {text}')
        model.graph.initializer.extend(numpy_helper.from_array(np.ones(v, "f"), k) for k, v in shapes.items())
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, f"{folder}/m.onnx")
            words = f"compile m.onnx --loss mse --optimizer sgd --batch-size 2 --out s.loom {options}".split()
            subprocess.run([Path("build/bin/gradloom").resolve(), *words], cwd=folder, check=True, capture_output=True)
            with safetensors.safe_open(f"{folder}/s.loom", "np") as file:
                description = json.loads(file.metadata()["step"]) | {"identity": {}}
                programs = [file.get_tensor(f"program/{i}").tobytes() for i in range(len(description["programs"]))]
        yield b"\0".join([json.dumps(description, separators=",:").encode(), *programs])


SEEDS = {
    "idx": idx,
    "ir": ir,
    "jinja": jinja,
    "loom": saved_steps,
    "npy": npy,
    "onnx": onnx_models,
    "safetensors": safetensors_files,
    "tokenizer": tokenizer_files,
}

if __name__ == "__main__":
    target, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[target]()):
        (folder / str(number)).write_bytes(seed)
