"""Prefect's server, on a socket that it inherits. It ends when its standard input closes.

`prefect server start` and Prefect's own temporary server would outlive a parent that is killed.
"""

import gc
import os
import socket
import sys
import threading


def main() -> None:
    descriptor, lifetime = int(sys.argv[1]), sys.argv[2]
    threading.Thread(target=_end_with_parent, daemon=True).start()
    gc.disable()  # Starting makes a million lasting objects, and no garbage to speak of.
    import uvicorn
    from prefect.server.api.server import create_app

    if lifetime == "temporary":
        _create_tables()
    app = create_app(ephemeral=lifetime == "temporary", final=True)
    gc.freeze()
    gc.enable()
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="on"))
    server.run([socket.socket(fileno=descriptor)])


def _create_tables() -> None:
    """A new database needs none of the migrations, which take longer than the rest of the start."""
    import asyncio

    from prefect.server.database import provide_database_interface

    async def create() -> None:
        database = provide_database_interface()
        for table in database.Base.metadata.tables.values():
            # Prefect's models declare some indexes twice.
            table.indexes = set({index.name: index for index in table.indexes}.values())
        engine = await database.engine()
        async with engine.begin() as connection:
            await connection.run_sync(database.Base.metadata.create_all)
        await engine.dispose()

    asyncio.run(create())


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    main()
