"""Small files that ask for endless time or memory, or that are broken in ways that no exporter breaks them."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx.external_data_helper import set_external_data

RUN = "run model.onnx --data data.npz --out out.npz"


def ints(name, *values):
    return f"{name} = Constant <value_ints = {list(values)}> ()"


def ones(name, *shape):
    return f"{ints(f'{name}_shape', *shape)} {name} = ConstantOfShape <value = float[1] {{1}}> ({name}_shape)"


def model_of(cli, nodes, **initializers):
    cli.data(x=[[1.0]])
    return cli.model(f"g (float[N,1] x) => (float y) {{ {nodes} }}", **initializers)


@pytest.mark.parametrize(
    "nodes",
    [
        ones("a", 2**39),
        f"{ones('m', 2**12, 2**12)} a = MatMul(m, m)",
        f"{ones('m', 1, 1, 2**19)} {ones('w', 1, 1, 2**18)} a = Conv(m, w)",
        f"{ones('m', 1, 1, 1)} a = MaxPool <kernel_shape = [{2**30}], pads = [{2**30}, {2**30}]> (m)",
    ],
    ids=["tensor", "product", "convolution", "pooling"],
)
def test_a_shape_that_takes_too_long_to_find(cli, nodes):
    model_of(cli, f"{nodes} [count] y = NonZero(a)")
    cli.fails(RUN, "model.onnx", "'count'", "more work than the limit")


def test_a_shape_may_take_more_work_where_the_data_is_large(cli):
    """An empty tensor takes no time, but counts as its other axes."""
    nodes = f"{ones('a', 2**29, 0)} n = ReduceSum <keepdims = 0> (a) m = Add(x, n) y = NonZero(m)"
    model_of(cli, nodes)
    cli.fails(RUN, "more work than the limit")
    cli.data(x=np.ones((2**21, 1), np.float32))
    assert cli.run("--disable-pass fold-constants")["y"].shape == (2, 2**21)


def test_the_distinct_rows_of_an_empty_tensor_with_a_long_axis(cli):
    model_of(cli, "y = Unique <axis = 0> (a)", a=np.empty((2**39, 0), np.float32))
    cli.fails(RUN, "Unique", "limit")


def test_a_crop_of_a_long_axis(cli):
    resize = 'Resize <coordinate_transformation_mode = "tf_crop_and_resize">'
    model_of(cli, f"{ones('a', 2**39)} y = {resize} (a, box, scales)", box=[0.0, 0.5], scales=[1.0])
    cli.fails(RUN, "Resize", "out of range")


def test_axes_that_double_with_each_node(cli):
    gathers = " ".join(f"a{i + 1} = Gather(a{i}, a{i})" for i in range(40))
    model_of(cli, f"a0 = Cast <to = 7> (x) {gathers} y = Identity(a40)")
    cli.fails(RUN, "Gather", "limit of 64 axes")


def test_a_computed_shape_with_millions_of_axes(cli):
    model_of(cli, f"{ones('a', 2**22)} s = Cast <to = 7> (a) y = Expand(x, s)")
    cli.fails(RUN, "Expand", "limit of 65536 numbers")


def test_few_nodes_that_expand_to_many(cli):
    splits = " ".join(f"s{i} = SplitToSequence(a) n{i} = SequenceLength(s{i})" for i in range(1000))
    model_of(cli, f"{ones('a', 2**16)} {splits} y = Max({', '.join(f'n{i}' for i in range(1000))})")
    cli.fails(RUN, "limit of 1000000 nodes")


def test_a_model_from_a_pipe_has_no_folder_for_its_external_data(cli):
    model = model_of(cli, "y = Add(x, w)", w=[1.0])
    set_external_data(model.graph.initializer[0], "data.npz", length=4)
    command = [cli.program, *RUN.replace("model.onnx", "/dev/stdin").split()]
    done = subprocess.run(command, input=model.SerializeToString(), capture_output=True)
    assert done.returncode == 1
    assert b"in no folder" in done.stderr


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("%y = neg(%x) {~=1, }=2}", "expected a name"),
        ("%y = constant() {value=u8[9]{0}} %z = constant() {value=u8[1073741824]{0}}", "limit of 1 GiB"),
    ],
    ids=["attribute", "constants"],
)
def test_text_that_is_refused(cli, nodes, words):
    Path("graph.ir").write_text(f"graph(%x: f32[2]) {{ {nodes} return %y }}")
    cli.fails("opt graph.ir --passes cse", "line 1", words)
