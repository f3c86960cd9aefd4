"""Linux across snapshots, forks, resets and suspensions."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import thaw
from harness import BUILD, SOAK

MIB = 1 << 20
GENERATIONS = 500 if SOAK else 5
COMMANDS = 50 if SOAK else 12

# A thread on each vCPU counts its sleeps, and one more writes with direct I/O and checks what it
# reads back.
WORKLOAD = """
import mmap, os, threading, time
naps, rounds, failures = [0] * os.cpu_count(), [0], []

def nap(cpu):
    os.sched_setaffinity(0, {cpu})
    while True:
        before = time.monotonic()
        time.sleep(0.05)
        if time.monotonic() < before:
            failures.append("the clock went back")
        naps[cpu] += 1

def churn():
    fd = os.open("/churn", os.O_RDWR | os.O_CREAT | os.O_DIRECT)
    out, back = mmap.mmap(-1, 65536), mmap.mmap(-1, 65536)
    while True:
        out[:] = rounds[0].to_bytes(8, "little") * 8192
        offset = rounds[0] % 16 * 65536
        os.pwrite(fd, out, offset)
        os.preadv(fd, [back], offset)
        if back[:] != out[:]:
            failures.append(rounds[0])
        rounds[0] += 1
        time.sleep(0.02)

def await_progress():
    marks = [count + 2 for count in naps + rounds]
    while any(count < mark for count, mark in zip(naps + rounds, marks)):
        time.sleep(0.05)
    return failures

for cpu in range(len(naps)):
    threading.Thread(target=nap, args=[cpu], daemon=True).start()
threading.Thread(target=churn, daemon=True).start()
"""


def value(box, code):
    cell = box.eval(code, timeout=300)
    assert cell.ok, cell
    return cell.value


def sh(box, script):
    return box.run(script, check=True).stdout


def next_generation(box):
    box.snapshot("generation")
    box.close()
    box = thaw.Sandbox("generation")
    thaw.Store().remove("generation")
    return box


def test_timers_disk_and_streams_work_in_every_generation(cpus):
    box = thaw.Sandbox(cpus=cpus)
    value(box, WORKLOAD)
    for _ in range(GENERATIONS):
        with box.start("head -c 100M /dev/zero") as flood:
            flood.read(60)
            box = next_generation(box)
        assert value(box, "await_progress()") == "[]"
    with box, ThreadPoolExecutor(COMMANDS) as threads:
        box.forget()
        answers = threads.map(lambda n: box.run(["echo", str(n)]).stdout, range(COMMANDS))
        assert list(answers) == [f"{n}\n" for n in range(COMMANDS)]
        assert "head" not in sh(box, "cat /proc/[0-9]*/comm 2>/dev/null; :").split()


def test_a_clone_gets_the_date_but_its_monotonic_clock_does_not_jump(cpus):
    with thaw.Sandbox(cpus=cpus) as box:
        value(box, "import time")
        started = time.monotonic()
        value(box, "then = time.monotonic()")
        box.suspend("sleeper")
    slept_from = time.monotonic()
    time.sleep(3)
    slept = time.monotonic() - slept_from
    with thaw.Sandbox.open("sleeper") as box:
        before = time.time()
        date, step = eval(value(box, "time.time(), time.monotonic() - then"))
        after, elapsed = time.time(), time.monotonic() - started
        # The date is sent as the sandbox opens, so it lags by the guest's own waking at most.
        assert before - (elapsed - slept) <= date <= after
        assert 0 < step <= elapsed - slept
    thaw.Store().remove("sleeper")


def test_no_user_code_runs_in_a_clone_before_it_has_fresh_randomness(cpus):
    # A process that draws without pause, and keeps each draw with the date that follows it.
    draw = """
import os, threading, time
draws = []
def keep_drawing():
    while True:
        draws.append((os.getrandom(16).hex(), time.time()))
        time.sleep(0.03)
