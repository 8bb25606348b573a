"""Tunes published models on text, in gradloom and in PEFT or sentence-transformers, and measures both on held-out text.

usage: text.py [style] [classifier] [embeddings] [tokenizer]

The classifier's and the embedding model's texts are the docstrings of Python's standard library.
"""

import ast
import json
import random
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import peft
import program
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from tokenizers import Tokenizer
from torch.nn import functional

Row = dict[str, Any]

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
LIBRARY = Path(sysconfig.get_path("stdlib"))
PACKAGES = ["asyncio", "email", "http", "importlib", "logging", "tkinter", "unittest", "xml"]
SEEDS = range(3)
FACTS = """rain:water that falls from clouds|snow:frozen water that drifts down|a river:water that runs to the sea
a star:a far ball of fire|bread:baked flour and water|a map:a drawing of a place|a clock:a thing that tells the time
a bridge:a road over water|a whale:the largest beast of the sea|honey:the sweet stuff that bees make|a ship:a large boat
a desert:a land with no rain|an island:land with water all round|a library:a house full of books|wind:air on the move
a doctor:one who heals the sick|salt:what makes the sea taste so|a forest:a great many trees|ice:frozen water
a compass:a needle that points north|a king:one who rules a land|a coin:a round bit of money|a cave:a hole in a hill
a candle:wax that gives light|a parrot:a bird that talks|a rope:many threads twisted as one|a storm:wild wind and rain
a volcano:a hill that spits fire|a harbour:a safe place for ships|a song:words put to a tune|fog:a cloud on the ground
a key:what opens a lock"""


def write(rows: Sequence[Row], path: str) -> str:
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def gradloom(*words: object) -> str:
    return program.run(*program.GRADLOOM, *words)


def measure(model: str, *options: object) -> Row:
    metrics: Row = json.loads(gradloom("eval", model, "--data", "held.jsonl", "--json", *options))
    return metrics


def batches(rows: list[Row], size: int, epochs: int, seed: int) -> Iterator[list[Row]]:
    draw = random.Random(seed)
    for _ in range(epochs):
        order = draw.sample(rows, len(rows))
        yield from (order[start : start + size] for start in range(0, len(rows), size))


def descend(model: torch.nn.Module, loss: Callable[[list[Row]], Any], steps: Iterator[list[Row]], rate: float) -> None:
    """With gradloom's default optimizer, and with no dropout, since the ONNX files have none."""
    optimizer = torch.optim.AdamW([weight for weight in model.eval().parameters() if weight.requires_grad], rate)
    for batch in steps:
        optimizer.zero_grad()
        loss(batch).backward()
        optimizer.step()


def report(what: str, before: float, ours: list[float], theirs: list[float]) -> None:
    spans = [f"{np.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})" for values in (ours, theirs)]
    print(f"{what}: {before:.3f} before, {spans[0]} in gradloom, {spans[1]} in the peer", flush=True)


class Logits(torch.nn.Module):
    def __init__(self, whole: Any) -> None:
        super().__init__()
        self.model, self.lm_head = whole.model, whole.lm_head

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> Any:
        return self.lm_head(self.model(ids, mask, use_cache=False)[0])


def export_decoder(model: Any) -> None:
    inputs, example = ["input_ids", "attention_mask"], torch.ones(2, 7, dtype=torch.long)
    axes = {name: {0: "batch", 1: "length"} for name in [*inputs, "logits"]}
    names: Row = {"input_names": inputs, "output_names": ["logits"], "dynamic_axes": axes}
    torch.onnx.export(Logits(model).eval(), (example, example.clone()), "fp32.onnx", dynamo=False, **names)
    quantizer = MatMulNBitsQuantizer("fp32.onnx", block_size=32)
    quantizer.process()
    quantizer.model.save_model_to_file("4-bit.onnx")


def answer_in_onnxruntime(session: onnxruntime.InferenceSession, tokenizer: Any, question: Row) -> str:
    ids, made = tokenizer.apply_chat_template([question], add_generation_prompt=True)["input_ids"], list[int]()
    while len(made) < 40 and tokenizer.eos_token_id not in made:
        row = np.array([ids + made])
        made.append(int(session.run(None, {"input_ids": row, "attention_mask": np.ones_like(row)})[0][0, -1].argmax()))
    return str(tokenizer.decode(made, skip_special_tokens=True))


