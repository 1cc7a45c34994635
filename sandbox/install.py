"""Install one package from conda-forge: `python install.py SPEC PREFIX`.

`binaries` runs this as a process of its own, so that py-rattler's threads, memory and event
loop stay out of tests and benchmarks.
"""

import asyncio
import os
import sys

import rattler


async def install(spec: str, prefix: str) -> None:
    records = await rattler.solve(
        ["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect()
    )
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"  {len(records)} package(s), up to {megabytes:.0f} MB", file=sys.stderr, flush=True)
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    try:
        asyncio.run(install(*sys.argv[1:]))
    except Exception as error:
        sys.exit(f"  {type(error).__name__}: {error}")
    # Skip the interpreter's shutdown: a crash among py-rattler's threads would look like a failure.
    os._exit(0)
