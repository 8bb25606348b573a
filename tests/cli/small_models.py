"""Small networks of the usual kinds, each written with its data to the `cli` fixture's folder."""

import numpy as np
import onnx
from onnx.helper import set_metadata_props


def drawn(seed, **shapes):
    random = np.random.default_rng(seed)
    scaled = {name: random.standard_normal(shape) / np.sqrt(max(4, *shape)) for name, shape in shapes.items()}
    return {name: value.astype(np.float32) for name, value in scaled.items()}


def record(model, signature, calls):
    """Adds what PyTorch's newer exporter records: the module's state, and each node's module and call."""
    lines = [f"{kind[0].lower()}_{name.replace('.', '_')}: {kind} target='{name}'" for name, kind in signature.items()]
    set_metadata_props(model.graph, {"pkg.torch.export.ExportedProgram.graph_signature": "\n".join(lines)})
    results = {call: node.output[0] for node, call in zip(model.graph.node, calls, strict=False)}
    for node, (module, function, arguments) in zip(model.graph.node, calls, strict=False):
        overload = function if "." in function else f"{function}.default"
        result = results[module, function, arguments]
        call = f"%{result} = call_function[target=torch.ops.aten.{overload}](args = ({arguments}), kwargs = {{}})"
        scopes = str(["", module, function])
        set_metadata_props(node, {"pkg.torch.onnx.fx_node": call, "pkg.torch.onnx.name_scopes": scopes})
    onnx.save(model, "model.onnx")


def transformer(cli, samples=11, width=16, layers=2):
    """A decoder with a joined projection, dropout, and an embedding that is tied to its head."""
    shapes = {"embedding": (23, width), "positions": (5, width)}
    body = "[embed] e = Gather(embedding, tokens) h0 = Add(e, positions)"
    for i in range(layers):
        shapes |= {f"qkv{i}": (width, 3 * width), f"bias{i}": (3 * width,), f"out{i}": (width, width)}
        shapes |= {f"up{i}": (width, 4 * width), f"down{i}": (4 * width, width), f"scale{i}": (width,)}
        body += f"""
            [norm{i}] n{i} = LayerNormalization(h{i}, scale{i})
            p{i} = MatMul(n{i}, qkv{i}) b{i} = Add(p{i}, bias{i})
            q{i}, k{i}, v{i} = Split<axis=2, num_outputs=3>(b{i})
            a{i} = Attention<q_num_heads=4, kv_num_heads=4, is_causal=1>(q{i}, k{i}, v{i})
            o{i} = MatMul(a{i}, out{i}) r{i} = Add(h{i}, o{i})
            [expand{i}] u{i} = MatMul(r{i}, up{i}) g{i} = Gelu(u{i}) d{i} = Dropout(g{i}, ratio, on)
            f{i} = MatMul(d{i}, down{i}) h{i + 1} = Add(r{i}, f{i})"""
    cli.model(
        f"""g (int64[N,5] tokens) => (float[N,5,23] y) <float ratio = {{0.2}}, bool on = {{1}}> {{
            {body} skip = Add(h{layers}, h0) t = Transpose(embedding) [head] y = MatMul(skip, t) }}""",
        opset=23,
        **drawn(0, **shapes),
    )
    random = np.random.default_rng(1)
    target = np.where(random.random((samples, 5)) < 0.3, -100, random.integers(23, size=(samples, 5)))
    cli.data(tokens=random.integers(23, size=(samples, 5)), target=target)


def convnet(cli, samples=12):
    weights = drawn(0, w1=(6, 2, 3, 3), scale=(6,), shift=(6,), w2=(6, 1, 3, 3), w3=(4, 6, 1, 1), head=(36, 3))
    cli.model(
        """g (float[N,2,6,6] x) => (float[N,3] y) {
            c = Conv<pads=[1,1,1,1]>(x, w1)
            n, m, v = BatchNormalization<training_mode=1>(c, scale, shift, mean, variance)
            r = Relu(n) d = Conv<pads=[1,1,1,1], group=6>(r, w2) p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(d)
            e = Conv(p, w3) f = Flatten(e) y = MatMul(f, head) }""",
        mean=np.zeros(6, np.float32),
        variance=np.ones(6, np.float32),
        **weights,
    )
    cli.data(**drawn(1, x=(samples, 2, 6, 6)), target=np.arange(samples) % 3)


def recurrent(cli, samples=10):
    cli.model(
        """g (float[N,4,3] x) => (float[N,3] y) <int64[1] first = {0}> {
            t = Transpose<perm=[1,0,2]>(x) all, h = LSTM<hidden_size=5>(t, w, r, b)
            s = Squeeze(h, first) y = MatMul(s, head) }""",
        **drawn(0, w=(1, 20, 3), r=(1, 20, 5), b=(1, 40), head=(5, 3)),
    )
    cli.data(**drawn(1, x=(samples, 4, 3)), target=np.arange(samples) % 3)
