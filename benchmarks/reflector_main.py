"""A process with one reflector of all pods. With --idle it builds the reflector but no more."""

import asyncio
import sys

from kubespawner_reflector import ResumingPodReflector


async def main() -> None:
    reflector = ResumingPodReflector(omit_namespace=True)
    if "--idle" not in sys.argv:
        await reflector.start()
    print(f"Holding {len(reflector.resources)} pods", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
