"""Looking after a store: df, prune, rename, inspect and replacing an image. No VM is needed."""

import json
import os
import shutil
import subprocess

import pytest

import thaw
from image_kit import file, tar

KIB = 1024


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("THAW_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def add(cli, name, content, *flags, status=0):
    archive = tar(file("data", content))
    return cli("image", "add", name, "-", *flags, input=archive, status=status).stderr.decode()


def du(folder):
    return int(subprocess.check_output(["du", "-sB1", folder]).split()[0])


def df(cli):
    report = json.loads(cli("df", "--json", status=0).stdout)
    return {row["name"]: row for row in report["names"]}, report["total"]


@pytest.fixture
def family(cli, home):
    """Two images that share a layer, of which the first has a template, and one apart."""
    add(cli, "base", os.urandom(256 * KIB))
    add(cli, "apart", os.urandom(256 * KIB))
    cli("image", "add", "twin", "thaw:base", "--env", "A=1", "--start", "serve", status=0)
    template = home / "templates/base/warm-00000000-1-512-4096"
    shutil.copytree(home / "names/base", template, copy_function=os.link)
    (template / "memory.layer").write_bytes(os.urandom(512 * KIB))
    template.with_suffix(".lock").touch()
    return template


def test_df_agrees_with_du_and_with_what_each_removal_frees(cli, home, family):
    names, total = df(cli)
    assert total["used_bytes"] == du(home) < sum(row["used_bytes"] for row in names.values())
    assert [names[name]["templates"] for name in ("base", "twin")] == [1, 0]
    assert "The store uses" in cli("df", status=0).stdout
    for name in "apart", "base", "twin":
        before, promised = du(home), df(cli)[0][name]["own_bytes"]
        cli("rm", name, status=0)
        assert before - du(home) == promised > 0


def test_prune_takes_templates_and_leftovers_and_no_name(cli, home, family):
    before, promised = du(home), thaw.Store().space().prunable_bytes
    assert "Removed 1 template," in cli("prune", status=0).stdout
    assert before - du(home) == promised > 512 * KIB
    assert not family.exists() and family.with_suffix(".lock").exists()
    for leftover in "dead", "dead.lock":
        (home / "staging" / leftover).write_bytes(bytes(KIB))
    assert json.loads(cli("prune", "--json", status=0).stdout)["freed_bytes"] > 0
    assert not any((home / "staging").iterdir())
    cli("verify", "apart", "base", "twin", status=0)


def test_an_empty_store_is_measured_and_pruned_without_being_made(cli, home):
    assert df(cli)[1]["used_bytes"] == 0
    cli("prune", status=0)
    assert not home.exists()


def test_a_new_name_keeps_the_templates_and_takes_nobodys_place(cli, home, family):
    assert "is taken" in cli("rename", "base", "apart", status=125).stderr
    cli("rename", "base", "renamed", status=0)
    names, _ = df(cli)
    assert "base" not in names and names["renamed"]["templates"] == 1


def test_inspect_shows_the_settings(cli, home, family):
    settings = {"env": ["A=1"], "start": ["/bin/sh", "-c", "serve"]}
    assert thaw.Store().settings("twin") == settings
    shown = json.loads(cli("inspect", "twin", "--json", status=0).stdout)
    assert shown.items() >= {"kind": "image", **settings}.items()
    assert ["env", "A=1"] in map(str.split, cli("inspect", "twin", status=0).stdout.splitlines())


def test_an_image_is_replaced_only_on_request_and_only_by_a_whole_one(cli, home, family):
    assert "is taken" in add(cli, "base", b"new", status=125)
    cli("image", "add", "base", "-", "--replace", input=b"no archive", status=125)
    assert family.exists()
    add(cli, "base", b"new", "--replace", "--workdir", "/new")
    assert thaw.Store().settings("base") == {"workdir": "/new"} and not family.exists()
    assert not any((home / "staging").iterdir())
    add(cli, "fresh", b"", "--replace")
    assert "default image" in add(cli, "python", b"", "--replace", status=125)
    cli("verify", "base", "twin", "fresh", status=0)


def test_a_sandbox_is_neither_replaced_nor_listed_as_an_image(cli, home, family):
    (home / "names/apart/lock").touch()
    assert "only an image is replaced" in add(cli, "apart", b"", "--replace", status=125)
    images = json.loads(cli("image", "ls", "--json", status=0).stdout)
    assert [image["name"] for image in images] == ["base", "python", "twin"]