threading.Thread(target=keep_drawing, daemon=True).start()
"""
    with thaw.Sandbox(cpus=cpus) as parent:
        value(parent, draw)
        parent.snapshot("drawing")
    histories = []
    for _ in range(100 if SOAK else 2):
        started = time.time()
        with thaw.Sandbox("drawing") as clone:
            histories.append((started, eval(value(clone, "time.sleep(0.3); draws[:]"))))
    thaw.Store().remove("drawing")

    # What all have in common is their past, with the one draw that the snapshot may have split.
    past = len(os.path.commonprefix([draws for _, draws in histories])) + 1
    assert all(len(draws) > past for _, draws in histories)
    new = [bits for _, draws in histories for bits, _ in draws[past:]]
    assert len(new) == len(set(new))
    assert all(draws[past][1] > started for started, draws in histories)


def test_a_fork_has_unsynced_writes_and_its_parents_streams_go_on(cpus):
    with thaw.Sandbox(cpus=cpus) as parent, parent.start("cat", stdin=True) as cat:
        digest = sh(parent, "head -c 2M /dev/urandom | tee /data | md5sum")
        (child,) = parent.fork()
        with child:
            sh(parent, "echo other >/data; mkdir /more; sync")
            reread = "sync; echo 3 >/proc/sys/vm/drop_caches; md5sum </data; test ! -e /more"
            assert sh(child, reread) == digest
            assert "EXT4-fs error" not in child.console()
        parent.pause()
        parent.resume()
        assert cat.wait(input=b"still here").stdout == "still here"


def test_a_reset_undoes_memory_and_disk(cpus):
    with thaw.Sandbox(cpus=cpus) as box:
        value(box, "state = 'marked'")
        sh(box, "echo marked >/file")
        box.snapshot("mark")
        for _ in range(50 if SOAK else 2):
            value(box, "state = 'spoiled'")
            sh(box, "echo spoiled >/file; rm /etc/passwd; sync")
            with box.start("sleep 600") as doomed:
                assert doomed.pid
                box.reset("mark")
                with pytest.raises(thaw.DisconnectedError):
                    doomed.wait()
            assert value(box, "state") == "'marked'"
            reread = "echo 3 >/proc/sys/vm/drop_caches; cat /file; id -un"
            assert sh(box, reread) == "marked\nroot\n"
        box.reset()
        assert box.run("test -e /file").status == 1
        assert box.eval("state").exception.name == "NameError"
    thaw.Store().remove("mark")


def test_a_named_sandbox_stores_its_live_data_and_no_more():
    store = thaw.Store()
    with thaw.Sandbox(disk="100G", cold=True, memory="256M") as box:
        assert int(sh(box, "df --output=size -BG / | tail -1").strip("G \n")) > 95
        pid = box.start("sleep 6000", background=True).pid
        box.suspend("keeper")
    blank = store.stat("keeper").stored_bytes
    assert blank < store.stat("python").stored_bytes + 128 * MIB

    with thaw.Sandbox.open("keeper") as box:
        sh(box, "head -c 16M /dev/urandom | dd of=/big bs=1M iflag=fullblock oflag=direct 2>&1")
        box.save()
        assert 16 * MIB < box.usage().last_save_bytes < 32 * MIB
        grown = store.stat("keeper").stored_bytes
        sh(box, "rm /big; sync; fstrim /; echo kept >/small")
        box.suspend()
    assert store.stat("keeper").stored_bytes < grown - 8 * MIB
    with thaw.Sandbox.open("keeper") as box:
        assert [process.pid for process in box.processes()] == [pid]
    with thaw.Sandbox("keeper", cold=True) as box:
        assert sh(box, "cat /small") == "kept\n"
    store.remove("keeper")


def test_a_sandbox_whose_memory_is_gone_gives_up_its_files_and_is_rebooted(
    cli, thaw_home, tmp_path
):
    rules = ["--allow", "allowed.example", "--label", "owner=me", "--env", "KEPT=yes"]
    cli("create", "stranded", *rules, "--lifetime", "1h", "--disk-rate", "1G", status=0)
    cli("exec", "stranded", "--lifetime", "0", "--", "sh", "-c", "echo precious >/work", status=0)
    folder = thaw_home / "names/stranded"
    state = (folder / "state").read_bytes()
    first_memory_layer = int.from_bytes(state[64:72], "little")
    (folder / f"{first_memory_layer:016x}.layer").unlink()
    assert "'thaw reboot stranded'" in cli("exec", "stranded", "--", "true", status=125).stderr

    cli("cp", "stranded:/work", tmp_path, status=0)
    assert (tmp_path / "work").read_text() == "precious\n"
    assert (folder / "state").read_bytes() == state

    cli("reboot", "stranded", status=0)
    script = "cat /work; echo $KEPT; cat /sys/class/net/eth0/operstate"
    lines = cli("exec", "stranded", "--", "sh", "-c", script, status=0).stdout.split()
    assert lines[:2] == ["precious", "yes"]
    assert lines[2] != "down"
    settings = [b"allow=allowed.example", b"disk-bytes-per-second", b"lifetime-ms"]
    assert [each in (folder / "state").read_bytes() for each in settings] == [True, True, False]
    assert cli("label", "stranded", "owner", status=0).stdout == "me\n"
    cli("rm", "stranded", status=0)


def test_memory_that_the_guest_frees_goes_back_and_stays_out_of_snapshots():
    with thaw.Sandbox() as box:
        value(box, "hog = b'x' * (100 << 20)")
        held = box.usage().private_memory_bytes
        assert held > 100 * MIB
        value(box, "del hog")
        while box.usage().private_memory_bytes > held - 80 * MIB:
            time.sleep(0.2)
        box.snapshot("slim")
        assert box.usage().last_save_bytes < 40 * MIB
    thaw.Store().remove("slim")


def test_an_idle_clone_has_none_of_its_boots_work_left_to_do():
    # Linux takes 16 s to report this much free memory, and writes to 512 KiB in each round.
    with thaw.Sandbox(memory="2G") as box:
        box.run(["true"])
        held = box.usage().private_memory_bytes
        time.sleep(5)
        assert box.usage().private_memory_bytes - held < MIB / 4
        assert box.run(["dmesg", "--level=emerg,alert,crit,err"], check=True).stdout == ""


EVERY_DEVICE = """
import fcntl, mmap, os, socket, struct, time
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
fcntl.ioctl(link, 0x8914, struct.pack("16sH22x", b"eth0", 1))
while int(open("/sys/class/net/eth0/statistics/rx_packets").read()) == 0:
    time.sleep(0.05)