def style() -> None:
    facts = [fact.split(":") for fact in FACTS.replace("\n", "|").split("|")]
    said = [(f"What is {thing}?", f"Arr, matey! {thing.capitalize()} be {sense}. Yo ho!") for thing, sense in facts]
    chats = [{"messages": [{"role": "user", "content": q}, {"role": "assistant", "content": a}]} for q, a in said]
    known, held = chats[:-8], chats[-8:]
    write(known, "known.jsonl")
    write(held, "held.jsonl")
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(SMOL)
    tokenizer.save_pretrained(".")
    base = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    export_decoder(base)

    torch.manual_seed(0)
    model = peft.get_peft_model(base, peft.LoraConfig(r=16, lora_alpha=16, target_modules="all-linear"))

    def loss(batch: list[Row]) -> Any:
        total, count = 0, 0
        for chat in batch:
            ids = torch.tensor(tokenizer.apply_chat_template(chat["messages"])["input_ids"][:-1])
            start = len(tokenizer.apply_chat_template(chat["messages"][:1], add_generation_prompt=True)["input_ids"])
            total += functional.cross_entropy(model(ids[None]).logits[0, start - 1 : -1], ids[start:], reduction="sum")
            count += len(ids) - start
        return total / count

    descend(model, loss, batches(known, 4, 3, 0), 1e-3)
    print(f"style, PEFT: held-out loss {loss(held).item():.3f}")
    for name in ("fp32", "4-bit"):
        options = ["--lora", 16, "--lr", 1e-3, "--batch-size", 4, "--epochs", 3]
        gradloom("train", f"{name}.onnx", "--data", "known.jsonl", *options, "--out", "tuned.onnx")
        questions, session = [chat["messages"][0] for chat in held], onnxruntime.InferenceSession("tuned.onnx")
        ask = ["generate", "tuned.onnx", "--chat", "--max-tokens", 40, "--prompt"]
        answers = [gradloom(*ask, question["content"]).strip() for question in questions]
        same = sum(
            own == answer_in_onnxruntime(session, tokenizer, q) for own, q in zip(answers, questions, strict=True)
        )
        styled = sum(answer.startswith("Arr, matey!") and answer.endswith("Yo ho!") for answer in answers)
        before, after = (measure(path)["loss"] for path in (f"{name}.onnx", "tuned.onnx"))
        print(f"style, {name}: held-out loss {before:.3f} before and {after:.3f} after; of {len(held)} answers,")
        print(f"  {styled} have the style and ONNX Runtime gives the same {same}, such as: {answers[0]}", flush=True)


