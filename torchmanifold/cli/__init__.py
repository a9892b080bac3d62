"""The command line. Nothing heavy is loaded until a command is asked for."""

import sys
from collections.abc import Sequence
from importlib import import_module

from torchmanifold.cli.parser import parse


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    try:
        if arguments[:1] == ["fit"]:  # Lightning parses these
            import_module(f"{__name__}.fit").run(arguments[1:])
            return 0
        options = parse(arguments)
        if options.command == "demo":
            import_module(f"{__name__}.demo").run(options.output, options.force)
            return 0
        return import_module(f"{__name__}.driver").run(options)
    except (OSError, ValueError) as error:
        print(f"torchmanifold: {one_line(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'error'}: {error.strerror}."
    return " ".join(str(error).split()) or type(error).__name__
