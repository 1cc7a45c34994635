"""Measure stock KubeSpawner and the plugin on a real API server."""

import argparse
import shutil
import sys
import time
import traceback

from sandbox.binaries import ProgramError

from .report import PAGE, RESULTS, Report, progress
from .scenarios import (
    admin,
    classroom,
    compare,
    crowd,
    hub,
    informer,
    latency,
    namespaces,
    neighbour,
)

SCENARIOS = {
    module.__name__.rpartition(".")[2]: module
    for module in (hub, classroom, crowd, admin, compare, informer, neighbour, latency, namespaces)
}
FEWEST_PODS = 100
QUICK_LENGTH = 0.2


def parse_arguments(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{name:12}{module.__doc__}" for name, module in SCENARIOS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "scenarios", nargs="*", metavar="SCENARIO", help="those below, or all (default: compare)"
    )
    parser.add_argument("--pods", type=int, default=10_000, help="default: %(default)s")
    parser.add_argument(
        "--quick", action="store_true", help="measure CPU for a fifth of the time, as a trial"
    )
    parser.add_argument(
        "--update-docs", action="store_true", help="also put the results in the docs"
    )
    arguments = parser.parse_args(argv)
    if unknown := set(arguments.scenarios) - {*SCENARIOS, "all"}:
        parser.error(f"unknown scenario {min(unknown)!r}: try {', '.join(SCENARIOS)} or all")
    if arguments.pods < FEWEST_PODS:
        parser.error(f"--pods must be at least {FEWEST_PODS}")
    if arguments.quick and arguments.update_docs:
        parser.error("the page describes full runs, so --update-docs cannot go with --quick")
    if "all" in arguments.scenarios:
        arguments.scenarios = list(SCENARIOS)
    arguments.scenarios = arguments.scenarios or ["compare"]
    return arguments


def update_docs(report: Report) -> None:
    PAGE.write_text(report.placed_in(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
    if (picture := RESULTS / f"{report.name}.png").exists():
        shutil.copyfile(picture, PAGE.with_suffix(".png"))


def run(name: str, arguments: argparse.Namespace) -> None:
    progress(f"== {name}")
    began = time.monotonic()
    report = SCENARIOS[name].run(arguments.pods, QUICK_LENGTH if arguments.quick else 1)
    print(f"\n{report.markdown}", flush=True)
    progress(f"{name} took {time.monotonic() - began:.0f} s and wrote {report.save()}")
    if arguments.update_docs:
        update_docs(report)


def main() -> None:
    arguments = parse_arguments()
    if sys.platform != "linux":
        sys.exit("The benchmarks read /proc, so they need Linux.")
    failed = []
    for name in arguments.scenarios:
        try:
            run(name, arguments)
        except ProgramError:
            raise
        except Exception:  # The other scenarios are still worth their time.
            traceback.print_exc()
            failed.append(name)
    if failed:
        sys.exit(f"These scenarios failed: {', '.join(failed)}")


if __name__ == "__main__":
    try:
        main()
    except ProgramError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
