"""The `kubespawner-reflector` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from .__about__ import version
from .cli.doctor import command as doctor
from .cli.install import command as install

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="kubespawner-reflector")
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(required=True, dest="command")
    for name, command in (("install", install), ("doctor", doctor)):
        own = commands.add_parser(name, help=command.SUMMARY, description=command.DESCRIPTION)
        command.add_arguments(own)
    arguments = parser.parse_args(argv)
    try:
        return (install.run if arguments.command == "install" else doctor.run)(arguments)
    except KeyboardInterrupt:
        return INTERRUPTED


if __name__ == "__main__":
    sys.exit(main())
