"""Small tokenizers of every family, and random ones, give the ids of the `tokenizers` library on awkward texts."""

# ruff: noqa: RUF001
import json
import os
import random
import struct
import unicodedata
from pathlib import Path

import pandas as pd
import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from tokenizers import processors as post

SEEDS = int(os.environ.get("GRADLOOM_SEEDS", "30"))
WORDS = ["the", "a", "river", "stone", "light", "runs", "under", "old", "bridge", "and", "small", "boats", "to", "town"]
PIECES = [
    *WORDS,
    *["café", "Ångström", "İstanbul", "Straße", "ΟΔΥΣΣΕΥΣ", "Việt", "한국어", "привет", "नमस्ते", "ภาษาไทย", "日本語"],
    *["中文，标点。", "ｆｕｌｌ１２", "ﬁnal", "x²½", "ｶﾞ", "𠮷", "…", "“so”", "™"],
    *["👩\u200d👧", "👍🏽", "🇳🇴", "❤\ufe0f"],
    *["\u00a0", "\u3000", "\u200b", "\u00ad", "\u2028", "\u180e", "\x85", "\x07", "\x1c", "\ufffd", "\u0301", "\u0323"],
    *[" ", "  ", " " * 9, "\t", "\n", "\n\n", "\r\n", " \r\n ", "7", "2024", "1234567", "3.14", "٣٤"],
    *["don't", "I'LL", "it'ſ", "snake_case", "CamelCase", "f(x)==1;", "##ing", "▁", "Ġ", "?!", "x" * 120],
    *["<s>", "</s>", "<unk>", "<mask>", "<0x41>", "Tag", "tag", "tagged"],
]
SPECIALS = ["<unk>", "<s>", "</s>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
LLAMA_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
DEEPSEEK_WORDS = (
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*"""
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
EXPRESSIONS = [r"\s+", r"\w+", r"\W", r"\b", r"\d*", r"^.|.$", r"\p{Han}+", r" ?[^(\s|[.,!?…。，])]+", LLAMA_WORDS]


def awkward_texts(draw, count):
    mixed = [draw.choice(["", " "]).join(draw.choices(PIECES, k=draw.randint(2, 9))) for _ in range(count)]
    return ["", *PIECES, *(unicodedata.normalize(draw.choice(["NFC", "NFD"]), text) for text in mixed)]


def charsmap():
    """SentencePiece's table, as a double-array trie that gives each node a block of its own."""
    rules = {"ﬁ": "fi", "ｶ": "カ", "\x07": "", "\t": " ", "\r": " ", "²": "2", "e\u0301": "é", "…": "..."}
    units, blocks, replacements = {0: 256 << 10}, {b"": 256}, b""
    for key, replacement in rules.items():
        path = key.encode()
        for size, byte in enumerate(path, 1):
            place, block = blocks[path[: size - 1]] ^ byte, blocks.setdefault(path[:size], 256 * (len(blocks) + 1))
            units.setdefault(place, (place ^ block) << 10 | byte)
        units[place] |= 1 << 8
        units[block] = 1 << 31 | len(replacements)
        replacements += replacement.encode() + b"\0"
    array = [units.get(place, 0) for place in range(256 * (len(blocks) + 1))]
    return norm.Precompiled(struct.pack(f"<{len(array) + 1}I", 4 * len(array), *array) + replacements)


def learnt(model, trainer, normalizers, pre_tokenizers, processor=None):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = norm.Sequence(normalizers), pre.Sequence(pre_tokenizers)
    tokenizer.post_processor = processor
    # Half of the pieces are kept from it, so that some characters are unknown.
    draw = random.Random(0)
    tokenizer.train_from_iterator([" ".join(draw.choices(PIECES[::2], k=4)) for _ in range(100)], trainer)
    return tokenizer


def with_byte_fallback(tokenizer):
    file = json.loads(tokenizer.to_str())
    file["model"]["byte_fallback"] = True
    vocab = file["model"]["vocab"]
    for token in BYTES:
        if isinstance(vocab, list):
            vocab.append([token, 0.0])
        else:
            vocab.setdefault(token, len(vocab))
    return Tokenizer.from_str(json.dumps(file))


HOW = {"special_tokens": SPECIALS, "vocab_size": 400, "show_progress": False}


def bpe(*parts, affixes=None, alphabet=(), **settings):
    trainer = trainers.BpeTrainer(**HOW, **affixes or {}, initial_alphabet=list(alphabet))
    return learnt(models.BPE(**settings, **affixes or {}), trainer, *parts)


def unigram(*parts):
    return learnt(models.Unigram(), trainers.UnigramTrainer(**HOW, unk_token="<unk>"), *parts)


def word_piece(*parts):
    return learnt(models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer(**HOW), *parts)


def word_level(*parts):
    return learnt(models.WordLevel(unk_token="<unk>"), trainers.WordLevelTrainer(**HOW), *parts)


def in_bytes(*expressions):
    splits = [pre.Split(Regex(expression), "isolated") for expression in expressions]
    return [*splits, pre.ByteLevel(add_prefix_space=False, use_regex=not splits)]


def template(single, pair):
    return post.TemplateProcessing(single=single, pair=pair, special_tokens=[("<s>", 1), ("</s>", 2)])


START, END = template("<s> $A", "<s> $A <s>:1 $B:1"), template("$A </s>", "$A </s> $B </s>")
ALPHABET = pre.ByteLevel.alphabet()
FAMILIES = {
    "gpt2": lambda: bpe([], in_bytes(), post.ByteLevel(), alphabet=ALPHABET),
    "roberta": lambda: bpe([], [pre.ByteLevel()], post.RobertaProcessing(("</s>", 2), ("<s>", 1)), alphabet=ALPHABET),
    "smollm2": lambda: bpe([], [pre.Digits(individual_digits=True), *in_bytes()]),
    "llama3": lambda: bpe([], in_bytes(LLAMA_WORDS), post.Sequence([post.ByteLevel(), START]), ignore_merges=True),
    "qwen": lambda: bpe([norm.NFC()], in_bytes(LLAMA_WORDS.replace("{1,3}", "")), alphabet=ALPHABET),
    "deepseek": lambda: bpe([], in_bytes(r"\p{N}{1,3}", "[一-龥぀-ゟ゠-ヿ]+", DEEPSEEK_WORDS), alphabet=ALPHABET),
    "llama2": lambda: with_byte_fallback(
        bpe([norm.Prepend("▁"), norm.Replace(" ", "▁")], [], START, unk_token="<unk>", fuse_unk=True)
    ),
    "mistral": lambda: with_byte_fallback(bpe([], [pre.Metaspace(prepend_scheme="first", split=False)], START)),
    "gemma": lambda: with_byte_fallback(bpe([norm.Replace(" ", "▁")], [pre.Split(" ", "merged_with_previous")], START)),
    "clip": lambda: bpe([norm.Lowercase()], [pre.Whitespace()], affixes={"end_of_word_suffix": "</w>"}),
    "bert": lambda: word_piece(
        [norm.BertNormalizer()], [pre.BertPreTokenizer()], post.BertProcessing(("</s>", 2), ("<s>", 1))
    ),
    "t5": lambda: unigram([charsmap()], [pre.WhitespaceSplit(), pre.Metaspace()], END),
    "xlm-r": lambda: unigram([charsmap(), norm.Replace(Regex(" {2,}"), " ")], [pre.Metaspace()], END),
    "words": lambda: word_level([norm.NFKC()], [pre.Whitespace()]),
}


def random_tokenizer(draw):
    def coin():
        return draw.random() < 0.5

    def pattern():
        return draw.choice([" ", "e", "xx", *map(Regex, EXPRESSIONS)])

    normalizers = [
        *[norm.NFC(), norm.NFD(), norm.NFKC(), norm.NFKD(), norm.Lowercase(), norm.StripAccents(), norm.Nmt()],
        *[norm.Strip(coin(), coin()), norm.Prepend("▁"), norm.ByteLevel(), charsmap()],
        norm.Replace(draw.choice(["e", Regex(r"\s+"), Regex(r"\d")]), draw.choice(["_", "é "])),
        norm.BertNormalizer(coin(), coin(), draw.choice([None, True, False]), coin()),
    ]
    pre_tokenizers = [
        *[pre.Whitespace(), pre.WhitespaceSplit(), pre.BertPreTokenizer(), pre.CharDelimiterSplit("e")],
        *[pre.Punctuation(draw.choice(BEHAVIORS)), pre.Digits(coin())],
        *[pre.Split(pattern(), draw.choice(BEHAVIORS), coin()) for _ in range(4)],
        pre.ByteLevel(add_prefix_space=coin(), use_regex=coin()),
        pre.Metaspace(prepend_scheme=draw.choice(["always", "never"]), split=coin()),
    ]
    parts = draw.sample(normalizers, draw.randint(0, 2)), draw.sample(pre_tokenizers, draw.randint(0, 2))
    model = draw.choice([bpe, bpe, unigram, word_piece, word_level])
    if model is bpe:
        affixes = draw.choice([{}, {"continuing_subword_prefix": "##"}, {"end_of_word_suffix": "</w>"}])
        unknown = {"unk_token": "<unk>", "fuse_unk": coin()} if coin() else {}
        tokenizer = bpe(*parts, affixes=affixes, ignore_merges=coin(), **unknown)
    else:
        tokenizer = model(*parts)
    if model in (bpe, unigram) and coin():
        tokenizer = with_byte_fallback(tokenizer)
    for content in "<mask>", "Tag", "tagged", "日本":
        flags = {flag: coin() for flag in ("single_word", "lstrip", "rstrip", "normalized", "special")}
        tokenizer.add_tokens([AddedToken(content, **flags)])
    return tokenizer


def assert_same_ids(cli, tokenizer, rows):
    tokenizer.save("tokenizer.json")
    library = Tokenizer.from_file("tokenizer.json")  # reading a score back can change its last bit
    columns = ["first", "second"][: len(rows[0])]
    pd.DataFrame(rows, columns=columns).to_parquet("texts.parquet")
    text = ",".join(columns)
    cli(f"tokenize tokenizer.json --data texts.parquet --text {text} --sequence-length 4096 --out ids.jsonl")
    for row, line in zip(rows, Path("ids.jsonl").read_text().splitlines(), strict=True):
        assert json.loads(line)["input_ids"] == library.encode(*row).ids, ascii(row)


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_encodes_texts_and_pairs_as_the_library_does(cli, family):
    tokenizer, texts = FAMILIES[family](), awkward_texts(random.Random(family), 200)
    assert_same_ids(cli, tokenizer, [(text,) for text in texts])
    assert_same_ids(cli, tokenizer, list(zip(texts, reversed(texts), strict=True)))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_tokenizer_encodes_as_the_library_does(cli, seed):
    draw = random.Random(seed)
    assert_same_ids(cli, random_tokenizer(draw), [(text,) for text in awkward_texts(draw, 100)])
