"""Files in a sandbox on some node. The host paths of a copy are the caller's."""

from __future__ import annotations

import os

from .. import files
from .._values import Duration, Size, StrPath
from ..errors import InvalidError
from . import _trees
from ._messages import FilesOf
from ._remote import Handle, Remote, forwarded, opening
from .streams import Reader, Watch, Writer


class Files(Remote):
    _target: FilesOf

    open = opening(files.Files.open, Reader)
    create = opening(files.Files.create, Writer)
    watch = opening(files.Files.watch, Watch)
    read_bytes = forwarded(files.Files.read_bytes)
    read_text = forwarded(files.Files.read_text)
    write = forwarded(files.Files.write)
    stat = forwarded(files.Files.stat)
    realpath = forwarded(files.Files.realpath)
    exists = forwarded(files.Files.exists)
    list = forwarded(files.Files.list)
    mkdir = forwarded(files.Files.mkdir)
    move = forwarded(files.Files.move)
    remove = forwarded(files.Files.remove)

    def using(self, *, user: str | None = None, timeout: Duration | None = None) -> Files:
        timeout = self._target.timeout if timeout is None else timeout
        return Files(self._address, FilesOf(user or self._target.user, timeout), self._parent)

    def copy_in(self, host_path: StrPath, guest_path: StrPath, *, parents: bool = False) -> None:
        """Copies a file or a tree, as `cp -a` does."""
        source = os.fspath(host_path)
        with Handle(self, self._call("stage", _trees.last_name(source))) as copy:
            for piece in _trees.read_tree(source):
                copy._call("write", piece)
            copy._call("into_guest", os.fspath(guest_path), parents)

    def copy_out(
        self, guest_path: StrPath, host_path: StrPath, *, max_size: Size | None = None
    ) -> None:
        """Never writes outside `host_path`, nor more than `max_size`, by default 64 GiB."""
        source, destination = os.fspath(guest_path), os.fspath(host_path)
        name = _trees.last_name(source)
        if os.path.islink(destination):  # An earlier copy may have planted it.
            advice = "end it with / to copy into its directory"
            raise InvalidError(f"{destination} is a symbolic link; {advice}")
        if name and os.path.isdir(destination):
            destination = os.path.join(destination, name)
        with Handle(self, self._call("stage", None)) as copy:
            copy._call("out_of_guest", source, max_size)
            while piece := copy._call("read"):
                _trees.write_tree(destination, piece)
