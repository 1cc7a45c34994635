"""The `kubespawner-reflector` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from .__about__ import version
from .doctor import command as doctor

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="kubespawner-reflector")
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(required=True, dest="command")
    doctor.add_arguments(
        commands.add_parser("doctor", help=doctor.SUMMARY, description=doctor.DESCRIPTION)
    )
    try:
        return doctor.run(parser.parse_args(argv))
    except KeyboardInterrupt:
        return INTERRUPTED


if __name__ == "__main__":
    sys.exit(main())
