"""A smolagents agent whose code runs behind `thaw serve`. It needs no model: see docs/e2b.md."""

from typing import Any

from smolagents import ChatMessage, CodeAgent, LogLevel, Model, tool

STEPS = [
    "numbers = [double(number) for number in range(4)]\nprint(numbers)",
    "numbers[99]",
    "final_answer({'total': sum(numbers) + offset})",
]


class ScriptedModel(Model):
    def __init__(self) -> None:
        super().__init__()
        self.steps = iter(STEPS)

    def generate(self, *_: Any, **__: Any) -> ChatMessage:
        return ChatMessage(role="assistant", content=f"<code>{next(self.steps)}</code>")


@tool
def double(number: int) -> int:
    """Doubles a number.

    Args:
        number: What to double.
    """
    return 2 * number


def main() -> None:
    with CodeAgent(
        tools=[double],
        model=ScriptedModel(),
        executor_type="e2b",
        # smolagents has pip look for what its tools import. The default image has all of that.
        executor_kwargs={"timeout": 1800, "envs": {"PIP_NO_INDEX": "1"}},
        verbosity_level=LogLevel.OFF,
    ) as agent:
        answer = agent.run("Add up the doubles.", additional_args={"offset": 30})
        printed, failed, _ = agent.memory.steps[1:]
        print("printed:", printed.observations.splitlines()[1])
        print("raised:", str(failed.error).splitlines()[2])
        print("answer:", answer)


if __name__ == "__main__":
    main()
