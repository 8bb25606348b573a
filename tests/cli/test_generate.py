"""`generate` gives the tokens that the model gives when it is run on the whole text each time."""

import collections
import json

import numpy as np
import pytest
from text_models import BY_LENGTH, EOS, log_softmax, runner, write_model, write_rows, write_tokenizer


@pytest.fixture
def tokenizer(cli):
    return write_tokenizer()


def generate(cli, options, model="model.onnx"):
    return json.loads(cli(f"generate {model} --json {options}").stdout)


def greedy(ids, count):
    run, made = runner("model.onnx"), []
    while len(made) < count and (token := int(run(ids + made)[-1].argmax())) != EOS:
        made.append(token)
    return made


@pytest.mark.parametrize("prompt", ["", "the old bridge"])
@pytest.mark.parametrize("how", [{}, {"cache": True}, {"cache": True, "positions": False}])
def test_greedy_tokens_are_the_models(cli, tokenizer, how, prompt):
    write_model(**how)
    done = cli(f"generate model.onnx --json --prompt='{prompt or '<bos>'}' --max-tokens 150")
    wanted = greedy(tokenizer.encode(prompt).ids, 150)
    assert len(wanted) > (130 if prompt else 9)  # with a prompt, the cache has to grow
    assert json.loads(done.stdout)["ids"] == wanted
    assert ("cache is not used" in done.stderr) == ("positions" in how)


@pytest.mark.parametrize("count", [10, 30])
def test_the_cache_does_not_lengthen_the_input_of_a_model_that_reads_its_length(cli, tokenizer, count):
    write_model(cache=True, mixing=BY_LENGTH)
    wanted = greedy(tokenizer.encode("the old").ids, count)
    assert generate(cli, f"--prompt 'the old' --max-tokens {count}")["ids"] == wanted


def test_a_fixed_length_is_the_limit(cli, tokenizer):
    write_model()
    wanted = greedy(tokenizer.encode(" river").ids, 7)
    write_model(shape="1,8")
    assert generate(cli, "--prompt ' river'")["ids"] == wanted
    cli.fails(f"generate model.onnx --prompt '{' river' * 9}'", "the prompt has 10 tokens", status=2)


def test_a_learnt_answer_comes_in_whole_characters_and_ends(cli, tokenizer):
    write_model(cache=True)
    write_rows([{"messages": [{"role": "user", "content": "why"}, {"role": "assistant", "content": "salt 🙂 ü"}]}])
    cli.train("--lora 8 --unfreeze scoring --lr 0.03 --steps 200 --save-adapter one.safetensors", data="data.jsonl")
    assert cli("generate trained.onnx --chat --prompt why").stdout == "salt 🙂 ü\n"
    assert generate(cli, "--chat --prompt why --adapter one.safetensors")["text"] == "salt 🙂 ü"


def test_draws_follow_the_seed_and_the_models_probabilities(cli, tokenizer):
    write_model()
    scores = runner("model.onnx")(tokenizer.encode("the").ids)[-1] / 0.2
    order = np.argsort(-scores)[:5]
    shares = np.exp(log_softmax(scores[order]))
    kept = np.searchsorted(np.cumsum(shares), 0.9) + 1
    options = "--prompt the --max-tokens 1 --temperature 0.2 --top-k 5 --top-p 0.9"
    drawn = [generate(cli, f"{options} --seed {seed}")["ids"][0] for seed in [*range(100), 0]]
    assert drawn[0] == drawn[-1]
    counts = collections.Counter(drawn)
    assert 1 < len(counts) <= kept
    np.testing.assert_allclose(
        [counts[token] / 101 for token in order[:kept]], shares[:kept] / sum(shares[:kept]), atol=0.12
    )


def test_options_that_would_do_nothing_are_refused(cli, tokenizer):
    write_model()
    cli.fails("generate model.onnx --prompt a --top-k 5", "--temperature", status=2)
    cli.fails("generate model.onnx --prompt a --system b", "--chat", status=2)
    write_model(head=False)
    cli.fails("generate model.onnx --prompt a", "expected a language model")
