"""CSV and Parquet files, as people save them, and predictions as a table."""

import csv
import gzip
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

CLEAN = "a,b,kind\n1.5,2,cat\n-0.25,4,dog\n3,0.125,ant\n0,1,cat\n"
X = np.float32([[1.5, 2], [-0.25, 4], [3, 0.125], [0, 1]])
KINDS = ["cat", "dog", "ant", "cat"]
W = np.float32([[0.1, 0.2, -0.3], [0.4, -0.5, 0.6]])
TRAIN = "--loss cross-entropy --steps 2 --batch-size 3"


@pytest.fixture(autouse=True)
def model(cli):
    cli.model("g (float[N,2] x) => (float[N,3] y) { y = MatMul(x, w) }", w=W)
    cli.data(x=X, target=[1, 2, 0, 1])


def write(text, path="t.csv"):
    Path(path).write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def is_sanitized(cli):
    return b"libasan" in cli.program.read_bytes()


def assert_trains_as_arrays(cli, path, options=""):
    assert cli.train(f"{TRAIN} --target kind {options}", data=path).losses == cli.train(TRAIN).losses


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Animals, by size\n\nSurvey,,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "padding": CLEAN.replace(",", " , ").replace("kind", "KIND").rstrip(),
    "quotes": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "spaces": CLEAN.replace(",", "   "),
    "old Mac": CLEAN.replace("\n", "\r"),
    "R's row names": "".join(f'"{i}",{line}\n' if i else f"{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "index": "".join(f"{i or ''},{line},\n" for i, line in enumerate(CLEAN.splitlines())),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_trains_as_its_arrays_do(cli, form):
    assert_trains_as_arrays(cli, write(FORMS[form]))


def test_other_containers(cli):
    assert_trains_as_arrays(cli, write(gzip.compress(CLEAN.encode()), "T.CSV.gz"))
    pq.write_table(pa.table({"a": X[:, 0], "b": X[:, 1], "kind": pa.array(KINDS).dictionary_encode()}), "t.parquet")
    assert_trains_as_arrays(cli, "t.parquet")
    pq.write_table(pa.table({"note": KINDS, "x": X.tolist(), "kind": [1, 2, 0, 1]}), "t.parquet", row_group_size=3)
    assert_trains_as_arrays(cli, "t.parquet", "--drop note")


def test_a_table_without_a_header_loses_no_row(cli):
    assert np.array_equal(cli.run(data=write("1.5,2\n-0.25,4\n3,0.125\n0,1\n"))["y"], cli.run()["y"])


def test_columns_are_chosen_and_then_remembered(cli):
    write("id,b,kind,a\n" + "".join(f"n{i},{b},{k},{a}\n" for i, ((a, b), k) in enumerate(zip(X, KINDS, strict=True))))
    assert_trains_as_arrays(cli, "t.csv", "--columns a,b")
    cli.train(f"{TRAIN} --target kind", data=write(CLEAN, "clean.csv"))
    assert cli.eval("--loss cross-entropy", "trained.onnx", "t.csv") == cli.eval("--loss cross-entropy", "trained.onnx")
    cli.fails(f"eval trained.onnx --data {write(CLEAN.replace('b', 'c'))} --loss cross-entropy", "no column 'b'")


def test_an_input_for_each_column_and_several_targets(cli):
    cli.model(
        "g (float[N,1] size_cm_, int64[N] n) => (float[N,2] y) {"
        "  f = Cast<to=1>(n)  c = Unsqueeze(f, axes)  j = Concat<axis=1>(size_cm_, c)  y = Mul(j, w) }",
        w=[1.0, 1],
        axes=[1],
    )
    write("N,q,Size (cm),p\n2,5,0.5,1.5\n")
    assert cli.train("--loss mse --target p,q --lr 0", data="t.csv").losses == [5]
    cli("run trained.onnx --data t.csv --out out.csv")
    assert rows_of("out.csv") == [{"row": "2", "prediction_p": "0.5", "prediction_q": "2"}]
    write("n,size_cm\n1,1\n\n2.5,1\n")
    cli.fails("run model.onnx --data t.csv --out out.csv", "2.5 in row 4 of t.csv")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN + "\n \n1,2\n", ["row 8", "found 2 cells", "expected 3"]),
        (CLEAN + "1,2,cat,4\n", ["row 6", "found 4 cells"]),
        ("a,b,kind\n1,2,3,cat\n1,2,3,cat\n", ["row 2", "found 4 cells"]),
        ("Title\n" + CLEAN + " \n\n1,two,cat\n", ["row 9, column 'b'", "two"]),
        (CLEAN + ",2,cat\n", ["row 6, column 'a'", "missing"]),
        (CLEAN + "1,NaN,cat\n", ["row 6, column 'b'", "NaN"]),
        (CLEAN + "1,1e99,cat\n", ["row 6, column 'b'", "1e+99"]),
        (CLEAN + "1,2,\n", ["row 6, column 'kind'", "no label"]),
        ("a,b,kind\n1,2,0\n1,2,cat\n", ["row 3, column 'kind'", "--classes"]),
        ("a,b,kind\n1,2,0\n1,2,7\n", ["7 in row 3"]),
        ("a;b;kind\n1.25;2,5;cat\n", ["row 2, column 'b'", "'1.25' in row 2, column 'a'"]),
        (CLEAN.replace("dog", '"dog'), ["row 3", "quote", "--no-quotes"]),
        (CLEAN.replace("dog", '"dog').replace("ant", '"ant'), ["row 3", "quote"]),
        ("a,b,c,kind\n1,2,3,cat\n", ["3 features", "takes 2", "--drop"]),
        ("a,b,type\n1,2,cat\n", ["no column 'kind'", "'type'"]),
        ("a,kind,kind\n1,2,cat\n", ["columns 2 and 3"]),
        ("a,b,kind\n" + "1.5,2,cat\n2,-1,dog\n" * 3 + "10.5,3,all\n", ["row 8", "totals"]),
        ("a,b,kind\n", ["rows"]),
        ("", ["empty"]),
        (CLEAN.encode("utf-16"), ["UTF-8"]),
        ((CLEAN + "1,2,bête\n").encode("cp1252"), ["row 6", "UTF-8"]),
    ],
)
def test_a_bad_table_is_named_with_its_row(cli, text, words):
    cli.fails(f"train model.onnx --data {write(text)} --target kind {TRAIN} --out out.onnx", "t.csv", *words)


