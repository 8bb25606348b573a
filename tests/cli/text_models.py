"""Small transformers with a tokenizer of their own, and what NumPy and ONNX Runtime make of them."""

import json
import random
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

WORDS = ["the", "river", "stone", "light", "runs", "under", "old", "bridge", "and", "boats", "carry", "salt", "é", "雨"]
SPECIALS = ["<bos>", "<eos>", "<turn>", "<done>"]
BOS, EOS, TURN, DONE = range(4)
VOCABULARY, WIDTH = 320, 16
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}<done>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
# As a model that changes its rotary table at some length.
BY_LENGTH = """limit = Constant<value=int64 {20}>()  is_long = Greater(total, limit)
    shift = Cast<to=1>(is_long)  scaled = Mul(x, shift)  mixed = Add(h, scaled)"""


def write_tokenizer(folder=".", template=TEMPLATE, **settings):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    how = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=SPECIALS, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([" ".join(WORDS * 2)] * 5, how)
    tokenizer.post_processor = processors.TemplateProcessing("<bos> $A", "<bos> $A <bos>:1 $B:1", [("<bos>", BOS)])
    Path(folder).mkdir(parents=True, exist_ok=True)
    tokenizer.save(f"{folder}/tokenizer.json")
    config = {"bos_token": "<bos>", "eos_token": "<eos>", "pad_token": "<eos>", "chat_template": template}
    Path(folder, "tokenizer_config.json").write_text(json.dumps(config | settings))
    return tokenizer


def sentence(draw, lengths=(1, 2, 4, 9, 30)):
    return " ".join(draw.choices(WORDS, k=draw.choice(lengths)))


def rows_of(columns, count=12, seed=0):
    draw = random.Random(seed)
    return [{column: " " * (i > 0) + sentence(draw) for i, column in enumerate(columns)} for _ in range(count)]


def write_rows(rows, path="data.jsonl"):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_rows(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_model(path="model.onnx", *, causal=True, head=True, cache=False, positions=True, mixing="", shape="B,T"):
    """One block of attention in two heads. `mixing` is a node that makes `mixed` of `h`, in place of a copy."""
    inputs = [f"int64[{shape}] input_ids", f"int64[{'B,S' if cache else shape}] attention_mask"]
    outputs = [f"float[{shape},{VOCABULARY}] logits" if head else f"float[{shape},{WIDTH}] last_hidden_state"]
    if cache:
        inputs += ["int64[B,T] position_ids"] * positions + ["float[B,2,P,8] past_key", "float[B,2,P,8] past_value"]
        outputs += ["float[B,2,S,8] present_key", "float[B,2,S,8] present_value"]
    joined = "present_{0} = Concat<axis=2>(past_{0}, {0}s)" if cache else "present_{0} = Identity({0}s)"
    text = f"""<ir_version: 10, opset_import: ["": 18]> g ({", ".join(inputs)}) => ({", ".join(outputs)}) {{
        ids_shape = Shape(input_ids)  length = Gather(ids_shape, one)
        mask_shape = Shape(attention_mask)  total = Gather(mask_shape, one)
        before = Sub(total, length)  own = Range(before, total, one)  all = Range(zero, total, one)
        tokens = Gather(embedding, input_ids)
        places = Gather(placing, {"position_ids" if cache and positions else "own"})
        x = Add(tokens, places)
        ["/q_proj/MatMul"] q1 = MatMul(x, wq)
        q2 = Reshape(q1, heads)  queries = Transpose<perm=[0,2,1,3]>(q2)
        ["/k_proj/MatMul"] k1 = MatMul(x, wk)
        k2 = Reshape(k1, heads)  keys = Transpose<perm=[0,2,1,3]>(k2)
        ["/v_proj/MatMul"] v1 = MatMul(x, wv)
        v2 = Reshape(v1, heads)  values = Transpose<perm=[0,2,1,3]>(v2)
        {joined.format("key")}  {joined.format("value")}
        turned = Transpose<perm=[0,1,3,2]>(present_key)  scores = MatMul(queries, turned)
        column = Unsqueeze(own, last)  is_earlier = LessOrEqual(all, column)
        is_real = Cast<to=9>(attention_mask)  is_key = Unsqueeze(is_real, middle)
        is_seen = {"And(is_key, is_earlier)" if causal else "Identity(is_key)"}
        nothing = Constant<value=float {{0}}>()  lowest = Constant<value=float {{-3e38}}>()
        bias = Where(is_seen, nothing, lowest)  biased = Add(scores, bias)  shares = Softmax(biased)
        o1 = MatMul(shares, present_value)  o2 = Transpose<perm=[0,2,1,3]>(o1)  o3 = Reshape(o2, merged)
        ["/o_proj/MatMul"] o4 = MatMul(o3, wo)  h = Add(x, o4)
        {mixing or "mixed = Identity(h)"}
        last_hidden_state = LayerNormalization(mixed, gain)
        {"logits = MatMul(last_hidden_state, scoring)" * head}
    }}"""
    model, draw = onnx.parser.parse_model(text), np.random.default_rng(0)
    shapes = {"embedding": (VOCABULARY, WIDTH), "placing": (256, WIDTH), "gain": (WIDTH,)}
    shapes |= dict.fromkeys(["wq", "wk", "wv", "wo"], (WIDTH, WIDTH)) | (
        {"scoring": (WIDTH, VOCABULARY)} if head else {}
    )
    tensors = {name: draw.normal(0, 0.4, shape).astype(np.float32) for name, shape in shapes.items()}
    tensors |= {"zero": 0, "one": 1, "last": [1], "middle": [1, 2], "heads": [0, 0, 2, 8], "merged": [0, 0, WIDTH]}
    model.graph.initializer.extend(numpy_helper.from_array(np.array(value), name) for name, value in tensors.items())
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return model


def runner(model):
    """A function from one sequence, with no padding, to the model's first output."""
    session = onnxruntime.InferenceSession(model if isinstance(model, str) else model.SerializeToString())

    def run(ids):
        row = np.array([ids])
        known = {"input_ids": row, "attention_mask": np.ones_like(row), "position_ids": np.arange(row.size)[None]}
        feeds = {put.name: known.get(put.name, np.zeros((1, 2, 0, 8), np.float32)) for put in session.get_inputs()}
        return session.run(None, feeds)[0][0].astype(np.float64)

    return run


def log_softmax(x):
    return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)


def log_probability(run, ids, labels):
    scores = log_softmax(run(ids))
    return sum(scores[i - 1, label] for i, label in enumerate(labels) if i > 0 and label != -100)
