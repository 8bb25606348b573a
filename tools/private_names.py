"""Fails if two files that are compiled together give a private function, type or constant the same name.

A unity build puts their unnamed namespaces into one, where a call could silently choose the other file's overload.
"""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path

# clang-format starts each such definition in the first column.
PRIVATE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
TYPE = re.compile(r"^(?:struct|class|enum class|enum) (\w+)", re.MULTILINE)
VALUE = re.compile(
    r"^(?!namespace|struct|class|enum|using|template|static_assert|TEST)\w[^(={\n]*?[ *&](\w+)(?:\(|\[| =)",
    re.MULTILINE,
)
# Highway includes such a file once for every instruction set, so it is in no group.
VECTORISED = "#define HWY_TARGET_INCLUDE"


def private_names(path: Path) -> set[str]:
    text = path.read_text()
    code = "" if VECTORISED in text else "".join(PRIVATE.findall(text))
    return {*TYPE.findall(code), *VALUE.findall(code)}


def main() -> None:
    owners: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for entry in json.loads(Path(sys.argv[1]).read_text()):
        target = entry["output"].split("CMakeFiles/")[1].split(".dir/")[0]
        path = Path(entry["file"])
        if target != "kernels_test" and path.is_relative_to(Path.cwd()):
            for name in private_names(path):
                owners[target, name].append(str(path.relative_to(Path.cwd())))
    clashes = [f"{name} is in {' and '.join(paths)}" for (_, name), paths in sorted(owners.items()) if len(paths) > 1]
    sys.exit("\n".join(clashes) or None)


if __name__ == "__main__":
    main()
