"""Random tables, as pandas, R and spreadsheets write them, are read exactly or refused with the cause."""

import csv
import io
import os
import random
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

SEEDS = int(os.environ.get("GRADLOOM_SEEDS", "40"))
SEPARATORS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", " ": "space"}
NOTES = ["fine", "as new", "red, round", "a; b", "Comedy|Drama", 'a 5" nail', "two\nlines", "crème", "NA", ""]
PLAIN_NOTES = ["fine", "worn", "good"]
# The separator, the decimal mark, and what groups thousands.
LOCALES = [(",", ".", ","), (";", ",", "."), (";", ",", "\u202f"), (";", ".", "'"), ("\t", ".", ","), ("\t", ",", ".")]


@dataclass
class Written:
    text: str
    separator: str
    mark: str = "."
    has_header: bool = True

    def answers(self):
        mark = "point" if self.mark == "." else "comma"
        header = "--header" if self.has_header else "--no-header"
        return f"--separator {SEPARATORS[self.separator]} --decimal {mark} {header}"


def draw_frame(rng, notes):
    kinds = [
        lambda: rng.randrange(4),
        lambda: rng.randrange(500, 3000),
        lambda: round(rng.gauss(0, 1), 4),
        lambda: round(rng.uniform(1, 9), 3),
        lambda: round(rng.uniform(-5e4, 5e4), 2),
    ]
    rows = rng.choice([2, 5, 30, 300])
    draws = rng.choices(kinds, k=rng.choice([1, 2, 3, 6]))
    frame = pd.DataFrame({f"Größe {i}": [draw() for _ in range(rows)] for i, draw in enumerate(draws)})
    if notes:
        frame.insert(rng.randrange(len(draws) + 1), "note", rng.choices(notes, k=rows))
    return frame


def as_pandas(rng, frame):
    separator, mark, _ = rng.choice([*LOCALES, ("|", ".", "")])
    has_header = "note" in frame or rng.random() < 0.7
    if "note" not in frame and rng.random() < 0.4:
        frame = frame.set_axis(range(frame.shape[1]), axis=1)
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
    index = has_header and rng.random() < 0.5
    text = frame.to_csv(sep=separator, decimal=mark, header=has_header, index=index, quoting=quoting)
    return Written(text, separator, mark, has_header)


def as_r(rng, frame):
    """write.csv and write.csv2 give the rows' names an empty name, and write.table gives them none."""
    separator, mark, corner = rng.choice([(",", ".", [""]), (";", ",", [""]), ("\t", ".", []), (" ", ".", [])])

    def spell(cell):
        return '"' + cell.replace('"', '""') + '"' if isinstance(cell, str) else f"{cell:.15g}".replace(".", mark)

    rows = [[*corner, *frame], *([str(i + 1), *row] for i, row in enumerate(frame.itertuples(index=False)))]
    return Written("".join(separator.join(map(spell, row)) + "\n" for row in rows), separator, mark)


def as_spreadsheet(rng, frame):
    separator, mark, group = rng.choice(LOCALES)
    pattern = rng.choice(["{:,}", "{}"])

    def spell(cell):
        return cell if isinstance(cell, str) else pattern.format(cell).translate({ord("."): mark, ord(","): group})

    empty = [""] * frame.shape[1]
    rows = [list(frame), *(list(map(spell, row)) for row in frame.itertuples(index=False))]
    for _ in range(rng.choice([0, 0, 3]) * (len(empty) > 1)):
        rows.insert(rng.randrange(1, len(rows) + 1), empty)
    if len(empty) > 1 and rng.random() < 0.4:
        rows[:0] = [["Sales, by shop; 2024", *empty[1:]], empty]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return Written(rng.choice(["", "\ufeff"]) + text.getvalue(), separator, mark)


def slip(rng, written):
    """Edits the notes, as someone with a text editor might."""
    pieces = written.text.replace("worn", "fine").replace("good", "fine").split("fine")
    notes = ["fine"] * (len(pieces) - 1)
    edits = rng.choice([['"fine'], ['"fine', '"fine'], ['"fine', 'fine 5"'], [f"fine{written.separator}x"], ["fi\nne"]])
    for at, edit in zip(sorted(rng.sample(range(len(notes)), 2)), edits, strict=False):
        notes[at] = edit
    written.text = "".join(piece + note for piece, note in zip(pieces, [*notes, ""], strict=True))


def read(cli, frame, options=""):
    """The exit status and the message, once what was read has been checked."""
    drop = ["--drop", "note"] if "note" in frame else []
    command = [cli.program, "run", "model.onnx", "--data", "t.csv", "--out", "out.npz", *drop, *options.split()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    if done.returncode == 0:
        expected = frame.drop(columns="note", errors="ignore").to_numpy(np.float32)
        np.testing.assert_array_equal(
            np.load("out.npz")["y"], expected, repr(Path("t.csv").read_text()[:400]), strict=True
        )
    else:
        assert done.returncode in (1, 2)
        assert "t.csv" in done.stderr
    return done.returncode, done.stderr


@pytest.fixture(autouse=True)
def echo(cli):
    """It takes any number of columns, so a wrong split is not caught by luck."""
    cli.model("g (float[N,K] x) => (float[N,K] y) { y = Identity(x) }")


@pytest.mark.parametrize("writer", [as_pandas, as_r, as_spreadsheet])
def test_a_table_is_read_exactly_or_after_an_answer(cli, writer):
    asked = 0
    for seed in range(SEEDS):
        rng = random.Random(seed)
        frame = draw_frame(rng, rng.choice([None, NOTES]))
        written = writer(rng, frame)
        Path("t.csv").write_bytes(written.text.encode())
        status, message = read(cli, frame)
        if status != 0:
            assert "Answer with" in message, repr(written.text[:400])
            assert read(cli, frame, f"{written.answers()} --quotes")[0] == 0
            asked += 1
    assert asked <= SEEDS // 5


@pytest.mark.parametrize("writer", [as_pandas, as_r, as_spreadsheet])
def test_a_slip_never_costs_a_row(cli, writer):
    for seed in range(SEEDS):
        rng = random.Random(seed)
        frame = draw_frame(rng, PLAIN_NOTES)
        written = writer(rng, frame)
        slip(rng, written)
        Path("t.csv").write_bytes(written.text.encode())
        status, message = read(cli, frame)
        assert status == 0 or "row " in message or "Answer with" in message, repr(written.text[:400])
