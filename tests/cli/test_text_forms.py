"""Which tokens each form of text gives, and which of them count."""

import datetime
import gzip
import json
import random
from pathlib import Path

import onnx
import pandas
import pytest
from text_models import BOS, EOS, TEMPLATE, read_rows, rows_of, sentence, write_model, write_rows, write_tokenizer
from tokenizers import normalizers

TOKENIZE = "tokenize . --out ids.jsonl --data"


@pytest.fixture
def tokenizer(cli):
    return write_tokenizer()


def lines(cli, data="data.jsonl", options=""):
    cli(f"{TOKENIZE} {data} {options}")
    return read_rows("ids.jsonl")


def counted(tokenizer, line, key="labels"):
    return tokenizer.decode([label for label in line[key] if label != -100], skip_special_tokens=False)


def chat(*contents):
    return [{"role": ("user", "assistant")[i % 2], "content": content} for i, content in enumerate(contents)]


def test_start_and_end_tokens_appear_once(cli, tokenizer):
    write_rows([{"text": "the river"}, {"text": "<bos>the river"}, {"text": "the river<eos>"}])
    ids = [*tokenizer.encode("the river").ids, EOS]
    assert ids[0] == BOS
    assert lines(cli) == [{"input_ids": ids, "labels": [-100, *ids[1:]]}] * 3


def test_a_token_that_holds_any_of_the_completion_counts(cli, tokenizer):
    write_rows([{"prompt": "the old", "completion": " bridge"}, {"prompt": "the riv", "completion": "er runs"}])
    assert [counted(tokenizer, line) for line in lines(cli)] == [" bridge<eos>", " river runs<eos>"]


FORGETFUL = TEMPLATE.replace("m.content", "m.content if loop.last else m.content.split('|')[-1]")
BY_INDEX = TEMPLATE.replace("for m in messages %}", "for i in range(messages | length) %}{% set m = messages[i] %}")
CAPTURED = "{% set all %}" + TEMPLATE + "{% endset %}{{ all }}"
THINKING = TEMPLATE.replace("prompt %}<turn>assistant\n", "prompt %}<turn>assistant\nthink:")


@pytest.mark.parametrize("template", [TEMPLATE, FORGETFUL, BY_INDEX, CAPTURED, THINKING])
def test_the_assistants_turns_count_with_their_end(cli, template):
    tokenizer = write_tokenizer(template=template)
    write_rows([{"messages": chat("yes", "yes", "<turn>assistant\nno<done>", "", "and", "a<done>b", "unanswered")}])
    (line,) = lines(cli)
    assert counted(tokenizer, line) == "yes<done><done>a<done>b<done>"
    assert line["input_ids"].count(BOS) == 1


def test_earlier_turns_count_as_the_template_rewrote_them(cli):
    tokenizer = write_tokenizer(template=FORGETFUL)
    write_rows([{"messages": chat("q", "old|salt", "q", "light|stone")}])
    assert counted(tokenizer, lines(cli)[0]) == "salt<done>light|stone<done>"


def counted_in(cli, template, messages, **more):
    tokenizer = write_tokenizer(template=template)
    write_rows([{"messages": messages, **more}])
    return counted(tokenizer, lines(cli)[0])


def test_what_the_prompt_gives_does_not_count(cli):
    template = TEMPLATE.replace("{{ m.content", "{{ 'think:' if loop.last }}{{ m.content")
    assert counted_in(cli, template, chat("a", "b")) == "think:b<done>"
    template = THINKING.replace("{{ m.content", "{{ 'think:' if loop.last and m.role != 'user' }}{{ m.content")
    assert counted_in(cli, template, chat("a", "b", "c", "d")) == "b<done>d<done>"


def test_a_turn_that_only_the_next_one_ends_is_ended_at_the_last_too(cli):
    template = "{% for m in messages %}{{ '<done>' if m.role == 'user' else '<turn>' }}{{ m.content }}{% endfor %}"
    assert counted_in(cli, template, chat("a", "b", "c", "d")) == "b<done>d<done>"


CALL = {"role": "assistant", "tool_calls": [{"function": {"name": "look"}}]}


def test_a_tools_result_inside_the_turn_does_not_count(cli):
    template = (
        "{% for m in messages if m.role != 'tool' %}<turn>{{ m.role }}\n{% if m.tool_calls %}"
        "{{ m.tool_calls[0].function.name }}<eos>{{ messages[2].content if messages[2] }}"
        "{% else %}{{ m.content }}{% endif %}<done>{% endfor %}"
    )
    messages = [*chat("a"), CALL, {"role": "tool", "content": "secret"}, chat("", "b")[1]]
    assert counted_in(cli, template, messages) == "look<eos>b<done>"


