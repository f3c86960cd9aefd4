"""An agent of the OpenAI Agents SDK behind `thaw serve`. It needs no model: see docs/e2b.md."""

import asyncio

from agents import RunConfig, Runner, set_tracing_disabled
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call

WAIT_MS = 30_000
# The SDK's own limits are too short for a server that runs on an emulated CPU.
OPTIONS = E2BSandboxClientOptions("e2b", timeout=1800, timeouts={"fast_op_s": 120})


async def main() -> None:
    set_tracing_disabled(True)
    command = {"cmd": "python3 answer.py", "yield_time_ms": WAIT_MS}
    script = [[function_call("exec_command", command, call_id="1")], [assistant_message("Done.")]]
    agent = SandboxAgent(
        name="calculator",
        model=ScriptedModel(script),
        default_manifest=Manifest(entries={"answer.py": File(content=b"print(6 * 7)")}),
        capabilities=[Shell()],
    )
    sandbox = SandboxRunConfig(client=E2BSandboxClient(), options=OPTIONS)
    result = await Runner.run(agent, "What is 6 * 7?", run_config=RunConfig(sandbox=sandbox))
    (output,) = [item.output for item in result.new_items if item.type == "tool_call_output_item"]
    print("the command printed:", output.split()[-1])


if __name__ == "__main__":
    asyncio.run(main())
