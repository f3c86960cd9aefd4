"""A deep agent that writes a program and runs it. It needs no model: see docs/frameworks.md."""

from typing import Any

from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

import thaw
from thaw.frameworks.deepagents import ThawBackend


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, *_: Any, **__: Any) -> "ScriptedModel":
        return self


def call(tool: str, **arguments: str) -> AIMessage:
    return AIMessage("", tool_calls=[{"name": tool, "args": arguments, "id": tool}])


def main() -> None:
    script = [
        call("write_file", file_path="/work/answer.py", content="print(6 * 7)"),
        call("execute", command="python3 /work/answer.py"),
        AIMessage("Done."),
    ]
    with thaw.Sandbox() as sandbox:
        model = ScriptedModel(messages=iter(script))
        agent = create_deep_agent(model=model, backend=ThawBackend(sandbox))
        result = agent.invoke({"messages": [{"role": "user", "content": "What is 6 * 7?"}]})
        print("the command printed:", result["messages"][-2].content.splitlines()[0])
        print("the sandbox holds:", sandbox.files.read_text("/work/answer.py"))


if __name__ == "__main__":
    main()
