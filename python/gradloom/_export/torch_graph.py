"""Reads and edits a traced graph. A call is rewritten by giving it a Python function, which the exporter traces."""

from collections.abc import Callable, Iterator
from typing import Any

from torch import fx


def calls(program: Any) -> Iterator[fx.Node]:
    for module in program.graph_module.modules():
        yield from [node for node in module.graph.nodes if node.op == "call_function"]


def recompile(program: Any) -> None:
    for module in program.graph_module.modules():
        module.recompile()


def name_of(node: Any) -> str:
    """The function that a node calls, with no overload and no underscore for working in place."""
    return str(getattr(getattr(node, "target", None), "__name__", "")).split(".")[0].rstrip("_")


def arguments(node: fx.Node) -> dict[str, Any]:
    schema = node.target._schema.arguments
    given = dict(zip((argument.name for argument in schema), node.args, strict=False)) | dict(node.kwargs)
    return {argument.name: given.get(argument.name, argument.default_value) for argument in schema}


def module_of(node: fx.Node) -> str:
    """The path of the module that made the call, below the wrapper that was traced."""
    path, _ = [("", ""), *node.meta.get("nn_module_stack", {}).values()][-1]
    return str(path.partition(".")[2])


def describe(path: str) -> str:
    return f"the module '{path}'" if path else "the model's forward"


def retarget(node: fx.Node, function: Callable[..., Any], *args: Any) -> None:
    node.target, node.args, node.kwargs = function, args, {}
