"""Writes what the conformance tests need of the onnx package into the folder that it is given.

node/NAME/ holds a node test: model.onnx, input_N.pb and output_N.pb. A value that is no tensor has no file.
defaults.onnx has a node for each version of each operator, named after that version, with as many inputs as it takes
and with its attributes' defaults.
"""

import sys
import warnings
from pathlib import Path

import onnx
from onnx import helper
from onnx.backend.test.loader import load_node_model_tests

root = Path(sys.argv[1])

warnings.simplefilter("ignore")  # the cases overflow and divide by zero on purpose
for case in load_node_model_tests():
    folder = root / "node" / case.name.replace("-", "minus_")  # as GoogleTest needs a name
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(case.model, folder / "model.onnx")
    graph = case.model.graph
    for kind, ports, values in zip(("input", "output"), (graph.input, graph.output), case.data_sets[0], strict=True):
        for index, (port, value) in enumerate(zip(ports, values, strict=True)):
            if port.type.HasField("tensor_type"):
                tensor = value if isinstance(value, onnx.TensorProto) else onnx.numpy_helper.from_array(value)
                onnx.save_tensor(tensor, folder / f"{kind}_{index}.pb")

nodes = []
for schema in onnx.defs.get_all_schemas_with_history():
    inputs = [""] * min(schema.max_input, 64)
    nodes.append(helper.make_node(schema.name, inputs, [], name=str(schema.since_version), domain=schema.domain))
    nodes[-1].attribute.extend(each.default_value for each in schema.attributes.values() if each.default_value.type)
outputs = [helper.make_empty_tensor_value_info("unused")]
onnx.save(helper.make_model(helper.make_graph(nodes, "defaults", [], outputs)), root / "defaults.onnx")