def test_a_call_that_the_template_leaves_out_is_refused(cli, tokenizer):
    write_rows([{"messages": [*chat("a"), CALL | {"content": ""}]}])
    cli.fails(f"{TOKENIZE} data.jsonl", 'line 1: the chat template leaves out the call of "look"')


def test_weights_system_messages_and_labels_are_not_passed_over(cli):
    messages = chat("a", "b", "c", "d")
    messages[1]["weight"] = 0
    assert counted_in(cli, TEMPLATE, messages) == "d<done>"
    counted_in(cli, TEMPLATE, chat("a", "b"), system="rules")
    apart = read_rows("ids.jsonl")
    assert lines(cli, write_rows([{"messages": [{"role": "system", "content": "rules"}, *chat("a", "b")]}])) == apart
    write_rows([{"prompt": "a", "completion": "b", "label": False}])
    cli.fails(f"{TOKENIZE} data.jsonl", "would be learnt as a good one", "--drop label", status=2)


def test_a_preference_may_hold_its_prompt(cli, tokenizer):
    wanted = lines(cli, write_rows([{"prompt": "the old", "chosen": " stone", "rejected": " salt"}]))
    assert lines(cli, write_rows([{"chosen": "the old stone", "rejected": "the old salt"}])) == wanted


@pytest.mark.parametrize("length", [5, 8, 13])
def test_an_encoders_texts_are_cut_inside_its_special_tokens(cli, tokenizer, length):
    rows = rows_of(["one", "other"], 30)
    tokenizer.enable_truncation(length)
    wanted = [{"input_ids": tokenizer.encode(*row.values()).ids} for row in rows]
    assert lines(cli, write_rows(rows), f"--text one,other --sequence-length {length}") == wanted


def test_prompts_and_preferences_may_be_chats(cli, tokenizer):
    prompt, better, worse = chat("a", "b", "c"), chat("", "salt")[1:], chat("", "stone")[1:]
    write_rows([{"prompt": prompt, "completion": better}])
    assert counted(tokenizer, lines(cli)[0]) == "salt<done>"
    write_rows([{"prompt": prompt, "chosen": better, "rejected": worse}])
    (apart,) = lines(cli)
    assert [counted(tokenizer, apart, f"{key}_labels") for key in ("chosen", "rejected")] == [
        "salt<done>",
        "stone<done>",
    ]
    for repeated in ({}, {"prompt": prompt}):
        assert lines(cli, write_rows([{"chosen": prompt + better, "rejected": prompt + worse} | repeated])) == [apart]


