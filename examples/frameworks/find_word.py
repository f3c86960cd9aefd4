"""An evaluation of 20 samples, each in its own microVM. It needs no model: see docs/inspect.md."""

from typing import Any

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessage, ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import match
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash

TEXT = "a thaw comes when the frost has held for long enough and the ice on the old river gives way"
WORDS = TEXT.split()


def scripted_reply(messages: list[ChatMessage], *_: Any) -> ModelOutput:
    """Stands in for a model: it runs one command, and answers with what that printed."""
    last = messages[-1]
    if last.role == "tool":
        reply = ModelOutput.from_content("mockllm", last.text.strip())
    else:
        # The folder can be made only once, so this works only in a sandbox of its own.
        command = f"mkdir /mine && sed -n {last.text.split()[-1]}p words.txt"
        reply = ModelOutput.for_tool_call("mockllm", "bash", {"command": command})
    reply.usage = ModelUsage()
    return reply


@task
def find_word() -> Task:
    question = "Say the word of words.txt that is on line"
    files = {"words.txt": "\n".join(WORDS)}
    return Task(
        dataset=[
            Sample(input=f"{question} {line}", target=word, files=files)
            for line, word in enumerate(WORDS, start=1)
        ],
        solver=[use_tools(bash()), generate()],
        scorer=match(location="exact"),
        model=get_model("mockllm/model", custom_outputs=scripted_reply),
        sandbox="thaw",
    )
