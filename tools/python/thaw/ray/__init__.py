"""Sandboxes on a Ray cluster, with the interface of `thaw.Sandbox`. See docs/ray.md.

    with thaw.ray.Sandbox() as box:
        print(box.run("uname -a").stdout)

It needs `pip install 'thaw[ray]'`.
"""

from ._batch import Progress
from ._messages import NodeInfo
from .errors import NodeLostError
from .files import Files
from .fleet import Fleet, shutdown
from .sandbox import Sandbox
from .streams import Cell, Listener, Process, Reader, Watch, Writer

__all__ = [
    "Cell",
    "Files",
    "Fleet",
    "Listener",
    "NodeInfo",
    "NodeLostError",
    "Process",
    "Progress",
    "Reader",
    "Sandbox",
    "Watch",
    "Writer",
    "shutdown",
]
