"""Two runs of a Pydantic AI agent in one sandbox. It needs no model: see docs/frameworks.md."""

import asyncio

from pydantic_ai import Agent, RunContext
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

from thaw.frameworks.pydantic_ai import ThawBackend, ThawWorkspace


def scripted_reply(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
    """Stands in for a model: it runs the prompt as a command, and answers with the output."""
    last = messages[-1].parts[-1]
    if last.part_kind == "tool-return":
        return ModelResponse([TextPart(str(last.content))])
    assert last.part_kind == "user-prompt"
    return ModelResponse([ToolCallPart("shell", {"command": last.content})])


async def shell(context: RunContext[object], command: str) -> str:
    """Runs a line of shell."""
    result = await context.workspace.run(command, shell=True)
    return f"status {result.exit_code}: {result.stdout.strip()}"


async def main() -> None:
    agent = Agent(FunctionModel(scripted_reply), tools=[shell], capabilities=[ThawWorkspace()])
    first = await agent.run("echo 42 | tee answer")
    try:
        print("first run:", first.output)
        second = await agent.run("cat answer", message_history=first.all_messages())
        print("second run:", second.output)
    finally:
        await ThawBackend(ref=first.workspace.ref).destroy()


if __name__ == "__main__":
    asyncio.run(main())
