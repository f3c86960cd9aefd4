"""A sandbox backend for LangChain's deepagents: `pip install 'thaw[deepagents]'`."""

from __future__ import annotations

import errno
import uuid

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

import thaw
from thaw import aio

from ._files import refuse_special_file

_FILE_ERRORS: dict[int | None, str] = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
    errno.ENAMETOOLONG: "invalid_path",
}

_END_NOTES = {
    thaw.End.TIMEOUT: "The command timed out, and was killed.",
    thaw.End.OUT_OF_MEMORY: "The command ran out of memory, and was killed.",
    thaw.End.OUTPUT_LIMIT: "The command wrote too much output, and was killed.",
}


class ThawBackend(BaseSandbox):
    """Gives a deep agent `sandbox`, which stays the caller's to snapshot, fork and close.

    `timeout` is for commands that name none. deepagents' file tools need python3 in the guest.
    """

    def __init__(
        self, sandbox: thaw.Sandbox, *, timeout: float | None = 600, shell: str = "bash"
    ) -> None:
        self.sandbox = sandbox
        self._timeout = timeout
        self._shell = shell
        self._id = f"thaw-{uuid.uuid4()}"

    @property
    def id(self) -> str:
        return self._id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return _response(self.sandbox.run(self._argv(command), timeout=self._limit(timeout)))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Cancelling it kills the command."""
        sandbox = aio.Sandbox(self.sandbox)
        return _response(await sandbox.run(self._argv(command), timeout=self._limit(timeout)))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _argv(self, command: str) -> list[str]:
        # One stream keeps output and errors in the order in which they were written.
        return [self._shell, "-c", f"exec 2>&1; {command}"]

    def _limit(self, timeout: int | None) -> float | None:
        """To deepagents, 0 means no limit."""
        return self._timeout if timeout is None else timeout or None

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not path.startswith("/"):
            return FileUploadResponse(path, error="invalid_path")
        try:
            self.sandbox.files.write(path, content, parents=True)
        except thaw.Error as error:
            return FileUploadResponse(path, error=_file_error(error))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        if not path.startswith("/"):
            return FileDownloadResponse(path, error="invalid_path")
        try:
            refuse_special_file(self.sandbox.files.stat(path, follow_symlinks=True), path)
            return FileDownloadResponse(path, content=self.sandbox.files.read_bytes(path))
        except (thaw.Error, OSError) as error:
            return FileDownloadResponse(path, error=_file_error(error))


def _response(result: thaw.Result) -> ExecuteResponse:
    output = result.stdout + result.stderr
    if note := _END_NOTES.get(result.end):
        output += f"\n{note}"
    return ExecuteResponse(output, result.status, truncated=result.end is thaw.End.OUTPUT_LIMIT)


def _file_error(error: thaw.Error | OSError) -> str:
    return _FILE_ERRORS.get(error.errno, str(error))
