"""Whole evaluations, which find the provider by its entry point."""

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.tool import text_editor
from inspect_ai.util import sandbox

import thaw
from harness import CHECKOUT

SERVER = """
services:
  default:
    image: thaw:python
    command: sh -c 'echo $$$$ $$RANDOM_WORD >started; exec python3 -m http.server 8000'
    working_dir: /made/here
    environment:
      RANDOM_WORD: ${SAMPLE_METADATA_WORD:-none}
    volumes: [./shared:/shared:ro]
    network_mode: none
    healthcheck:
      test: curl -sf localhost:8000/started
      interval: 1m30s
"""


def evaluate(task, tmp_path, **options):
    (log,) = inspect_ai.eval(task, log_dir=str(tmp_path / "logs"), display="none", **options)
    assert log.status == "success", log.error.traceback
    assert not [entry for entry in thaw.Store().list() if entry.name.startswith("inspect-")]
    return log


def test_the_example_scores_20_samples(tmp_path, monkeypatch):
    monkeypatch.chdir(CHECKOUT / "examples/frameworks")
    results = evaluate("find_word.py", tmp_path).results
    assert (results.completed_samples, results.scores[0].metrics["accuracy"].value) == (20, 1)


def test_a_dockerfile_beside_the_task_is_built(tmp_path, monkeypatch, small_base):
    (tmp_path / "Dockerfile").write_text(f"FROM {small_base}\nWORKDIR /data\nCOPY note .\n")
    (tmp_path / "note").write_text("copied")
    monkeypatch.chdir(tmp_path)

    @solver
    def read_note():
        async def solve(state, _):
            state.store.set("note", await sandbox().read_file("note"))
            return state

        return solve

    task = inspect_ai.Task([Sample("?")], solver=read_note(), sandbox="thaw")
    assert evaluate(task, tmp_path, model="none").samples[0].store["note"] == "copied"


def test_samples_of_a_compose_file_find_its_service_running(tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/note").write_text("from the host")
    (tmp_path / "compose.yaml").write_text(SERVER)
    seen = {}

    @solver
    def look_around():
        async def solve(state, _):
            started = await sandbox().exec(["curl", "-s", "localhost:8000/started"])
            files = [await sandbox().read_file(path) for path in ("given", "/shared/note")]
            seen[state.sample_id] = [started.stdout.split()[1], *files]
            return state

        return solve

    words = ["plain", "plain", "a:b#c"]
    samples = [Sample("?", metadata={"word": word}, files={"given": "!"}) for word in words]
    where = "thaw", str(tmp_path / "compose.yaml")
    evaluate(inspect_ai.Task(samples, solver=look_around(), sandbox=where), tmp_path, model="none")
    assert seen == {id: [word, "!", "from the host"] for id, word in enumerate(words, start=1)}


def test_the_tools_that_inspect_puts_into_a_sandbox_work(tmp_path):
    @solver
    def edit():
        async def solve(state, _):
            await text_editor()(command="create", path="/tmp/made", file_text="by the tool")
            state.store.set("made", await sandbox().read_file("/tmp/made"))
            return state

        return solve

    task = inspect_ai.Task([Sample("?")], solver=edit(), sandbox="thaw")
    assert evaluate(task, tmp_path, model="none").samples[0].store["made"] == "by the tool"
