"""A store for `thaw image add`, in which e2fsck and debugfs judge each file system."""

import itertools
import os

from image_kit import SYSTEM_PATH, run

MIB = 1 << 20


class Disk:
    """A stored image's file system, which must be clean."""

    def __init__(self, folder, copy):
        (layer,) = folder.glob("*.layer")
        self.path = copy
        self.state = (folder / "state").read_bytes()
        # A layer lacks the zeros at the disk's end, and has a trailer in their place.
        run("cp", "--sparse=always", "--no-preserve=mode", layer, copy)
        os.truncate(copy, layer.stat().st_size // 4096 * 4096)
        os.truncate(copy, layer.stat().st_size + 256 * MIB)
        assert b"? no" not in run("e2fsck", "-fn", copy, env=SYSTEM_PATH)

    def ask(self, request):
        answer = run("debugfs", "-R", request, self.path, env=SYSTEM_PATH)
        return answer.decode(errors="surrogateescape")

    def names(self, path="/"):
        rows = [line.split("/") for line in self.ask(f"ls -p {path}").splitlines() if line]
        return {row[5] for row in rows} - {".", "..", "lost+found"}

    def read(self, path):
        return self.ask(f"cat {path}")

    def stat(self, path):
        return " ".join(self.ask(f"stat {path}").split())


class Home:
    def __init__(self, cli, folder):
        self.cli, self.folder, self.path = cli, folder, folder / "home"
        self.numbers = itertools.count()

    def call(self, name, source, *flags, status, env=None, **options):
        if isinstance(source, bytes):
            source, options["input"] = "-", source
        env = {"THAW_HOME": self.path, **(env or {})}
        result = self.cli("image", "add", name, source, *flags, env=env, status=status, **options)
        return os.fsdecode(result.stderr)

    def add(self, source, *flags, **options):
        name = f"image{next(self.numbers)}"
        self.progress = self.call(name, source, *flags, status=0, **options)
        return Disk(self.path / "names" / name, self.folder / f"{name}.ext4")

    def files(self):
        return {path for path in self.path.rglob("*") if path.parent != self.path or path.is_file()}

    def refuse(self, source, *flags, **options):
        """Gives the one line of the error, once sure that nothing was left."""
        before = self.files()
        (line,) = self.call("bad", source, "--quiet", *flags, status=125, **options).splitlines()
        assert self.files() == before
        assert line.isprintable()
        return line
