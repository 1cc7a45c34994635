"""The entry point of a HubProcess. It runs the Hub's methods as they are asked for."""

import asyncio
import logging
import os
import sys
import traceback
from multiprocessing.connection import Connection, Listener

from .hub import Hub
from .meters import Meters
from .usage import allow_many_sockets


async def serve(connection: Connection, hub: Hub) -> None:
    while True:
        # The reflectors run on between calls.
        method, arguments = await asyncio.to_thread(connection.recv)
        connection.send(await getattr(hub, method)(**arguments))


def main() -> None:
    logging.basicConfig(level=logging.WARNING)
    allow_many_sockets()
    meters = Meters()
    loop = asyncio.SelectorEventLoop(meters.turns)
    with Listener(sys.argv[1]) as listener:
        connection = listener.accept()
    try:
        loop.run_until_complete(serve(connection, Hub(meters)))
    except BaseException:
        traceback.print_exc()
        os._exit(1)  # An orderly exit would wait for the thread that reads our calls.


if __name__ == "__main__":
    main()
