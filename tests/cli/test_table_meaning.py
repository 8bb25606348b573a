"""Where a table could mean two things, it is read as its writer meant it, or gradloom asks."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

STILL = "--steps 1 --optimizer sgd --lr 0"
CLASSIFY = "--target kind --loss cross-entropy"


def write(text, path="t.csv"):
    Path(path).write_text(text)
    return path


def echo(cli):
    cli.model("g (float[N,K] x) => (float[N,K] y) { y = Identity(x) }")


def linear(cli):
    """It passes three features on, and so picks the greatest as the class."""
    cli.model("g (float[N,3] x) => (float[N,3] y) { y = MatMul(x, weight) }", weight=5 * np.eye(3, dtype=np.float32))


def labelled(labels):
    rows = [f"{int(i == 0)},{int(i == 1)},{int(i == 2)},{label}\n" for i, label in labels.items()]
    return write("a,b,c,kind\n" + "".join(rows * 2))


def remember_classes(cli, *names):
    linear(cli)
    cli.train(f"{CLASSIFY} {STILL} --classes {','.join(names)}", data=labelled(dict(enumerate(names))))


def remember_features(cli, *names):
    linear(cli)
    cli.train(f"--loss cross-entropy --target kind {STILL}", data=write(f"{','.join(names)},kind\n1,2,3,0\n"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a;b\n1.234,5;2.000\n", [[1234.5, 2000]]),
        ("a;b\n1.200;7\n2,5;8\n", [[1200, 7], [2.5, 8]]),
        ("a;b\n1.200;0.125\n", [[1.2, 0.125]]),
        ("a,b\n1.200,950\n950,2.450\n", [[1.2, 950], [950, 2.45]]),
        ("a\tb\n1.200\t2\n0.450\t3\n", [[1.2, 2], [0.45, 3]]),
        ("a;b\n1\u202f234,5;1'000\n", [[1234.5, 1000]]),
        (",0\n0,0.5\n1,1.5\n", [[0.5], [1.5]]),
        ('"","x"\n"1",5\n"2",7\n', [[5], [7]]),
        ("0,1\n0.5,0.25\n1.5,0.75\n2.5,0.5\n", [[0.5, 0.25], [1.5, 0.75], [2.5, 0.5]]),
        ("0.0\n0.25\n0.5\n0.75\n", [[0], [0.25], [0.5], [0.75]]),
        ('"a","b"\n"1","10",\n"2","30",\n', [[1, 10], [2, 30]]),
        (",2020,2021\n0,0.5,0.25\n1,0.75,1.5\n", [[0.5, 0.25], [0.75, 1.5]]),
        ("# x y z\n1 2 3\n4 5 6\n", [[1, 2, 3], [4, 5, 6]]),
        ("Title\n1.5,2\n3,4\n", [[1.5, 2], [3, 4]]),
        ("1.5e+00 2.0e+00\n3.0e+00 4.0e+00\n", [[1.5, 2], [3, 4]]),
    ],
)
def test_what_the_table_shows_is_not_asked(cli, text, expected):
    echo(cli)
    assert np.array_equal(cli.run(data=write(text))["y"], np.float32(expected))


@pytest.mark.parametrize(
    ("text", "answers"),
    [
        ("a;b\n2;950\n3;1.200\n", {"--decimal point": [[2, 950], [3, 1.2]], "--decimal comma": [[2, 950], [3, 1200]]}),
        ("a\tb\n2\t950\n3\t1.200\n", {"--decimal comma": [[2, 950], [3, 1200]]}),
        (
            "a\tb\n1.200\t2\n2.450\t3\n",
            {"--decimal point": [[1.2, 2], [2.45, 3]], "--decimal comma": [[1200, 2], [2450, 3]]},
        ),
        ('a,b\n"1,234",2\n', {"--decimal point": [[1234, 2]], "--decimal comma": [[1.234, 2]]}),
        ("a\n1,5\n2,5\n", {"--separator tab": [[1.5], [2.5]], "--separator comma": [[1, 5], [2, 5]]}),
        ("0\n0.5\n1.5\n", {"--header": [[0.5], [1.5]], "--no-header": [[0], [0.5], [1.5]]}),
        ("0,1,2\n3,4,5\n", {"--header": [[3, 4, 5]], "--no-header": [[0, 1, 2], [3, 4, 5]]}),
        ("2021;2022\n1;2\n3;4\n2;2\n", {"--header": [[1, 2], [3, 4], [2, 2]]}),
        ("1.5,2x\n1.25,2\n", {"--header": [[1.25, 2]]}),
    ],
)
def test_a_doubt_is_a_question(cli, text, answers):
    echo(cli)
    cli.fails(f"run model.onnx --data {write(text)} --out out.npz", "t.csv", *answers, status=2)
    for answer, expected in answers.items():
        assert np.array_equal(cli.run(answer, data="t.csv")["y"], np.float32(expected))


@pytest.mark.parametrize("text", ["1.5,,\n1,2,3\n4,5,6\n", "1.5,2\n1,2,3\n4,5,6\n", 'a\n""\n1\n2\n'])
def test_a_sparse_or_short_row_is_no_title(cli, text):
    echo(cli)
    cli.fails(f"run model.onnx --data {write(text)} --out out.npz", "t.csv", "row 2" if "a" in text else "row 1")


def test_quotes_that_could_hide_rows_are_a_question(cli):
    echo(cli)
    write('a,note\n1,"as new\n2,fine\n3,a nail of 5"\n')
    cli.fails("run model.onnx --data t.csv --drop note --out out.npz", "row 2", "--no-quotes", status=2)
    assert cli.run("--drop note --no-quotes", data="t.csv")["y"].tolist() == [[1], [2], [3]]
    assert cli.run("--drop note --quotes", data="t.csv")["y"].tolist() == [[1]]


def test_a_class_in_the_first_row_or_a_bar_in_the_others_misleads_nothing(cli):
    linear(cli)
    write("1,0,0,ant\n0,1,0,cat\n0,0,1,dog\n2,0,0,ant\n")
    assert cli.eval("--target 4 --loss cross-entropy", data="t.csv")["accuracy"] == 1
    assert cli.run("--drop 4", data=write("1,2,3,a|b\n4,5,6,a|b\n"))["y"].tolist() == [[5, 10, 15], [20, 25, 30]]


def test_the_questions_of_all_the_files_come_together_and_a_plan_lists_them(cli):
    linear(cli)
    write("a;b;c;kind\n1.200;1;950;cat\n1;2;3;dog\n")
    write("a;b;c;kind\n1,200;1;950;cat\n", "v.csv")
    options = f"model.onnx --data t.csv --val v.csv {CLASSIFY}"
    cli.fails(f"train {options} --out out.onnx", "3 questions", "t.csv", "v.csv", "--new-head", status=2)
    assert len(json.loads(cli(f"plan {options} --json").stdout)["questions"]) == 3


def test_the_decimal_mark_is_remembered_for_the_same_doubt_alone(cli):
    linear(cli)
    cli.train(f"{CLASSIFY} {STILL} --decimal comma", data=write("a;b;c;kind\n1.200;1;950;0\n"))
    assert cli.run(model="trained.onnx", data="t.csv")["y"][0, 0] == 6000
    assert cli.run(model="trained.onnx", data=write("a,b,c\n1.200,1,950\n"))["y"][0, 0] == 6
    cli.fails("run trained.onnx --data " + write("a\tb\tc\n1,200\t1\t950\n") + " --out o.npz", "--decimal", status=2)


@pytest.mark.parametrize(
    ("features", "header", "missing"),
    [
        (["age", "CD4+", "CD4-"], "age,CD4+,x", "CD4-"),
        (["age", "x", "CD4-"], "age,x,CD4+", "CD4-"),
        (["age", "x", "CD4+"], "age,x,CD4", "CD4+"),
        (["a b", "a_b", "c"], "A.B,x,c", "a b"),
        (["lag_1_2", "x", "c"], "lag_12,x,c", "lag_1_2"),
        (["T", "t", "c"], "T,x,c", "t"),
    ],
)
def test_a_column_serves_no_feature_that_it_only_resembles(cli, features, header, missing):
    remember_features(cli, *features)
    cli.fails("run trained.onnx --data " + write(f"{header}\n1,2,3\n") + " --out o.npz", f"no column '{missing}'")


def test_columns_match_in_another_spelling(cli):
    remember_features(cli, "Größe (cm)", "CD4+", "petal-width")
    write(unicodedata.normalize("NFD", "petal_width,GRÖSSE.CM.,CD4.\n1,2,3\n"))
    assert cli.run(model="trained.onnx", data="t.csv")["y"].tolist() == [[10, 15, 5]]


@pytest.mark.parametrize("option", ["--drop c", "--target c"])
def test_a_remembered_feature_does_not_override_an_option(cli, option):
    remember_features(cli, "a", "b", "c")
    write("a,b,c,d\n1,2,3,4\n")
    cli.fails(f"run trained.onnx --data t.csv {option} --out o.npz", "'c'", "--columns a,b,d", status=2)
    assert cli.run(f"{option} --columns a,b,d", "trained.onnx", "t.csv")["y"].tolist() == [[5, 10, 20]]


def test_two_tables_keep_their_own_columns(cli):
    cli.model("g (float[N,2] p, float[N,2] q) => (float[N,2] y) { y = Sub(p, q) }")
    write("a,b\n10,20\n", "p.csv")
    write("b,a\n1,2\n", "q.csv")
    assert cli.run("--data q=q.csv", data="p=p.csv")["y"].tolist() == [[9, 18]]


def test_an_input_is_not_the_target(cli):
    cli.model("g (float[N,1] p, float[N,1] q) => (float[N,1] y) { y = Sub(p, q) }")
    cli.fails("eval model.onnx --target q --loss mse --data " + write("p,q\n1,2\n"), "'q'", "--target", status=2)


def test_fewer_names_than_outputs_are_a_question(cli):
    linear(cli)
    command = f"eval model.onnx --data {labelled({1: 'dog', 2: 'fox'})} {CLASSIFY}"
    cli.fails(command, "3 classes", "--classes", status=2)
    cli.fails(f"{command} --classes dog,fox", "3 classes", status=2)
    cli.fails("run model.onnx --data t.csv --drop kind --classes dog,fox --out o.csv", "3 classes", status=2)
    assert cli.eval(f"{CLASSIFY} --classes cat,dog,fox", data="t.csv")["accuracy"] == 1


def test_outputs_without_a_class_have_columns_of_their_own(cli):
    remember_classes(cli, "1", "2")
    cli("run trained.onnx --data t.csv --out o.csv")
    header = Path("o.csv").read_text().splitlines()[0].replace('"', "")
    assert header == "row,prediction,probability_1,probability_2,probability_output_2"


def test_remembered_classes_keep_their_numbers(cli):
    remember_classes(cli, "fox", "cat", "dog")
    labelled({1: "cat", 2: "dog"})
    assert cli.eval(CLASSIFY, "trained.onnx", "t.csv")["accuracy"] == 1
    for classes in ("cat,dog", "cat,dog,fox"):
        cli.fails(f"eval trained.onnx --data t.csv {CLASSIFY} --classes {classes}", "'cat'", "class 1", status=2)
    labelled({1: "Katze", 2: "Hund"})
    assert cli.eval(f"{CLASSIFY} --classes Fuchs,Katze,Hund", "trained.onnx", "t.csv")["accuracy"] == 1


@pytest.mark.parametrize(
    ("classes", "labels"),
    [
        (["1", "2", "3"], ["1.0", "2.0", "3"]),
        (["1.0", "2.0", "3.0"], ["1", "2", "3"]),
        (["3.1", "3.10", "3.2"], ["3.1", "3.10", "3.2"]),
        (["AS", "EU", "NA"], ["as", "EU", "NA"]),
        (["thé", "crème", "Öl"], ["the\u0301", "cre\u0300me", "öl"]),
    ],
)
def test_labels_in_another_spelling(cli, classes, labels):
    remember_classes(cli, *classes)
    assert cli.eval(CLASSIFY, "trained.onnx", labelled(dict(enumerate(labels))))["accuracy"] == 1


def test_parquet_numbers_name_classes(cli):
    remember_classes(cli, "1.0", "2.0", "3.0")
    pq.write_table(pa.table({"a": [0], "b": [1], "c": [0], "kind": [2]}), "t.parquet")
    assert cli.eval(CLASSIFY, "trained.onnx", "t.parquet")["accuracy"] == 1


@pytest.mark.parametrize("label", ["3.10", "NA"])
def test_a_label_that_only_resembles_a_class_is_refused(cli, label):
    remember_classes(cli, "3.1", "Na", "K")
    cli.fails(f"eval trained.onnx --data {labelled({0: label})} {CLASSIFY}", "t.csv", "row 2", label)


def test_new_classes(cli):
    linear(cli)
    labelled({0: "café", 1: "the\u0301", 2: "zinc"})
    write(Path("t.csv").read_text() + "0,1,0,thé\n")
    assert cli.eval(CLASSIFY, data="t.csv")["accuracy"] == 1
    command = f"eval model.onnx --data t.csv {CLASSIFY}"
    labelled({0: "AS", 1: "EU", 2: "NA"})
    cli.fails(command, "'NA'", "row 4", "--classes AS,EU,NA", status=2)
    write(Path(labelled({0: "ant", 1: "cat", 2: "dog"})).read_text() + "0,1,0,CAT\n")
    cli.fails(command, "--classes ant,cat,dog", "--classes CAT,ant,cat,dog", status=2)
    assert cli.eval(f"{CLASSIFY} --classes ant,cat,dog", data="t.csv")["accuracy"] == 1


def test_arrays_that_do_not_fit_are_named_with_their_files(cli):
    linear(cli)
    cli.data(x=np.zeros((0, 3)), target=np.zeros(0))
    cli.fails("eval model.onnx --data data.npz --loss cross-entropy", "data.npz", "no samples")
    np.save("x.npy", np.zeros((3, 3)))
    np.save("y.npy", np.zeros(2))
    cli.fails("eval model.onnx --data x=x.npy --data target=y.npy --loss cross-entropy", "x.npy", "y.npy")


def test_a_second_row_of_names_and_a_rounded_integer_are_refused(cli):
    cli.model("g (int64[N,2] x) => (int64[N,2] y) { y = Identity(x) }")
    cli.fails("run model.onnx --out o.npz --data " + write(",v,w\n,2020,2021\n0,5,6\n1,7,8\n"), "row 2", "names")
    cli.fails("run model.onnx --out o.npz --data " + write(f"a,b\n{2**53 + 1},2\n"), "row 2, column 'a'")


def test_no_table_and_no_target_is_passed_over(cli):
    linear(cli)
    write("a,b,c,kind\n1,2,3,0\n", "feb.csv")
    np.save("y.npy", [1])
    command = f"eval model.onnx {CLASSIFY} --data feb.csv"
    cli.fails(f"{command} --data " + write("a,b,c,kind\n1,2,3,1\n"), "t.csv would not be read", status=2)
    cli.fails(f"{command} --data target=y.npy", "--target", status=2)


def test_an_answer_works_for_a_name_that_holds_a_comma(cli):
    linear(cli)
    labelled({0: "NA", 1: '"a, b"', 2: "c"})
    answer = cli.fails(f"eval model.onnx --data t.csv {CLASSIFY}", "'NA'", status=2).split("Answer with ")[1]
    assert cli.eval(f"{CLASSIFY} {answer}", data="t.csv")["accuracy"] == 1


@pytest.mark.parametrize(("folders", "words"), [(range(12), "class 10"), (["train", "val"], "--val")])
def test_folders_whose_names_leave_doubt(cli, folders, words):
    cli.model("g (float[N,1,1,1] x) => (float[N,1] y) { y = Flatten(x) }")
    for folder in folders:
        Path(f"photos/{folder}").mkdir(parents=True)
        Image.new("L", (1, 1)).save(f"photos/{folder}/a.png")
    cli.fails("eval model.onnx --data photos --loss cross-entropy", words, "--classes", status=2)


def test_after_a_decimal_comma_between_commas_a_point_is_in_doubt(cli):
    linear(cli)
    german = write('a,b,c,kind\n1.200,"2,5",0,0\n', "german.csv")
    plain = write("a,b,c,kind\n3.400,4,0,0\n")
    command = f"train model.onnx --data {german} --val {plain} {CLASSIFY} {STILL} --out out.onnx"
    assert "--decimal comma" in cli(command, status=2).stderr
    cli.train(f"{CLASSIFY} {STILL}", data=german)
    assert "--decimal comma" in cli(f"run trained.onnx --data {plain} --out y.npz", status=2).stderr
    assert cli.run("--decimal comma", model="trained.onnx", data=plain)["y"][0, 0] == 5 * 3400


def test_a_headers_numbers_are_not_taken_for_positions(cli):
    linear(cli)
    cli.train(f"--target 0 --header --loss cross-entropy {STILL}", data=write("0,1,2,3\n1,0.5,1.5,2.5\n"))
    bare = write("1,0.5,1.5,2.5\n")
    assert "--columns" in cli(f"run trained.onnx --data {bare} --no-header --out y.npz", status=2).stderr
    assert cli.run("--no-header --columns 2,3,4", model="trained.onnx", data=bare)["y"].tolist() == [[2.5, 7.5, 12.5]]


def test_a_first_row_that_has_the_targets_name_is_not_taken_for_a_sample(cli):
    linear(cli)
    write("400.5,410.5,420.5,kind\n0.1,0.2,0.3,u\n0.2,0.3,0.4,v\n")
    assert "--header" in cli(f"eval model.onnx --data t.csv {CLASSIFY}", status=2).stderr


def test_columns_that_share_a_name_are_remembered_in_order(cli):
    remember_features(cli, "a", "a", "b")
    assert cli.run(model="trained.onnx", data=write("b,a,a\n1,2,3\n"))["y"].tolist() == [[10, 15, 5]]


def test_rs_unquoted_row_numbers_are_no_column(cli):
    echo(cli)
    assert cli.run(data=write("a\tb\n1\t1.5\t2\n2\t3\t4\n"))["y"].tolist() == [[1.5, 2], [3, 4]]


@pytest.mark.parametrize("last", ["Total,12,6\nAverage,4,2", "Average,4,2", "All,4.2,1.9", "TOTAL:,12,2"])
def test_rows_that_sum_up_the_others_are_no_samples(cli, last):
    echo(cli)
    write(f",a,b\n0,3,1\n1,4,2\n2,5,3\n{last}\n")
    assert "summary of the rows above" in cli("run model.onnx --data t.csv --out y.npz", status=1).stderr


def test_a_class_may_be_named_as_a_summary_is(cli):
    linear(cli)
    table = write("kind,a,b,c\n" + "good,1,0,0\npoor,0,1,0\n" * 3 + "average,0,0,1\n")
    assert len(cli.train(f"{CLASSIFY} {STILL}", data=table).losses) == 1
