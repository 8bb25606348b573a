"""The manual's examples run and print what it shows, its links lead somewhere, and its options exist.

Each page's `sh` and `python` blocks run in order, in a folder with the files of examples/make_samples.py. A `text`
block straight after one is its output, in which numbers may differ, and `...` stands for lines that are left out.
A comment on the line before a block changes what is done with it:

<!-- not run: needs PyTorch -->   the block is passed over, for that reason
<!-- exit status 2 -->            the block must fail so
<!-- file: run.toml -->           the block is saved under that name
"""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import text_models
from conftest import PROGRAM

ROOT = Path(__file__).parents[2]
PACKAGE = PROGRAM.parents[1] / "python"
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]
FOR_CONTRIBUTORS = {"architecture.md", "fuzzing.md", "ir.md"}
BLOCK = re.compile(r"^(?:<!-- ([^\n]*) -->\n)?```(\w*)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
COMMANDS = ["train", "plan", "eval", "run", "generate", "tokenize", "grad", "compile", "export", "extract", "opt"]


@dataclass
class Block:
    comment: str
    language: str
    code: str
    output: str

    @property
    def runs(self):
        return self.language in ("sh", "python") and not self.comment.startswith("not run: ")


def blocks_of(page):
    return [Block(*groups) for groups in BLOCK.findall(page.read_text())]


def prose_of(page):
    return BLOCK.sub("", page.read_text())


def for_each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def run(block, folder):
    """Returns the block's standard output and standard error together, as a terminal shows them."""
    shell = ["bash", "-e", "-o", "pipefail"]
    path = os.pathsep.join([str(PROGRAM.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        [*(shell if block.language == "sh" else [sys.executable]), "-c", block.code],
        cwd=folder,
        env=os.environ | {"PATH": path, "PYTHONPATH": str(PACKAGE)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
    )
    status = re.fullmatch(r"exit status (\d+)", block.comment)
    assert done.returncode == (int(status[1]) if status else 0), f"{block.code}\n{done.stdout}"
    return done.stdout


def wording(line):
    """The line without its numbers and sizes, which depend on the processor and the number of threads."""
    return " ".join(re.sub(r"-?\d[\d.]*(e[-+]\d+)?( [KMG]iB)?", " # ", line).split())


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    subprocess.run([sys.executable, ROOT / "examples/make_samples.py", folder], check=True)
    # These stand in for the models that the guides download.
    text_models.write_model(folder / "smollm2/onnx/model_q4.onnx", cache=True)
    text_models.write_model(folder / "minilm/onnx/model.onnx", causal=False, head=False)
    for name in ("smollm2", "minilm"):
        text_models.write_tokenizer(folder / name)
    return folder


@for_each([page for page in MANUAL if page.name not in FOR_CONTRIBUTORS and any(b.runs for b in blocks_of(page))])
def test_the_examples_run_and_print_what_is_shown(page, samples, tmp_path):
    blocks = blocks_of(page)
    if any(b.runs and "import gradloom" in b.code for b in blocks) and not any(PACKAGE.glob("gradloom/_native*.so")):
        pytest.skip("the Python package is not built")
    folder = shutil.copytree(samples, tmp_path / "samples")
    for block in blocks:
        if block.comment.startswith("file: "):
            (folder / block.comment.removeprefix("file: ")).write_text(block.code)
        elif block.runs:
            printed = run(block, folder)
            remaining = map(wording, printed.splitlines())
            for line in block.output.splitlines():
                if line.strip() not in ("", "..."):
                    assert wording(line) in remaining, f"{block.code}\ndid not print\n{line}\nbut\n{printed}"


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@for_each(sorted({*MANUAL, *ROOT.glob("*.md")}))
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?://)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose_of(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert not broken


def options_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z0-9-]*", text))


@pytest.fixture(scope="module")
def known_options():
    calls = [[PROGRAM, "--help"], *([PROGRAM, command, "--help"] for command in COMMANDS)]
    return options_in(
        "".join(subprocess.run(call, capture_output=True, text=True, check=True).stdout for call in calls)
    )


@for_each([page for page in MANUAL if page.name != "options.md"])  # which is generated from the options themselves
def test_options_exist(page, known_options):
    """Those that stand alone in the text, and those in a call of gradloom. An example's script may have its own."""
    lines = [line for block in blocks_of(page) for line in block.code.replace("\\\n", "").splitlines()]
    spans = re.findall(r"`([^`]+)`", prose_of(page))
    calls = [found[0] for text in lines + spans if (found := re.search(r"^--.*|(?:^| )gradloom [a-z][^|#]*", text))]
    scripts = "".join(script.read_text() for script in page.parent.glob("*.py"))
    assert options_in(" ".join(calls)) <= known_options | options_in(scripts)


def test_the_worked_examples_for_contributors_are_in_the_source():
    examples = re.findall(r"```cpp\n// (\S+)\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.S)
    assert len(examples) >= 10
    for path, code in examples:
        source = " ".join((ROOT / path).read_text().split())
        for piece in re.split(r"^ *\.\.\.$", code, flags=re.M):
            assert " ".join(piece.split()) in source, path