def test_rows_are_counted_across_blocks(cli):
    write("a,b\n" + "1,2\n \n\n" * 30000 + "1,x\n")
    cli.fails("run model.onnx --data t.csv --out out.npz", "row 90002, column 'b'")


def test_a_wide_table_and_a_long_cell_need_little_memory(cli):
    cli.model("g (float[N,K] x) => (float[N,K] y) { y = Identity(x) }")
    x = np.random.default_rng(0).integers(0, 999, (30, 20000))
    lines = [",".join(map(str, row)) + ("," + "long " * 400000 * (i == 20)) for i, row in enumerate(x)]
    write("\n".join([",".join(f"g{i}" for i in range(x.shape[1])) + ",note", *lines]))
    if not is_sanitized(cli):
        cli.launcher = ["prlimit", f"--as={3 << 30}"]
    assert np.array_equal(cli.run("--drop note --threads 1", data="t.csv")["y"], x)


def test_bad_parquet(cli):
    command = "run model.onnx --data t.parquet --out out.npz"
    pq.write_table(pa.table({"x": [[1.0, 2], [3.0]]}), "t.parquet")
    cli.fails(command, "t.parquet", "column 'x'", "row 2", "a list of 1")
    pq.write_table(pa.table({"a": [1, None], "b": [1, 2]}), "t.parquet")
    cli.fails(command, "row 2, column 'a'", "missing")
    write(Path("t.parquet").read_bytes()[:-9], "t.parquet")
    cli.fails(command, "t.parquet")


