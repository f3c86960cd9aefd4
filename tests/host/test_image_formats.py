"""`thaw image add` without a guest: archives, layouts, compression and damage."""

import gzip
import json
import lzma
import os
import re

import pytest

from image_kit import ARCHITECTURE, Layout, digest_of, file, run, symlink, tar, zstd

pytest_plugins = ["image_fixtures"]

INDEX_TYPE = "application/vnd.oci.image.index.v1+json"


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
