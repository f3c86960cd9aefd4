"""The guest's worker on the host's Python: beside ipykernel, and in its other languages."""

import json
import signal
import sys

import pytest
from jupyter_client.manager import start_new_kernel

from harness import eventually
from worker_client import Outcome, Worker

BEGIN = "require('fs').writeFileSync('begun', '')"
JOB = "import asyncio\nasync def job():\n    await asyncio.sleep(0.01)\n    return 42\n"

# Each is a row of cells whose output, values, displays and errors must be ipykernel's.
ODD_CELLS = {
    "semicolon": ["1 + 1;", "x = 2; x", "x ; # note", "'é;'", "'é'; 2 ;"],
    "indented": ["    x = 1\n    if x:\n        x = 2\n    x", "\n\n\tx + 1"],
    "future": ["from __future__ import annotations", "def f(a: missing): pass\nf.__annotations__"],
    "last value": ["6 * 7", "_", "None", "_", "%config InlineBackend.figure_format = 'png'", "_"],
    "shell": ["x = 'a b'", "lines = !echo {x}; echo $x\nlist(lines)", "!exit 3", "_exit_code"],
    "nested magic": ["for n in (1, 2):\n    %env N={n}", "import os; os.environ['N']"],
    "bash": ["%%bash\nfor n in 1 2; do echo $n; done", "%%bash\nexit 1", "1"],
    "files": ["%%writefile mine.py\nVALUE = 5", "import mine; mine.VALUE", "%run mine.py", "VALUE"],
    "autoreload": [
        "%load_ext autoreload\n%autoreload 2",
        "with open('mine.py', 'w') as file: file.write('N = 1')\nimport mine, os; mine.N",
        "with open('mine.py', 'w') as file: file.write('N = 22')\n"
        "os.utime('mine.py', (2**32,) * 2)",
        "mine.N",
    ],
    "capture": ["%%capture kept\nprint('in')", "kept.stdout"],
    "bare magic": ["mkdir inner", "%cd -q inner", "import os; os.getcwd()[-5:]", "ls = 3", "ls"],
    "prompts": [">>> x = 4\n>>> x"],
    "display": [
        "from IPython.display import display, HTML, Markdown, clear_output",
        "display(HTML('<b>a</b>'), 1); Markdown('*b*')",
        "display({'text/latex': 'x'}, raw=True); clear_output()",
    ],
    "own display": [
        "import IPython\nclass Shown:\n    def _ipython_display_(self): display(7)\nShown()"
    ],
    "syntax": ["1 +", "print('%d!' % 1", "x = 1", "x"],
    "task": [JOB + "task = asyncio.ensure_future(job())", "await task"],
    "created task": [JOB + "task = asyncio.create_task(job())", "1", "await task"],
    "one loop": [
        "import asyncio; queue = asyncio.Queue(); got = asyncio.ensure_future(queue.get())",
        "await queue.put(1)",
        "await got",
    ],
    "await alone": [
        "async def f(): return 1\nawait f()",
        "async with __import__('asyncio').Lock(): 2",
    ],
    "thread": [
        "import threading, time\nthread = threading.Thread(target=time.sleep, args=[0.1])\n"
        "thread.start()",
        "thread.join(); thread.is_alive()",
    ],
    "failed thread": [
        "import threading; t = threading.Thread(target=lambda: 1 / 0); t.start(); t.join()",
        "1",
    ],
    "replaced stream": [
        "import io, sys; real, sys.stdout = sys.stdout, io.StringIO(); print('a')",
        "print('b'); sys.stdout.getvalue()",
        "sys.stdout = real",
        "print('c')",
    ],
    "system exit": ["x = 1; import sys; sys.exit(2)", "x", "raise KeyboardInterrupt", "x"],
    "own handler": [
        "import os, signal; got = []; signal.signal(signal.SIGUSR1, lambda *_: got.append(1));",
        "os.kill(os.getpid(), signal.SIGUSR1); got",
    ],
    "ignored interrupt": [
        "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN);",
        "signal.raise_signal(signal.SIGINT); time.sleep(5)",
    ],
    "pickle": [
        "import pickle\nclass Mine: pass",
        "type(pickle.loads(pickle.dumps(Mine()))).__name__",
    ],
}


@pytest.fixture
def cell(tmp_path):
    worker = Worker(tmp_path)
    yield worker
    worker.close()


@pytest.fixture
def plain_cell(tmp_path):
    """With no IPython, and with the user's own folder of packages."""
    worker = Worker(tmp_path, python=sys._base_executable)
    yield worker
    worker.close()