def test_predictions_name_the_classes_and_keep_text_text(cli):
    write(CLEAN.replace("dog", '"=1+1, ""x"""'))
    cli.train("--loss cross-entropy --target kind --lr 0", data="t.csv")
    names = ['=1+1, "x"', "ant", "cat"]
    odds = np.exp(X @ W)
    cli("run trained.onnx --data t.csv --batch-size 3 --out out.parquet")
    table = pq.read_table("out.parquet").to_pydict()
    assert table["row"] == [2, 3, 4, 5]
    assert table["prediction"] == [names[i] for i in odds.argmax(1)]
    np.testing.assert_allclose([table[f"probability_{name}"] for name in names], odds.T / odds.sum(1), rtol=1e-5)
    cli.train(
        "--loss cross-entropy --target kind --lr 0 --classes ant,cat,@dog", data=write(CLEAN.replace("dog", "@dog"))
    )
    cli("run trained.onnx --data t.csv --batch-size 3 --out out.csv")
    assert [row["prediction"] for row in rows_of("out.csv")] == ["ant", "'@dog", "cat", "'@dog"]


def test_predictions_have_readable_names_that_differ(cli):
    cli.model("g (float[N,2] x) => (float[N,1] row, float[N,2] y) { row = ReduceSum(x, axes) y = Neg(x) }", axes=[1])
    cli(f"run model.onnx --data {write(CLEAN)} --drop kind --out out.csv")
    assert list(rows_of("out.csv")[0]) == ["row", "row_", "y_0", "y_1"]
    cli.model("g (float[N,1,2,2] x) => (float[N,1,1,1] y) { y = GlobalAveragePool(x) }")
    Path("photos").mkdir()
    Image.new("L", (2, 2)).save(os.fsdecode(b"photos/caf\xe9.png"))
    cli("run model.onnx --data photos --out out.parquet")
    assert pq.read_table("out.parquet")["file"].to_pylist() == ["caf\\xe9.png"]


def test_one_logit_is_two_classes(cli):
    cli.model("g (float[N,1] x) => (float[N,1] y) { z = Mul(x, w)  y = Sigmoid(z) }", w=[1.0])
    cli.train("--loss bce --target sick --lr 0", data=write("x,sick\n2,yes\n-1,no\n"))
    cli("run trained.onnx --data t.csv --out out.csv")
    rows = rows_of("out.csv")
    assert [row["prediction"] for row in rows] == ["yes", "no"]
    assert float(rows[0]["probability_yes"]) == pytest.approx(1 / (1 + np.exp(-2)))


def test_a_scikit_learn_model_brings_its_class_names_and_fills_gaps(cli):
    cli.model(
        '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1]>'
        "g (float[N,1] x) => (string[N] label, float[N,3] p) {"
        "  full = ai.onnx.ml.Imputer<imputed_value_floats=[-3.0]>(x)"
        '  label, p = ai.onnx.ml.LinearClassifier<classlabels_strings=["z", "m", "a"], post_transform="SOFTMAX",'
        "    coefficients=[1.0, 0.0, -1.0], intercepts=[0.0, 0.0, 0.0]>(full) }"
    )
    proto = onnx.load("model.onnx")
    proto.graph.node[0].attribute.append(onnx.helper.make_attribute("replaced_value_float", np.nan))
    onnx.save(proto, "model.onnx")
    write("x,kind\n2,z\n,a\n")
    assert cli.eval("--loss cross-entropy --target kind", data="t.csv")["accuracy"] == 1
    cli("run model.onnx --data t.csv --target kind --out out.csv")
    assert [row["prediction"] for row in rows_of("out.csv")] == ["z", "a"]


def test_only_tables_need_the_module(cli):
    for part in ("bin/gradloom", "lib/libgradloom.so.2"):
        Path(part).parent.mkdir()
        shutil.copy(cli.program.parents[1] / part, part)
    cli.program = Path("bin/gradloom").resolve()
    cli.run()
    cli.fails(f"run model.onnx --data {write(CLEAN)} --out out.npz", "t.csv", "Arrow module")
