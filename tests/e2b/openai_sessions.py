"""Uses all of the OpenAI Agents SDK's E2B sessions, and names each part that has passed."""

import asyncio
import contextlib
import http.client
import io
from pathlib import Path

from agents import set_tracing_disabled
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox.errors import ExecTimeoutError, WorkspaceReadNotFoundError

EVERY_BYTE = bytes(range(256))
PORT = 8000
WAIT_SECONDS = 30
PATIENT = dict.fromkeys(["keepalive_s", "fast_op_s", "file_upload_s", "snapshot_tar_s"], 300)
client = E2BSandboxClient()


@contextlib.asynccontextmanager
async def session_of(sandbox_type="e2b", **options):
    options = E2BSandboxClientOptions(sandbox_type, timeout=3600, timeouts=PATIENT, **options)
    session = await client.create(options=options)
    await session.start()
    try:
        yield session
    finally:
        await session.shutdown()


async def raises(kind, call):
    with contextlib.suppress(kind):
        await call
        return False
    return True


async def files_and_commands(session):
    await session.mkdir("deep/er", parents=True)
    await session.write(Path("deep/er/bytes"), io.BytesIO(EVERY_BYTE))
    assert (await session.read(Path("deep/er/bytes"))).read() == EVERY_BYTE
    assert await session.read_bounded(Path("deep/er/bytes"), max_bytes=4) == EVERY_BYTE[:4]
    assert [Path(entry.path).name for entry in await session.ls("deep")] == ["er"]
    await session.rm("deep", recursive=True)
    assert await raises(WorkspaceReadNotFoundError, session.read(Path("deep/er/bytes")))

    result = await session.exec("echo $GIVEN; pwd >&2; exit 3")
    assert (result.stdout, result.stderr, result.exit_code) == (b"yes\n", b"/workspace\n", 3)
    assert (await session.exec("whoami", user="root")).stdout == b"root\n"
    assert await raises(ExecTimeoutError, session.exec("sleep 600", timeout=2))


async def terminals(session):
    started = await session.pty_exec_start("read word; echo got-$word", tty=True, yield_time_s=5)
    ended = await session.pty_write_stdin(
        session_id=started.process_id, chars="this\n", yield_time_s=WAIT_SECONDS
    )
    assert b"got-this" in ended.output
    await session.pty_terminate_all()


async def ports(session):
    await session.write(Path("page"), io.BytesIO(b"served"))
    await session.exec(f"python3 -m http.server {PORT} >/dev/null 2>&1 &")
    await session.exec(f"until ss -Hltn sport = :{PORT} | grep -q .; do sleep 0.1; done")
    endpoint = await session.resolve_exposed_port(PORT)
    connection = http.client.HTTPConnection("127.0.0.1", endpoint.port)
    connection.request("GET", "/page", headers={"Host": f"{endpoint.host}:{endpoint.port}"})
    assert not endpoint.tls and connection.getresponse().read() == b"served"


async def pause_and_resume():
    async with session_of("e2b_code_interpreter", pause_on_exit=True) as session:
        await session.exec("echo in memory >/dev/shm/note")
    state = client.deserialize_session_state(client.serialize_session_state(session.state))
    resumed = await client.resume(state)
    await resumed.start()
    assert await resumed.running()
    assert (await resumed.exec("cat /dev/shm/note")).stdout == b"in memory\n"
    await resumed.shutdown()


async def persistence(how):
    async with session_of(workspace_persistence=how) as first:
        await first.write(Path("kept"), io.BytesIO(EVERY_BYTE))
        archive = await first.persist_workspace()
    async with session_of(workspace_persistence=how) as second:
        await second.hydrate_workspace(archive)
        assert (await second.read(Path("kept"))).read() == EVERY_BYTE


async def main():
    set_tracing_disabled(True)
    async with session_of(envs={"GIVEN": "yes"}, exposed_ports=(PORT,)) as session:
        for part in files_and_commands, terminals, ports:
            await part(session)
            print(part.__name__.replace("_", " "))
    await pause_and_resume()
    print("pause and resume")
    for how in "tar", "snapshot":
        await persistence(how)
        print(f"persistence by {how}")


asyncio.run(main())
