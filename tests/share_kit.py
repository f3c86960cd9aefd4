"""What the end-to-end tests of shared folders have in common."""

import subprocess
import time

import thaw

PATIENCE_SECONDS = 120


def mount(host, guest, mode="ro"):
    return thaw.Mount(host, guest, mode)


def sh(box, script, **options):
    return box.run(script, check=True, **options).stdout


def make_tree(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def read_tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def git(folder, *words, **options):
    identity = ["-c", "user.name=tests", "-c", "user.email=tests@example.invalid"]
    subprocess.run(["git", "-C", folder, *identity, *words], check=True, text=True, **options)


def make_repository(folder, files):
    make_tree(folder, files)
    git(folder, "init", "--quiet", "--template=")
    git(folder, "add", ".")
    git(folder, "commit", "--quiet", "--message=first")
    return folder


def await_output(box, script, expected):
    """The guest caches for ever, so only a notice ends this wait. `thaw bench` times it."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (found := box.run(script).stdout) != expected:
        assert time.monotonic() < deadline, found
