"""The live interpreter in a real guest. tests/unit/guest_eval_test.c has the finer points."""

import ast
import socket

import pytest

import thaw
from thaw import CellEnd

DRAW = """
import random, ssl, uuid, numpy
random.random(), float(numpy.random.rand()), uuid.uuid4().hex, ssl.RAND_bytes(16)
"""


@pytest.fixture(scope="module")
def box():
    with thaw.Sandbox() as sandbox:
        yield sandbox


def value(box, code, **options):
    result = box.eval(code, **options)
    assert result.ok, result
    return ast.literal_eval(result.value)


def test_the_template_has_numpy_loaded_and_takes_each_sandboxs_setting():
    probe = "import os, sys; 'numpy' in sys.modules, os.getcwd(), os.environ['A'], os.getuid()"
    with thaw.Sandbox(env={"A": "b"}, workdir="/usr") as box:
        assert value(box, probe) == (True, "/usr", "b", 0)
    with thaw.Sandbox(env={"A": "c"}, user="user") as box:
        assert value(box, probe)[1:] == ("/", "c", 1000)


def test_a_cell_returns_output_forms_and_errors(box):
    result = box.eval(
        "import sys\n"
        "class Picture:\n"
        "    def _repr_png_(self): return b'\\x89PNG'\n"
        "    def _repr_html_(self): return '<img>'\n"
        "print('out'); print('err', file=sys.stderr); display(1); Picture()"
    )
    assert (result.stdout, result.stderr) == ("out\n", "err\n")
    assert (result.images, result.forms["text/html"]) == ([b"\x89PNG"], b"<img>")
    assert result.displays == [{"text/plain": b"1"}]
    assert "Picture().missing" in box.eval("Picture().missing").exception.traceback


def test_a_timeout_keeps_the_variables(box):
    box.eval("kept = 1")
    assert box.eval("import os; os.system('sleep 9999')", timeout=1).end == CellEnd.TIMEOUT
    assert value(box, "kept") == 1


def test_a_cell_that_will_not_stop_costs_its_interpreter(box):
    deaf = "import signal, time; signal.signal(2, signal.SIG_IGN); print(); time.sleep(9999)"
    with box.start_eval(deaf, context="deaf") as cell:
        cell.read(120)
        cell.interrupt()
        result = cell.wait()
    assert result.end == CellEnd.CRASHED
    assert "did not stop" in result.reason


def test_running_out_of_memory_is_reported():
    with thaw.Sandbox(memory="96M", cold=True) as box:
        result = box.eval("hoard = []\nwhile True: hoard.append(b'x' * 9_000_000)")
        assert (result.end, result.reason) == (CellEnd.CRASHED, "the interpreter ran out of memory")
        assert value(box, "'hoard' in dir()") is False


def test_clones_draw_different_numbers():
    with thaw.Sandbox() as first, thaw.Sandbox() as second:
        draws = [value(first, DRAW), value(second, DRAW)]
        for copy in first.fork(2):
            with copy:
                draws.append(value(copy, DRAW))
        draws.append(value(first, DRAW))
    for numbers in zip(*draws, strict=True):
        assert len(set(numbers)) == len(draws)


def test_a_seed_lasts_across_turns():
    with thaw.Sandbox() as box:
        box.eval("import random; random.seed(1)")
        box.suspend("seeded")
    with thaw.Sandbox.open("seeded") as box:
        assert value(box, "random.random()") == 0.13436424411240122


def test_a_copy_interrupts_the_cell_that_it_inherits(box):
    with box.start_eval("mark = 7; print(); import time; time.sleep(9999)") as cell:
        cell.read(120)
        with box.fork()[0] as copy:
            assert value(copy, "mark") == 7


def test_a_numpy_that_was_replaced_before_the_first_cell_is_the_one_imported():
    with thaw.Sandbox() as box:
        replace = (
            "cd /usr/local/lib/python3*/dist-packages/numpy; echo 'N = 1' >a; mv a __init__.py"
        )
        box.run(replace, check=True)
        result = box.eval("import numpy; numpy.N")
        assert (result.value, result.stderr, result.cell) == ("1", "", 1)


def test_a_task_that_never_yields_costs_only_one_timeout(box):
    spin = "import asyncio\nasync def spin():\n    open('/spun', 'w')\n    while True: pass\n"
    box.eval(spin + "kept = 2; asyncio.ensure_future(spin());", context="spin")
    box.run("until [ -e /spun ]; do sleep 0.1; done", check=True)
    assert (
        box.eval("import time; time.sleep(999)", context="spin", timeout=1).end == CellEnd.TIMEOUT
    )
    assert value(box, "kept", context="spin") == 2


def test_a_tcp_port_is_reached_with_no_network(box):
    with pytest.raises(thaw.NotFoundError, match="nothing listens"):
        box.connect_tcp(7000)
    serve = """
import socket, threading
def answer(link):
    link.sendall(b"first ")
    link.sendall(b"%d" % len(link.makefile("rb").read()))
    link.close()
listener = socket.create_server(("::1", 7000), family=socket.AF_INET6)
threading.Thread(target=lambda: answer(listener.accept()[0])).start()
"""
    assert box.eval(serve).ok
    with box.connect_tcp(7000) as link:
        link.sendall(bytes(3_000_000))
        link.shutdown(socket.SHUT_WR)
        assert link.makefile("rb").read() == b"first 3000000"
