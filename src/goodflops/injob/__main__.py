"""Runs a command so that every Python process under it is watched."""

import os
import sys
from pathlib import Path

_USAGE = """\
Usage: python -m goodflops.injob COMMAND...
Runs COMMAND, such as torchrun, and makes each of its ranks publish its progress under GOODFLOPS_INJOB_DIR.
运行 COMMAND（如 torchrun），并让它的每个 rank 把进度写到 GOODFLOPS_INJOB_DIR 下。"""


def main(command: "list[str]") -> int:
    command = command[1:] if command[:1] == ["--"] else command
    if not command or command[0].startswith("-"):
        is_asked = command[:1] in (["-h"], ["--help"])
        print(_USAGE, file=sys.stdout if is_asked else sys.stderr)
        return 0 if is_asked else 2
    folders = [str(Path(__file__).resolve().with_name("startup")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"goodflops.injob: {command[0]}: {error.strerror}", file=sys.stderr)
        return 127


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