def test_every_way_of_saving_gives_the_same_tokens(cli, tokenizer):
    rows = [*rows_of(["prompt", "completion"]), {"prompt": "007", "completion": ' a, "b"\nNA'}]
    wanted = lines(cli, write_rows(rows))
    text = Path("data.jsonl").read_text()
    Path("windows.jsonl").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n\r\n").encode())
    Path("zipped.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    Path("array.json").write_text(json.dumps(rows, indent=2))
    table = pandas.DataFrame(rows).rename(columns=str.title)
    table.to_csv("table.csv", sep=";")
    table.to_parquet("table.parquet")
    for path in ["windows.jsonl", "zipped.jsonl.gz", "array.json", "table.csv", "table.parquet"]:
        assert lines(cli, path) == wanted, path


def test_chats_in_parquet_lose_the_null_fields_that_it_adds(cli):
    write_tokenizer(template=TEMPLATE.replace("{{ m.content }}", "{{ m.content }}{{ '!' if 'name' in m }}"))
    rows = [{"messages": chat("a", "b")}, {"messages": [chat("a")[0] | {"name": "x"}, *chat("", "b")[1:]]}]
    pandas.DataFrame(rows).to_parquet("data.parquet")
    assert lines(cli, "data.parquet") == lines(cli, write_rows(rows))


@pytest.mark.parametrize("text", ["words", "one word", "spaces"])
def test_long_prose_is_streamed_to_the_tokens_of_the_whole(cli, tokenizer, text):
    tokenizer.normalizer = normalizers.Prepend(" ")
    tokenizer.save("tokenizer.json")
    draw = random.Random(0)
    prose = "\n".join(sentence(draw) for _ in range(14000))
    prose = {"words": prose, "one word": prose.replace(" ", "").replace("\n", ""), "spaces": " " * 300001 + "a"}[text]
    Path("data.txt").write_text(prose)
    got = [token for line in lines(cli, "data.txt", "--sequence-length 1000") for token in line["input_ids"]]
    wanted = tokenizer.encode(prose).ids
    assert got == wanted[: len(wanted) - (len(wanted) % 1000 == 1)]


def test_cutting_keeps_the_start_and_is_reported(cli):
    tokenizer = write_tokenizer(model_max_length=6)
    write_rows([{"text": " river" * 9}, {"text": " river"}])
    assert "1 of 2 samples are cut at 6 tokens, which leaves out 5 tokens" in cli(f"{TOKENIZE} data.jsonl").stderr
    assert read_rows("ids.jsonl")[0]["input_ids"] == tokenizer.encode(" river" * 5).ids


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"messages": [', "line 3 is not valid JSON"),
        ("[1]", "line 3: found a JSON array"),
        ('{"text": "a"}', "line 3: found no 'messages'"),
        ('{"messages": "hello"}', "line 3: 'messages' is no list"),
        ('{"messages": [{"content": "a"}]}', "line 3: message 1 has no role"),
        ('{"messages": [{"role": "user", "text": "a"}]}', "line 3: message 1 has no content"),
        ('{"messages": [{"role": "Assistant", "content": "a"}]}', "line 3: found the role 'Assistant'"),
        ('{"messages": ' + "[" * 100, "line 3: the JSON is nested"),
    ],
)
def test_a_bad_line_is_named(cli, tokenizer, line, cause):
    Path("data.jsonl").write_text(json.dumps({"messages": chat("a", "b")}) + f"\n\n{line}\n")
    cli.fails(f"{TOKENIZE} data.jsonl", f"data.jsonl: {cause}")


def test_data_that_would_teach_nothing_is_refused(cli, tokenizer):
    cli.fails(f"{TOKENIZE} {write_rows([{'messages': chat('a')}])}", "no token would count", "assistant")
    write_rows([{"prompt": " river" * 9, "completion": " salt"}])
    cli.fails(f"{TOKENIZE} data.jsonl --sequence-length 5", "no token would count", "raise --sequence-length")
    write_tokenizer(template=None)
    cli.fails(f"{TOKENIZE} {write_rows([{'messages': chat('a', 'b')}])}", "has no chat template")


def test_columns_of_two_forms_are_not_guessed(cli, tokenizer):
    write_rows(rows_of(["text", "prompt", "completion"]))
    cli.fails(f"{TOKENIZE} data.jsonl", "could be read by 'text', or by 'prompt', 'completion'", status=2)
    assert len(lines(cli, options="--drop text")) == 12


def test_a_trained_model_knows_its_tokenizer(cli, tokenizer):
    write_model()
    cli.train("--steps 1", data=write_rows(rows_of(["text"])))
    cli.fails("train model.onnx --data data.jsonl --out a.onnx --log tokenizer.json", "tokenizer.json")
    tokenizer.add_tokens(["other"])
    tokenizer.save("tokenizer.json")
    cli.fails("generate trained.onnx --prompt a", "is not the tokenizer that trained.onnx was trained with", status=2)


def test_a_template_writes_todays_date_and_a_model_remembers_it(cli):
    tokenizer = write_tokenizer(template="{{ strftime_now('%F') }}" + TEMPLATE)
    days = [datetime.datetime.now(datetime.UTC).date().isoformat()]
    (line,) = lines(cli, write_rows([{"messages": chat("a", "b")}]))
    days.append(datetime.datetime.now(datetime.UTC).date().isoformat())
    assert tokenizer.decode(line["input_ids"])[:10] in days

    write_model()
    cli.train("--steps 0", data="data.jsonl")
    model = onnx.load("trained.onnx")
    (entry,) = (entry for entry in model.metadata_props if entry.key == "gradloom.data")
    recipe = json.loads(entry.value)
    recipe["text"]["day"] = 365
    entry.value = json.dumps(recipe)
    onnx.save(model, "trained.onnx")
    remembered = cli.eval(model="trained.onnx", data="data.jsonl")
    write_tokenizer(template="1971-01-01" + TEMPLATE)
    assert cli.eval(data="data.jsonl") == remembered