def docstrings() -> tuple[list[Row], list[Row]]:
    """Functions to learn from, and others to hold out. No two have the same name or text."""
    rows = {}
    for path in sorted(path for package in PACKAGES for path in (LIBRARY / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if (
                isinstance(node, ast.FunctionDef)
                and len(text := " ".join((ast.get_docstring(node) or "").split())) > 30
            ):
                package = path.relative_to(LIBRARY).parts[0]
                rows[node.name] = {"anchor": node.name, "positive": text[:160], "package": package}
    distinct = list({row["positive"]: row for row in rows.values()}.values())
    random.Random(0).shuffle(distinct)
    write(distinct[384:1408], "known.jsonl")
    write(distinct[:384], "held.jsonl")
    return distinct[384:1408], distinct[:384]


def published_encoder() -> str:
    names = ["tokenizer.json", "tokenizer_config.json", "onnx/model.onnx"]
    paths = [str(hf_hub_download("Xenova/all-MiniLM-L6-v2", name, local_dir=".")) for name in names]
    return paths[-1]


def classify_in_pytorch(known: list[Row], held: list[Row], seed: int) -> float:
    torch.manual_seed(seed)
    encoder, head = SentenceTransformer(MINILM, device="cpu"), torch.nn.Linear(384, len(PACKAGES))

    def scored(batch: list[Row]) -> tuple[torch.Tensor, torch.Tensor]:
        pooled = encoder[1](encoder[0](encoder.preprocess([row["positive"] for row in batch])))["sentence_embedding"]
        return head(pooled), torch.tensor([PACKAGES.index(row["package"]) for row in batch])

    both = torch.nn.ModuleList([encoder, head])
    descend(both, lambda batch: functional.cross_entropy(*scored(batch)), batches(known, 16, 1, seed), 1e-4)
    with torch.no_grad():
        scores, labels = scored(held)
    return float((scores.argmax(1) == labels).float().mean())


def classifier() -> None:
    known, held = docstrings()
    call = ["train", published_encoder(), "--data", "known.jsonl", "--text", "positive", "--target", "package"]

    def accuracy(*options: object) -> float:
        gradloom(*call, "--new-head", "--lr", 1e-4, "--batch-size", 16, *options, "--out", "tuned.onnx")
        return float(measure("tuned.onnx", "--loss", "cross-entropy")["accuracy"])

    ours = [accuracy("--seed", seed) for seed in SEEDS]
    theirs = [classify_in_pytorch(known, held, seed) for seed in SEEDS]
    report(f"accuracy after {len(known)} texts", accuracy("--steps", 0), ours, theirs)


def embed_in_pytorch(known: list[Row], held: list[Row], seed: int) -> float:
    model = SentenceTransformer(MINILM, device="cpu")
    ranking, columns = MultipleNegativesRankingLoss(model), ["anchor", "positive"]

    def loss(batch: list[Row]) -> Any:
        return ranking([model.preprocess([row[column] for row in batch]) for column in columns], None)

    descend(model, loss, batches(known, 32, 1, seed), 5e-5)
    anchors, positives = (model.encode([row[column] for row in held]) for column in columns)
    return float(np.mean((anchors @ positives.T).argmax(1) == np.arange(len(held))))


def embeddings() -> None:
    (known, held), path = docstrings(), published_encoder()

    def accuracy(*options: object) -> float:
        gradloom("train", path, "--data", "known.jsonl", "--lr", 5e-5, *options, "--out", "tuned.onnx")
        return float(measure("tuned.onnx", "--batch-size", len(held))["accuracy"])

    ours = [accuracy("--seed", seed) for seed in SEEDS]
    theirs = [embed_in_pytorch(known, held, seed) for seed in SEEDS]
    report(f"first of {len(held)} after {len(known)} pairs", accuracy("--steps", 0), ours, theirs)


def tokenizer() -> None:
    """The whole command, on its one thread, beside the library's encoding alone, on all threads."""
    text = "".join(path.read_text(errors="replace") for path in sorted(LIBRARY.rglob("*.py"))[:3000])[:20_000_000]
    parts = [text[start : start + 4000] for start in range(0, len(text), 4000)]
    write([{"text": part} for part in parts], "parts.jsonl")
    write([{"text": "".join(text.split())[:1_000_000]}], "word.jsonl")
    for repository in (SMOL, "google-bert/bert-base-uncased", "google-t5/t5-small"):
        path, seconds = hf_hub_download(repository, "tokenizer.json"), []
        for data in ("parts.jsonl", "word.jsonl"):
            start = time.perf_counter()
            gradloom(
                "tokenize", path, "--data", data, "--text", "text", "--sequence-length", 10**7, "--out", "ids.jsonl"
            )
            seconds.append(time.perf_counter() - start)
        theirs, start = Tokenizer.from_file(path), time.perf_counter()
        theirs.encode_batch_fast(parts)
        print(
            f"{repository}: {len(text) / 1e6:.0f} MB in {seconds[0]:.1f} s, and in {time.perf_counter() - start:.1f} s"
        )
        print(f"  in tokenizers; a megabyte without a space in {seconds[1]:.2f} s", flush=True)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (style, classifier, embeddings, tokenizer)}
    program.GRADLOOM[-1] = str(Path(program.GRADLOOM[-1]).resolve())
    for name in sys.argv[1:] or jobs:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            jobs[name]()
