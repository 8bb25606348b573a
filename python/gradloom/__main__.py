"""The `gradloom` command, which is the native program."""

import os
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "bin/gradloom"
    if not program.exists():  # a conda package keeps it beside Python
        program = Path(sys.prefix) / "bin/gradloom"
    os.execv(program, ["gradloom", *sys.argv[1:]])


if __name__ == "__main__":
    main()