link.sendto(bytes(100), ("eth0", 0))
assert len(open("/dev/hwrng", "rb").read(512)) == 512
os.preadv(os.open("/dev/vda", os.O_RDONLY | os.O_DIRECT), [mmap.mmap(-1, 4 << 20)], 0)
open("/dev/console", "w").write("on the console\\n")
hog = b"x" * (32 << 20)
del hog
time.sleep(3)  # Linux reports free pages after 2 s.
"""


@pytest.mark.root
@pytest.mark.parametrize("memory_mib", [192, pytest.param(4608, marks=pytest.mark.soak)])
def test_a_base_and_its_changed_pages_equal_the_whole_memory(memory_mib):
    command = [BUILD / "tests/e2e/compare_memory", str(memory_mib), EVERY_DEVICE]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.stdout, result.stderr) == ("layers=2 differences=0\n", "")


def test_a_pooled_sandbox_gets_the_date_and_its_users_defaults_when_taken():
    with thaw.Pool(2, env={"A": "pool", "B": "pool"}) as pool:
        pool.wait()
        time.sleep(2)
        script = "date +%s; echo $A $B; head -c 16 /dev/urandom | od -An -x"
        answers = []
        for _ in range(2):
            before = time.time()
            with pool.take(env={"B": "taker"}) as box:
                answers.append(sh(box, script).splitlines())
            assert int(before) - 1 <= int(answers[-1][0]) <= time.time()
    assert [answer[1] for answer in answers] == ["pool taker"] * 2
    assert answers[0][2] != answers[1][2]
