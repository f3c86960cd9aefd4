"""IPython, for magics, shell escapes and IPython.display. A plain cell never loads it."""

from __future__ import annotations

import os
import subprocess
import sys
import types
from typing import Any

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from .link import DISPLAY
from .results import Results
from .streams import flush_streams

BASH = "/bin/bash"
# The image's IPython may be any version, so its classes are not checked against the host's.
Shell: Any = InteractiveShell
Publisher: Any = DisplayPublisher
Hook: Any = DisplayHook


def start_shell(main: types.ModuleType, results: Results) -> Any:
    class ResultPublisher(Publisher):  # type: ignore[misc]
        def publish(self, data: dict[str, Any], *_: object, **__: object) -> None:
            results.publish(DISPLAY, data)

        def clear_output(self, wait: bool = False) -> None:
            """What has been sent cannot be taken back."""

    class ResultHook(Hook):  # type: ignore[misc]
        """For the values of cells that a magic runs."""

        def __call__(self, value: object = None) -> None:
            if value is not None:
                results.display(value)

    class SandboxShell(Shell):  # type: ignore[misc]
        def system(self, command: str) -> None:
            """IPython's own would use a terminal, whose output has colours and CRLF."""
            flush_streams()
            self.user_ns["_exit_code"] = subprocess.call(
                self.var_expand(command, depth=1),
                shell=True,
                executable=BASH if os.path.exists(BASH) else None,
            )

        def enable_matplotlib(self, gui: str | None = None) -> tuple[str, str]:
            """Figures are sent in any case."""
            return "inline", "inline"

        def enable_gui(self, gui: str | None = None) -> None:
            """There is no screen."""

        def init_virtualenv(self) -> None:
            """The image has chosen its Python."""

    config = Config()
    config.HistoryManager.enabled = False
    # IPython's own display() and names would replace those of earlier cells.
    kept, display = dict(vars(main)), vars(sys.modules["builtins"])["display"]
    shell = SandboxShell.instance(
        config=config,
        user_module=main,
        colors="nocolor",
        display_pub_class=ResultPublisher,
        displayhook_class=ResultHook,
    )
    for name in ("_", "__", "___", "exit", "quit"):
        vars(main).pop(name, None)
    vars(main).update(kept)
    vars(sys.modules["builtins"])["display"] = display
    for name in kept:
        shell.user_ns_hidden.pop(name, None)

    plain_format = shell.display_formatter.format

    def format_with_figures(value: object, *arguments: Any, **options: Any) -> Any:
        forms, metadata = plain_format(value, *arguments, **options)
        return ({**forms, **results.added_forms(value)} if forms else forms), metadata

    shell.display_formatter.format = format_with_figures
    return shell