@pytest.fixture
def notebook(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("notebook")
    monkeypatch.setenv("HOME", str(folder))
    arguments = ["--HistoryManager.enabled=False"]
    manager, client = start_new_kernel(startup_timeout=300, cwd=folder, extra_arguments=arguments)

    def run(code):
        outcome = Outcome()

        def take(message):
            kind, content = message["msg_type"], message["content"]
            if kind == "stream" and content["name"] == "stdout":
                outcome.stdout += content["text"]
            elif kind == "execute_result":
                outcome.value = content["data"]["text/plain"]
            elif kind == "display_data":
                outcome.shown.append(content["data"])

        reply = client.execute_interactive(code, output_hook=take, stop_on_error=False)
        outcome.error = reply["content"].get("ename")
        return outcome

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.mark.parametrize("name", ODD_CELLS)
def test_cells_behave_as_in_ipykernel(cell, notebook, name):
    for code in ODD_CELLS[name]:
        assert cell(code) == notebook(code), code


def test_a_plain_cell_loads_neither_ipython_nor_asyncio(cell):
    assert cell("1 +").error == "SyntaxError"
    assert cell("import sys; {'IPython', 'asyncio'} & set(sys.modules)").value == "set()"


def test_shell_lines_timing_and_matplotlib(cell):
    assert cell("print('a', end='')\n![[ -n b ]] && echo b").stdout == "ab\n"
    assert cell("%matplotlib inline") == Outcome()
    timed = cell("%%time\nx = 6\nx * 7")
    assert (timed.value, "Wall time" in timed.stdout) == ("42", True)
    assert cell("%pip --version").stdout.startswith("pip ")
    assert cell("pip --version").stdout.startswith("pip ")
    assert cell("%missing").error == "UsageError"


def test_without_ipython_a_magic_says_so(plain_cell):
    assert "need IPython" in plain_cell("!ls").message
    assert plain_cell("'%d' % (").error == "SyntaxError"
    assert plain_cell("ls").error == "NameError"


@pytest.mark.parametrize(
    "spoiler",
    [
        "sys.stdout.close()",
        "sys.stdout.detach()",
        "os.close(1)",
        "exit()",
        "import asyncio; asyncio.get_event_loop().close()",
        "import asyncio; asyncio.run(asyncio.sleep(0))",
        "import asyncio; asyncio.get_event_loop().call_soon(sys.exit)",
    ],
)
def test_what_would_end_ipykernel_spoils_nothing(cell, spoiler):
    cell("import os, sys; x = 1")
    cell(spoiler)
    assert cell(JOB + "print(x); task = asyncio.ensure_future(job())") == Outcome("1\n")
    assert cell("await task").value == "42"


def test_a_handler_that_raises_between_cells_ends_nothing(cell, tmp_path):
    cell("import signal\ndef fail(*_):\n    open('seen', 'w')\n    1 / 0\nsignal.signal(10, fail)")
    cell.signal(signal.SIGUSR1)
    eventually((tmp_path / "seen").exists)
    assert cell("fail.__name__").value == "'fail'"


def test_tasks_go_on_between_cells_and_can_be_interrupted(cell, tmp_path):
    cell("import asyncio\nasync def spin():\n    open('begun', 'w')\n    while True: pass\n")
    cell("task = asyncio.ensure_future(spin())")
    eventually((tmp_path / "begun").exists)
    cell.signal(signal.SIGINT)
    assert cell("task.done()").value == "True"


def test_what_was_just_installed_can_be_imported(plain_cell, tmp_path):
    install = """
import os, site
def install(name, text):
    os.makedirs(site.USER_SITE, exist_ok=True)
    with open(f"{site.USER_SITE}/{name}", "w") as file:
        file.write(text)
"""
    assert plain_cell(install + "import first").error == "ModuleNotFoundError"
    assert plain_cell("install('first.py', 'N = 1'); import first; first.N").value == "1"
    (tmp_path / "editable").mkdir()
    (tmp_path / "editable/second.py").write_text("N = 2")
    plain_cell(f"install('second.pth', '{tmp_path}/editable')")
    assert plain_cell("import second; second.N").value == "2"


def test_lists_and_dicts_come_as_json_on_request(cell):
    code = "import datetime; {1: [float('nan'), (2,)], 'on': datetime.date(2025, 1, 31)}"
    assert list(cell(code).forms) == ["text/plain"]
    found = json.loads(cell(code, data_forms=True).forms["application/json"])
    assert found == {"1": [None, [2]], "on": "2025-01-31"}
    for code in ("[object()]", "loop = []; loop.append(loop); loop"):
        assert list(cell(code, data_forms=True).forms) == ["text/plain"]


def test_bash_keeps_its_state(cell):
    def bash(code, **options):
        return cell(code, language="bash", **options)

    assert bash("cd /usr; declare -A a=([k]=v)\r\nf() { echo $1; }") == Outcome()
    assert bash("f $PWD${a[k]}$A; cat", env="A=it's").stdout == "/usrvit's\n"
    assert bash("echo ${A:-unset}; (exit 3)") == Outcome("unset\n", error="CommandFailed")
    assert bash("if").error == "CommandFailed"
    assert bash("f kept").stdout == "kept\n"
    assert bash("sleep 999 & exit 4").message == "exit status 4"
    assert bash("echo ${a[k]:-new}").stdout == "new\n"


def test_javascript_keeps_its_state(cell):
    def node(code, **options):
        return cell(code, language="javascript", **options)

    assert node("const x = 6; console.log('é')") == Outcome("é\n")
    assert node("const x = await Promise.resolve(7); [x, 1n]").value == "[ 7, 1n ]"
    imports = "import path, { sep as slash } from 'node:path'\nimport * as fs from \"fs\";\n"
    assert node(imports + "path.join(slash, typeof fs.open)").value == "/function"
    assert node("process.env.A", env="A=b").value == "b"
    assert node("process.env.A") == Outcome()
    assert node("null.a").error == "TypeError"
    assert node("1 +").error == "SyntaxError"
    assert node("await Promise.reject(new RangeError('far'))").message == "far"
    assert node("x").value == "7"


@pytest.mark.parametrize(
    ("language", "endless", "look"),
    [
        ("bash", "x=1; >begun; while true; do sleep 1; done", "echo $x"),
        (
            "javascript",
            f"x = 1; {BEGIN}; for (;;);",
            "console.log(x)",
        ),
        (
            "javascript",
            f"x = 1; await new Promise(() => setTimeout(() => {BEGIN}))",
            "console.log(x)",
        ),
    ],
)
def test_an_interrupt_keeps_the_state_of_other_languages(cell, tmp_path, language, endless, look):
    cell.begin(endless, language=language)
    eventually((tmp_path / "begun").exists)
    cell.signal(signal.SIGINT)
    assert cell.finish().error == "KeyboardInterrupt"
    assert cell(look, language=language).stdout == "1\n"
