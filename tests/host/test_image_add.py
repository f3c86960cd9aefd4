"""`thaw image add` without a guest: e2fsck and debugfs judge the file systems that it writes."""

import gzip
import http.server
import itertools
import json
import lzma
import os
import re
import subprocess
import tarfile
import tempfile
import threading
import time
from pathlib import Path

import pytest

import thaw
from harness import BUILD, SOAK
from image_kit import (
    ACL,
    ARCHITECTURE,
    LONG_PATH,
    RICH_LAYERS,
    Layout,
    as_ordinary_user,
    digest_of,
    directory,
    file,
    hard_link,
    run,
    symlink,
    tar,
)

MIB = 1 << 20
INDEX_TYPE = "application/vnd.oci.image.index.v1+json"
SYSTEM_PATH = {**os.environ, "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}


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


@pytest.fixture
def home(cli, tmp_path):
    return Home(cli, tmp_path)


@pytest.fixture
def layout(tmp_path):
    layers = tar(file("a", b"1"), file("b")), tar(file(".wh.b"), file("c", os.urandom(9000)))
    return Layout(tmp_path / "oci", *layers, config=["--config.env", "GREETING=hello"])


@pytest.fixture(scope="module")
def rich():
    """Imported without root."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source = Layout(folder / "oci", *RICH_LAYERS)
        cli, options = as_ordinary_user(folder)
        cli("image", "add", "rich", source, status=0, **options)
        yield Disk(folder / "home/names/rich", folder / "rich.ext4")


def test_whiteouts_hide_only_lower_layers_wherever_they_stand(rich):
    assert not rich.names() & {"deleted", "gone", ".wh.deleted", ".wh.same-layer"}
    assert rich.read("returns") == "second"
    assert rich.read("same-layer") == "stays"
    assert rich.names("opaque") == {"before", "after", "old"}
    assert rich.names("opaque/old") == {"upper"}


def test_an_entry_replaces_what_was_there_but_directories_merge(rich):
    assert "Type: directory" in rich.stat("becomes-directory")
    assert rich.read("becomes-file") == "file"
    assert rich.names("keeps-content") == {"inner"}
    assert "Mode: 0750" in rich.stat("keeps-content")
    assert rich.names("usr/lib") == {"through-link", "through-absolute-link"}
    assert (rich.read("linked"), rich.read("link-b")) == ("replaced", "shared")
    assert "Links: 2" in rich.stat("link-a")


def test_an_ordinary_user_keeps_owners_modes_devices_and_attributes(rich):
    assert re.search("Mode: 04755 .* User: 1000 Group: 1001", rich.stat("kinds/setuid"))
    assert "User: 3000000 Group: 70000" in rich.stat("kinds/large-ids")
    assert "security.capability (20) = 01 00 00 02 00 20 00" in rich.stat("kinds/capable")
    assert "user.large (2000)" in rich.stat("kinds/attributes")
    assert "number: 259:70000" in rich.stat("kinds/disk")
    assert "caf\u00e9 cafe\u0301 \udcff" in rich.names("kinds")
    assert rich.read(LONG_PATH) == "long"
    assert len(rich.names("many")) == 300


def test_the_file_system_is_tight_and_can_grow(rich):
    summary = rich.ask("stats -h")
    assert int(re.search(r"Block count:\s+(\d+)", summary)[1]) * 4096 < 40 * MIB
    assert "meta_bg" in summary


@pytest.mark.parametrize("transport", ["oci", "oci-archive", "docker-archive", "dir"])
def test_what_skopeo_writes(home, layout, tmp_path, transport):
    path = tmp_path / "co:py" if transport == "dir" else tmp_path / "copy"
    run("skopeo", "copy", f"oci:{layout}:latest", f"{transport}:{path}")
    sources = [f"{transport}:{path}"]
    if transport == "dir":
        assert "put dir: before it" in home.refuse(path)
    else:
        sources.append(path)
    if path.is_file():
        sources.append(gzip.compress(path.read_bytes()))
    for source in sources:
        disk = home.add(source)
        assert disk.names() == {"a", "c"}
        assert b"env.GREETING=hello" in disk.state
        assert "layer 2 of 2" in home.progress


def test_docker_save_in_its_older_form_and_unpacked(home, tmp_path):
    layer = tar(file("a"))
    config = json.dumps({"rootfs": {"diff_ids": [digest_of(layer)] * 2}}).encode()
    config_name = digest_of(config)[len("sha256:") :] + ".json"
    manifest = [{"Config": config_name, "Layers": ["1/layer.tar", "2/layer.tar"]}]

    def saved(layer, config):
        return tar(
            file("1/layer.tar", layer),
            symlink("2/layer.tar", "../1/layer.tar"),
            file(config_name, config),
            file("manifest.json", json.dumps(manifest).encode()),
            file("repositories", b"{}"),
        )

    assert home.add(saved(layer, config)).names() == {"a"}
    assert "should be " + digest_of(layer) in home.refuse(saved(tar(file("b")), config))
    assert "configuration: its digest" in home.refuse(saved(layer, config + b" "))
    (tmp_path / "saved").mkdir()
    run("tar", "-xC", tmp_path / "saved", input=saved(layer, config))
    assert home.add(tmp_path / "saved").names() == {"a"}
    (tmp_path / "saved/repositories").unlink()  # as for an image with no tag
    assert home.add(tmp_path / "saved").names() == {"a"}


def zstd(data):
    return run("zstd", "-c", input=data)


def in_parts(compress):
    return lambda data: compress(data[:700]) + compress(data[700:])


def test_layers_of_mixed_compression(home, tmp_path):
    skippable_frame = b"\x50\x2a\x4d\x18\x04\0\0\0skip"
    forms = [
        ("", bytes),
        ("+gzip", gzip.compress),
        ("+gzip", in_parts(gzip.compress)),
        ("+zstd", zstd),
        ("+zstd", lambda data: in_parts(zstd)(data) + skippable_frame),
    ]
    layers = [tar(file(f"{number}", b"%d" % number * 2000)) for number in range(len(forms))]
    layout = Layout(tmp_path / "oci", *layers, tar(), b"")
    for number, (suffix, compress) in enumerate(forms):
        layout.replace_layer(number, compress(layers[number]), suffix)
    disk = home.add(layout)
    assert [disk.read(number) for number in range(5)] == [f"{n}" * 2000 for n in range(5)]


def test_a_layer_may_lack_its_padding_but_not_its_data(home, tmp_path):
    layer = tar(file("a", b"content"))
    assert home.add(Layout(tmp_path / "whole", layer[: 512 + 7])).read("a") == "content"
    assert "truncated" in home.refuse(Layout(tmp_path / "cut", layer[: 512 + 6]))


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zstd, lzma.compress])
def test_a_root_file_system_as_a_tar(home, compress):
    archive = compress(tar(file("bin/a", os.urandom(9000)), file(".wh.b"), file("manifest.json")))
    assert home.add(archive).names() == {"bin", ".wh.b", "manifest.json"}
    assert "truncated" in home.refuse(archive[:5000])


def test_a_flipped_bit_in_a_root_file_systems_gzip_is_found(home):
    archive = bytearray(gzip.compress(tar(file("a", os.urandom(9000))), compresslevel=0))
    archive[5000] ^= 1
    assert "gzip data is damaged" in home.refuse(bytes(archive))


def test_a_zstd_window_past_the_limit_is_not_called_damage(home):
    archive = tar(file("a"))
    assert home.add(run("zstd", "--long=27", input=archive)).names() == {"a"}
    assert "zstd window above 128 MiB" in home.refuse(run("zstd", "--long=28", input=archive))


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["Dockerfile", "bin/run", "lib/a.py"], "project with a Dockerfile"),
        (["containerfile"], "project with a containerfile"),
        (["docker-compose.yml", "app/Dockerfile"], "project with a docker-compose.yml"),
        (["app-1.0/Dockerfile.dev", "app-1.0/a.py"], "project with a Dockerfile.dev"),
        (["debian/bin/sh"], "root file system is inside the folder 'debian'"),
        (["config.json", "rootfs/bin/sh"], "root file system is inside the folder 'rootfs'"),
        (["saved/oci-layout"], "image is inside the folder 'saved'"),
    ],
)
def test_what_is_no_root_file_system_is_refused(home, tmp_path, names, cause):
    archive = tar(*map(file, names))
    (tmp_path / "folder").mkdir()
    run("tar", "-xC", tmp_path / "folder", input=archive)
    assert cause in home.refuse(archive)
    assert cause in home.refuse(tmp_path / "folder")


def test_a_root_may_hold_a_dockerfile_and_needs_no_system(home):
    assert "Dockerfile" in home.add(tar(file("Dockerfile"), file("usr/bin/a"))).names()
    assert "holds no program" in home.progress
    assert home.add(tar(file("app/server", mode=0o755))).names() == {"app"}
    assert "holds no program" not in home.progress


def test_a_root_file_system_as_a_directory(home, tmp_path):
    root = tmp_path / "root"
    (root / "bin").mkdir(parents=True)
    (root / "bin/a").write_text("content")
    (root / "bin/a").chmod(0o4750)
    os.link(root / "bin/a", root / "b")
    (root / "out").symlink_to(tmp_path)
    os.mkfifo(root / "fifo")
    with open(root / "holes", "wb") as holes:
        holes.seek(MIB)
        holes.write(b"middle")
        holes.truncate(2 * MIB)
    os.setxattr(root / "holes", "user.note", b"kept")
    os.setxattr(root / "holes", "system.posix_acl_access", ACL)
    by_gnu_tar = run("tar", "-c", "--sparse", "--acls", "--xattrs-include=user.*", "-C", root, ".")
    for source in root, by_gnu_tar:
        disk = home.add(source)
        assert disk.names() == {"bin", "b", "out", "fifo", "holes"}
        assert disk.read("b") == "content"
        assert re.search(f"Mode: 04750 .* User: {os.getuid()} .* Links: 2", disk.stat("bin/a"))
        assert "Type: symlink" in disk.stat("out")
        assert disk.read("holes") == "\0" * MIB + "middle" + "\0" * (MIB - 6)
        assert '"kept"' in disk.stat("holes")
        readable_by_1234 = "02 00 04 00 d2 04 00 00"
        assert readable_by_1234 in disk.ask("ea_get -x holes system.posix_acl_access")


def test_a_file_of_many_extents(home, tmp_path):
    with open(tmp_path / "large", "wb") as large:
        large.seek(700 * MIB)
        large.write(b"end")
    run("tar", "-cSf", "root.tar", "large", cwd=tmp_path)
    disk = home.add(tmp_path / "root.tar")
    assert "(ETB0)" in disk.stat("large")
    with open(disk.path, "rb") as raw:
        raw.seek(int(disk.ask(f"bmap large {700 * MIB // 4096}")) * 4096)
        assert raw.read(4) == b"end\0"


def test_more_files_than_a_group_has_inodes(home):
    count = 100_000 if SOAK else 9000
    assert len(home.add(tar(*(file(f"d/{n}") for n in range(count)))).names("d")) == count


def test_no_name_or_link_leads_out_of_the_image(home, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "victim").write_text("untouched")
    up = "../" * 20
    first = tar(
        file(f"{up}{outside}/dots"),
        file(f"{outside}/absolute"),
        symlink("out", str(outside)),
        symlink("up", f"{up}{outside}"),
        file("out/linked"),
        file("up/victim", b"changed"),
    )
    second = tar(file("up/.wh.linked"), file(".wh.."), file(".wh..."), file(".wh."))
    disk = home.add(Layout(tmp_path / "oci", first, second))
    assert disk.names(outside) == {"dots", "absolute", "victim"}
    assert "not a file in the image" in home.refuse(tar(hard_link("a", f"{outside}/victim")))
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"victim": "untouched"}


BAD_ENTRIES = {
    "loop of symbolic links": [symlink("a", "b"), symlink("b", "a"), file("a/c")],
    "a/b: a part of its path is not a directory": [file("a"), file("a/b")],
    "root must be a directory": [symlink("..", "/")],
    "not a file in the image": [directory("a"), hard_link("a/b", "a")],
    "longer than 255 bytes": [file("\x1b[2J\n" + "n" * 255)],
    "longer than 4095 bytes": [file("d/" * 2048)],
    "nested more than 1024": [file("d/" * 1025 + "a")],
    "target is empty or too long": [symlink("a", "t" * 4096)],
    "out of range": [file("a", uid=1 << 32)],
    "do not fit in 4 KiB": [file("a", xattrs={"user.a": b"v" * 3000, "user.b": b"v" * 3000})],
    "is malformed": [file("a", xattrs={"system.posix_acl_access": b"\2\0\0\0\xff"})],
    "it is empty": [],
}


@pytest.mark.parametrize("cause", BAD_ENTRIES)
def test_bad_entries(home, cause):
    assert cause in home.refuse(tar(*BAD_ENTRIES[cause]))


def test_the_size_limit(home, tmp_path):
    zeros = tar(file("a", bytes(MIB)))
    limit = "size limit of 1.5 MiB"
    assert home.add(zeros, "--max-size", "1.5M").names() == {"a"}
    assert limit in home.refuse(Layout(tmp_path / "twice", zeros, zeros), "--max-size", "1.5M")
    assert limit in home.refuse(tar(*(file(f"{n}") for n in range(400))), "--max-size", "1.5M")
    assert limit in home.refuse(tar(file("d/" * 400 + "a")), "--max-size", "1.5M")
    assert limit in home.refuse(zstd(tar(file("a")) + bytes(9 * MIB)), "--max-size", "1.5M")
    header = tarfile.TarInfo("huge")
    header.size = 1 << 62
    assert "size limit of 32768 MiB" in home.refuse(header.tobuf(tarfile.GNU_FORMAT) + bytes(MIB))


@pytest.mark.parametrize("part", ["manifest", "configuration", "layer 2"])
def test_a_changed_cut_or_missing_blob(home, layout, part):
    manifest = layout.manifest
    descriptor = {"manifest": layout.index[0], "configuration": manifest["config"]}.get(
        part, manifest["layers"][1]
    )
    blob = layout.blob(descriptor)
    data = blob.read_bytes()
    blob.write_bytes(data[:-1] + b"!")
    assert re.search(f"{part}: its digest .* should be {descriptor['digest']}", home.refuse(layout))
    blob.write_bytes(data[:-20])
    assert f"should have {len(data)}" in home.refuse(layout)
    blob.unlink()
    assert "is missing" in home.refuse(layout)
    os.mkfifo(blob)
    assert "is missing" in home.refuse(layout)
    blob.unlink()
    (layout.path.parent / "elsewhere").write_bytes(data)
    blob.symlink_to(layout.path.parent / "elsewhere")
    assert "leads out of the layout" in home.refuse(layout)


def test_layers_must_be_those_that_the_configuration_names(home, layout):
    original = layout.blob(layout.manifest["layers"][1]).read_bytes()
    for cut in original[:-100], zstd(gzip.decompress(original))[:-100]:
        layout.replace_layer(1, cut)
        assert re.search("layer 2: .*truncated", home.refuse(layout))
    layout.replace_layer(1, gzip.compress(tar(file("other"))))
    assert "layer 2: once decompressed: its digest" in home.refuse(layout)
    layout.change_config(rootfs={"diff_ids": []})
    assert "has 2 layers, and its configuration 0" in home.refuse(layout)
    layout.index = [{**layout.index[0], "digest": "sha256:../../oci-layout"}]
    assert "not a SHA-256 or SHA-512 digest" in home.refuse(layout)


def test_the_platform_is_picked_from_nested_indexes(home, tmp_path):
    layout = Layout(tmp_path / "oci", tar(file("right")))
    layout.add_image("other", tar(file("wrong")))
    right, wrong = layout.index

    def entry(descriptor, platform):
        fields = dict(zip(("os", "architecture", "variant"), platform.split("/"), strict=False))
        return {**descriptor, "annotations": {}, "platform": fields}

    def nest(*manifests):
        return layout.put({"schemaVersion": 2, "manifests": manifests}, {"mediaType": INDEX_TYPE})

    others = [entry(wrong, name) for name in ("unknown/unknown", "linux/s390x", "windows/amd64")]
    ours = [entry(wrong, f"linux/{ARCHITECTURE}/v9"), entry(right, f"linux/{ARCHITECTURE}")]
    for index in [nest(nest(*others), nest(*others, *ours))], others + ours:
        layout.index = index
        assert home.add(layout).names() == {"right"}
    layout.index = [nest(*others)]
    expected = f"is for linux/s390x, windows/amd64, and this host runs linux/{ARCHITECTURE}"
    assert expected in home.refuse(layout)
    for _ in range(10):
        layout.index = [nest(*layout.index * 10)]
    assert "more than 256 manifests" in home.refuse(layout)


def test_artifacts_beside_an_image_are_passed_over(home, layout):
    (image,) = layout.index
    manifest = layout.manifest
    untagged = {"mediaType": image["mediaType"]}
    absent = {**untagged, "digest": digest_of(b"absent"), "size": 6}
    statement = layout.put(b"{}", {"mediaType": "application/vnd.dev.cosign.simplesigning.v1+json"})
    chart = layout.put(b"not JSON", {"mediaType": "application/vnd.example.chart"})
    artifacts = [
        {**absent, "annotations": {"io.containerd.manifest.subject": image["digest"]}},
        {**absent, "annotations": {"vnd.docker.reference.type": "attestation-manifest"}},
        {**absent, "mediaType": "application/xml"},
        layout.put({**manifest, "layers": [statement]}, untagged),
        layout.put({**manifest, "config": chart}, untagged),
    ]
    nested = layout.put({"manifests": [*artifacts, image]}, {"mediaType": INDEX_TYPE})
    for index in [*artifacts, image], [nested, *artifacts]:
        layout.index = index
        assert home.add(run("tar", "-cC", layout, ".")).names() == {"a", "c"}
    layout.index = artifacts
    assert "no image with a root file system" in home.refuse(layout)


def test_a_digest_picks_an_image_with_no_tag(home, layout):
    layout.add_image("v2", tar(file("newer")))
    first, second = layout.index
    layout.index = [first, {**second, "annotations": {}}]
    assert f"one of: latest, {second['digest']}" in home.refuse(layout)
    assert home.add(f"{layout}:{second['digest']}").names() == {"newer"}


def test_a_configuration_is_read_as_the_specification_says(home, layout):
    layout.change_config(history=[{"created_by": "printf '\0'"}], architecture=os.uname().machine)
    assert home.add(layout).names() == {"a", "c"}
    for settings, cause in [
        ({"User": "root\0less"}, "User holds a NUL"),
        ({"Env": ["A=1\0"]}, "Env entry holds a NUL"),
        ({"Env": [{"A": "1"}]}, "Env entry is not a string"),
        ([{"User": "web"}], "config is not an object"),
    ]:
        layout.change_config(config=settings)
        assert cause in home.refuse(layout)
    layout.change_config(rootfs={"type": "layers+base"})
    assert "rootfs.type is 'layers+base'" in home.refuse(layout)


def test_an_image_for_another_platform(home, layout):
    run("umoci", "config", "--image", f"{layout}:latest", "--architecture", "riscv64")
    assert "it is for linux/riscv64" in home.refuse(layout)


def test_a_tag_picks_one_of_several(home, layout, tmp_path):
    layout.add_image("v2", tar(file("newer")))
    assert "add :TAG for one of: latest, v2" in home.refuse(layout)
    assert "no image tagged 'v3', only: latest, v2" in home.refuse(f"{layout}:v3")
    assert home.add(f"{layout}:v2").names() == {"newer"}
    saved = tmp_path / "saved.tar"
    run("skopeo", "copy", f"oci:{layout}:v2", f"docker-archive:{saved}:example.com/app:2")
    assert home.add(f"{saved}:app:2").names() == {"newer"}
    assert "only: example.com/app:2" in home.refuse(f"{saved}:pp:2")


def test_settings_come_from_the_image_then_from_flags(home, layout):
    settings = {"Env": ["A=1", "B=2", "UNSET", "A=x=y"], "WorkingDir": "/srv/app", "User": "web"}
    layout.change_config(config=settings)
    disk = home.add(layout, "--env", "B=3", "--workdir", "/work")
    found = re.findall(rb"(?:env\.\w+|workdir|user)=[\w/=]+", disk.state)
    assert sorted(found) == [b"env.A=x=y", b"env.B=3", b"user=web", b"workdir=/work"]
    assert disk.names() == {"a", "c", "srv", "work"}
    derived = home.add("image0", "--user", "0")
    assert b"env.B=3" in derived.state
    assert b"user=0" in derived.state
    layout.change_config(config={"User": 1000})
    assert "User is not a string" in home.refuse(layout)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--ready-port", "80"], "no start command"),
        (["--start", "[]"], "empty"),
        (["--start", '["a", 1]'], "only strings"),
        (["--setup", "a", "--setup", "b"], "give it once"),
        (["--memory", "1G"], "only for --setup"),
        (["--allow", "a.invalid"], "only for --setup"),
        (["--workdir", "app"], "must start with '/'"),
    ],
)
def test_bad_flags(home, flags, cause):
    assert cause in home.refuse(tar(file("a")), *flags)


def test_bad_sources_and_names(home, tmp_path):
    assert "not a tar archive" in home.refuse(b"FROM debian\n")
    assert "it is empty" in home.refuse(b"")
    assert "it is a URL" in home.refuse("https://a.invalid/b:1", env={"PATH": tmp_path})
    home.add(tar(file("a")))
    assert "is taken" in home.call("image0", tar(file("b")), status=125)
    assert "is taken" in home.call("python", tar(file("b")), status=125)
    (tmp_path / "image0").mkdir()
    assert "write ./image0 or thaw:image0" in home.refuse("image0", cwd=tmp_path)
    assert home.add("thaw:image0", cwd=tmp_path).names() == {"a"}


@pytest.mark.parametrize(
    ("source", "is_reference"),
    [(text, True) for text in ("app:1", "a.invalid/b", "docker://app", "app@sha256:0")]
    + [(text, True) for text in ("app.target:1", "localhost/app", "folder:1", "program:1")]
    + [(text, False) for text in ("app:1.0.tar.gz", "a.d/app.TGZ")]
    + [(text, False) for text in ("rootfs", "build/rootfs", "./a:1", "app.tar:1", "oci:a:1")],
)
def test_a_mistyped_path_is_never_pulled(home, tmp_path, source, is_reference):
    (tmp_path / "folder").mkdir()
    (tmp_path / "program").write_text("#!/bin/sh\n")
    line = home.refuse(source, env={"PATH": tmp_path}, cwd=tmp_path)
    assert ("pulling needs skopeo" if is_reference else "no such file") in line


def test_a_layout_or_an_archive_wins_over_a_reference(home, layout, tmp_path):
    layout.path.rename(tmp_path / "folder")
    run("tar", "-cf", "plain", "-C", "folder", ".", cwd=tmp_path)
    run("tar", "-czf", "packed", "-C", "folder", ".", cwd=tmp_path)
    for source in "folder:latest", "plain:latest", "packed:latest":
        assert home.add(source, env={"PATH": tmp_path}, cwd=tmp_path).names() == {"a", "c"}


@pytest.fixture
def registry(layout, tmp_path):
    """Serves `layout` as app:latest on loopback. Gives the reference and skopeo's settings."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.rpartition("/")[2]
            blob = layout.blob(layout.index[0] if name == "latest" else {"digest": name})
            body = blob.read_bytes() if blob.is_file() else b"{}"
            self.send_response(200 if blob.exists() else 404)
            self.send_header("Content-Type", layout.index[0]["mediaType"])
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        host = f"127.0.0.1:{server.server_port}"
        settings = tmp_path / ".config/containers/registries.conf"
        settings.parent.mkdir(parents=True)
        settings.write_text(f'[[registry]]\nlocation = "{host}"\ninsecure = true\n')
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield f"{host}/app", {"HOME": tmp_path, "CONTAINERS_REGISTRIES_CONF": settings}
        server.shutdown()


def test_a_registry_reference_goes_through_skopeo(home, registry):
    reference, env = registry
    assert home.add(f"{reference}:latest", env=env).names() == {"a", "c"}
    assert f"pulling docker://{reference}:latest" in home.progress
    assert list((home.path / "staging").iterdir()) == []
    assert re.search("skopeo failed: .*manifest", home.refuse(f"{reference}:absent", env=env))
    assert "size limit" in home.refuse(f"docker://{reference}", "--max-size", "4K", env=env)


def test_a_digest_wins_over_the_tag_before_it(home, layout, registry):
    reference, env = registry
    digest = layout.index[0]["digest"]
    for name in reference, f"{reference}:absent", f"docker://{reference}:absent":
        assert home.add(f"{name}@{digest}", env=env).names() == {"a", "c"}


def wait_for(condition):
    while not (found := condition()):
        time.sleep(0.01)
    return found


@pytest.fixture
def stalled(cli, home):
    """An import that has read a part of a file from its pipe. Gives it and its helper's /proc."""
    options = {"stdin": subprocess.PIPE, "env": {"THAW_HOME": home.path}}
    with cli.start("image", "add", "slow", "-", **options) as process:
        process.stdin.buffer.write(tar(file("a", b"x" * 2 * MIB))[:MIB])
        process.stdin.flush()
        (helper,) = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        yield process, Path("/proc", helper)
        process.kill()


def test_the_helper_is_confined(stalled):
    status = dict(line.split(":\t") for line in (stalled[1] / "status").read_text().splitlines())
    assert (status["Name"], status["Seccomp"], status["NoNewPrivs"]) == ("thaw-image", "2", "1")
    assert int(status["CapEff"], 16) == 0
    assert "0" not in status["Uid"].split()


def has_ended(process):
    try:
        return "State:\tZ" in (process / "status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_a_killed_import_leaves_nothing(home, stalled):
    process, helper = stalled
    process.kill()
    wait_for(lambda: has_ended(helper))
    assert home.files() == set()


def test_a_killed_helper_is_an_error(home, stalled):
    process, helper = stalled
    os.kill(int(helper.name), 9)
    assert process.wait() == 125
    assert "thaw-image ended early, with signal 9" in process.stderr.read()
    assert home.files() == set()


def test_a_timeout_ends_an_import_that_gets_no_input(home):
    reader, writer = os.pipe()
    assert "not unpacked in time" in home.refuse("-", "--timeout", "100ms", stdin=reader)
    os.close(reader)
    os.close(writer)


def test_python_adds_an_image_with_progress(tmp_path, layout):
    lines = []
    with thaw.Store(tmp_path / "home", progress=lines.append) as store:
        store.add_image("app", layout.path, env={"A": "b"}, start=["serve"], ready_port=80)
        assert store.stat("app").kind == thaw.Kind.IMAGE
        assert "unpacking layer 1 of 2" in lines
        with pytest.raises(thaw.LimitError, match="size limit"):
            store.add_image("small", layout.path, max_size="4K")
        with pytest.raises(thaw.ExistsError):
            store.add_image("app", layout.path)
        assert "small" not in store


def test_the_library_loads_none_of_the_helpers_libraries():
    needed = run("readelf", "--dynamic", BUILD / "lib/libthaw.so").decode()
    assert not re.search("archive|ext2fs|jansson|crypto|seccomp", needed)
