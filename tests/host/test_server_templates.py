"""Templates that E2B's SDK builds."""

import pytest

from e2b_server import Server
from harness import CHECKOUT

# isort: split
from e2b_code_interpreter import Sandbox

import e2b
from e2b import Template

RAW_SERVER = (CHECKOUT / "tests/e2b/raw_server.py").read_text()


@pytest.fixture(scope="module")
def server():
    with Server("--no-network", "--pool", "0") as server:
        yield server


def test_a_template_is_built_and_starts_with_its_server_running(server, tmp_path):
    (tmp_path / "site/inner").mkdir(parents=True)
    (tmp_path / "site/inner/a b.txt").write_text("copied")
    (tmp_path / "raw.py").write_text(RAW_SERVER)
    template = (
        Template(file_context_path=tmp_path)
        .from_base_image()
        .set_workdir("/srv/it's here")
        .copy("site/*", "pages")
        .copy("raw.py", "/opt/new/", user="root", mode=0o755)
        .set_envs({"PATH": "/opt/new:$PATH", "KEPT": "$(id) ${KEPT}é"})
        .run_cmd("echo built by $(whoami); touch made")
        .set_start_cmd("python3 /opt/new/raw.py", e2b.wait_for_port(8000))
    )
    log = []
    Template.build(
        template, "site", tags=["default", "v1"], memory_mb=512, on_build_logs=log.append
    )
    assert "built by user" in [entry.message for entry in log]
    assert (Template.exists("site"), Template.exists("other")) == (True, False)
    with Sandbox.create("site:v1") as box:
        assert server.call("GET", "/", headers={"Host": box.get_host(8000)})[0] == 200
        look = "pwd; cat pages/inner/*; stat -c ' %U %a' made $(which raw.py); echo $KEPT"
        assert box.commands.run(look).stdout.splitlines() == [
            *("/srv/it's here", "copied user 644", " root 755", "$(id) é")
        ]
        assert box.run_code("import os; os.getcwd()").text == "/srv/it's here"
        assert box.list_snapshots().next_items() == []
    assert Sandbox.delete_snapshot("site") and Sandbox.delete_snapshot("site:v1")


@pytest.mark.soak
def test_another_image_is_provisioned_and_a_template_builds_on_a_template(cli, server):
    cli("image", "add", "plain", "python", "--user", "nobody", status=0)
    first = Template().from_template("plain").set_envs({"A": "1"}).run_cmd("sudo touch /first")
    Template.build(first.set_start_cmd("whoami >>/tmp/starts", "true"), "first", memory_mb=512)
    second = Template().from_template("first").set_user("other").set_envs({"A": "${A}2"})
    Template.build(second.run_cmd("chmod 666 /tmp/starts", user="root"), "second", memory_mb=256)
    with Sandbox.create("second") as box:
        box.commands.run("until grep -q other /tmp/starts; do sleep 0.1; done")
        look = "echo $A $PWD /firs* $(</tmp/starts)"
        assert box.commands.run(look).stdout == "12 /home/other /first user other\n"
        assert box.get_info().memory_mb == 256
    assert Sandbox.delete_snapshot("first") and Sandbox.delete_snapshot("second")
    cli("rm", "plain", status=0)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (Template().from_base_image().run_cmd("exit 3"), "'exit 3': exit status 3"),
        (Template().from_base_image().run_cmd("id", user="nobody2"), "no user 'nobody2'"),
        (Template().from_base_image().set_start_cmd("exit 4", "false"), "start command.*4"),
        (Template().from_template("missing"), "not found"),
        (Template().from_image("registry.test/a:1"), "--no-network"),
    ],
    ids=["run", "user", "start", "template", "image"],
)
def test_a_failed_build_names_the_cause_and_stores_nothing(server, template, cause):
    with pytest.raises(e2b.BuildException, match=cause):
        Template.build(template, "failed", memory_mb=512)
    assert not Template.exists("failed")


def test_a_build_takes_no_name_and_no_upload_that_is_not_its_own(server):
    for name in ("python", "base", "../a", "a b"):
        assert server.call("POST", "/v3/templates", {"name": name})[0] in (400, 409)
    assert server.call("GET", "/templates/a/files/..")[0] == 400
    assert server.call("PUT", "/template-files/ab?signature=0", b"x", headers={})[0] == 401
