"""The official MCP client, for the tests of `thaw wrap`."""

import contextlib
import json
import os
import time

PATIENCE_SECONDS = 60


@contextlib.contextmanager
def connect(command, stderr_path, **env):
    """Starts a server, and gives a function that calls a tool and returns its text."""
    # These take long to load in the lab, even where no test that needs them is chosen.
    from anyio.from_thread import start_blocking_portal
    from mcp import Client, StdioServerParameters, stdio_client

    program, *arguments = map(str, command)
    server = StdioServerParameters(command=program, args=arguments, env={**os.environ, **env})
    try:
        with (
            stderr_path.open("w") as stderr,
            start_blocking_portal() as portal,
            portal.wrap_async_context_manager(Client(stdio_client(server, stderr))) as client,
        ):

            def call(tool, /, fails=False, **arguments):
                result = portal.call(client.call_tool, tool, arguments)
                assert result.is_error == fails, result
                return result.content[0].text

            yield call
    finally:
        print(stderr_path.read_text())


def logged(log, kind, at_least):
    """The events of one type. A thread writes the log, a moment after they have happened."""
    give_up = time.monotonic() + PATIENCE_SECONDS
    while True:
        whole_lines = log.read_text().split("\n")[:-1]
        events = [event for event in map(json.loads, whole_lines) if event["type"] == kind]
        if len(events) >= at_least:
            return events
        assert time.monotonic() < give_up, f"only {len(events)} {kind} events came"
        time.sleep(0.05)
