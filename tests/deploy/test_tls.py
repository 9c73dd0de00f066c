import subprocess
import sys

from daskforest.cli import main

# One end of the first connection is reset, and its other end is written to until that fails.
TWO_CONNECTIONS = """
import asyncio, contextlib, socket, struct
from distributed import Scheduler
from distributed.comm import CommClosedError, connect, listen

async def main():
    security = Scheduler(dashboard_address="127.0.0.1:0").security  # which runs its preloads
    accepted = asyncio.Queue()
    options = security.get_listen_args("scheduler")
    async with listen("tls://127.0.0.1:0", accepted.put, **options) as listener:
        options = security.get_connection_args("worker")
        lost, sound = [await connect(listener.contact_address, **options) for _ in range(2)]
        to_lost, to_sound = await accepted.get(), await accepted.get()
        lost.stream.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        lost.abort()
        with contextlib.suppress(CommClosedError):
            while True:
                await to_lost.write("anyone there?")
        reply = asyncio.create_task(to_sound.read())
        await asyncio.sleep(0)
        await sound.write("still here")
        print(await reply)

asyncio.run(main())
"""


def test_a_broken_connection_does_not_close_another(deploy, tmp_path):
    main(["certificates", str(tmp_path / "certs")])
    command = [deploy / "run", sys.executable, "-c", TWO_CONNECTIONS]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.stdout.strip() == "still here", done.stderr
