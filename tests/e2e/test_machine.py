"""The machine as Linux sees it: kernels, sizes, disks, vsock, limits and ways to end."""

import hashlib
import os
import platform
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

import thaw
from harness import BUILD, SOAK
from thaw import Disk, DiskMode

MIB = 1 << 20
GIB = 1 << 30


def sh(box, script, **options):
    return box.run(script, check=True, **options).stdout


def cpio_with(name, content):
    def entry(name, mode, data):
        fields = [0, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0]
        header = b"070701" + b"".join(b"%08x" % field for field in fields) + name + b"\0"
        return header + bytes(-len(header) % 4) + data + bytes(-len(data) % 4)

    return entry(name, 0o100755, content) + entry(b"TRAILER!!!", 0, b"")


OTHER_KERNELS = {"x86_64": [BUILD / "tests/bzImage"]}.get(platform.machine(), [None])


@pytest.mark.parametrize("kernel", OTHER_KERNELS)
def test_the_callers_kernel_boots_in_the_least_memory(kernel):
    with thaw.Sandbox(kernel=kernel, kernel_args="marker=1", memory="64M") as box:
        assert "marker=1" in sh(box, "cat /proc/cmdline").split()
        assert box.usage().jail == thaw.Jail.ALL


@pytest.mark.parametrize(("count", "gib"), [(4, 5), pytest.param(32, 16, marks=pytest.mark.soak)])
def test_many_cpus_and_memory_above_4_gib_survive_a_fork(count, gib):
    with thaw.Sandbox(cold=True, cpus=count, memory=f"{gib}G") as box:
        # Linux fills its highest zone first.
        digest = sh(box, "head -c 4M /dev/urandom | tee /dev/shm/high | md5sum")
        (copy,) = box.fork()
    with copy:
        assert int(sh(copy, "grep MemTotal /proc/meminfo").split()[1]) << 10 > (gib - 0.5) * GIB
        assert sh(copy, "nproc") == f"{count}\n"
        assert sh(copy, f"taskset -c {count - 1} md5sum </dev/shm/high") == digest


ENDINGS = {"c": "Kernel panic", "o": "powered off", "b": "rebooted"}


@pytest.mark.parametrize("key", ENDINGS)
def test_a_guests_end_is_an_error_with_its_last_words(key, cpus):
    with thaw.Sandbox(cpus=cpus) as box:
        script = f"echo '<0>last words' >/dev/kmsg; echo {key} >/proc/sysrq-trigger; sleep 600"
        with pytest.raises(thaw.StoppedError, match=ENDINGS[key]) as raised:
            box.run(script)
        assert "last words" in box.console()
        assert box.console().split()[-1] in str(raised.value)


def test_a_program_that_prints_the_kernels_last_words_ends_nothing():
    with thaw.Sandbox() as box:
        sh(
            box,
            "echo 'reboot: Power down' >/dev/console; echo '<0>reboot: System halted' >/dev/kmsg",
        )
        assert sh(box, "sleep 0.5; echo alive") == "alive\n"
        assert "reboot: Power down" in box.console()


def test_a_callers_initrd_is_laid_over_ours_and_a_failed_boot_says_why(tmp_path):
    (tmp_path / "initrd").write_bytes(cpio_with(b"init", b"#!/no/such/interpreter\n"))
    with pytest.raises(thaw.StoppedError, match="No working init"):
        thaw.Sandbox(initrd=tmp_path / "initrd", memory="64M")


def sparse_file(path, size, tail=b""):
    with path.open("wb") as file:
        file.truncate(size)
        file.seek(size - len(tail))
        file.write(tail)
    return path


def test_extra_disks_have_their_size_and_travel_with_a_snapshot(tmp_path, cpus):
    empty = sparse_file(tmp_path / "empty", 0)
    odd = sparse_file(tmp_path / "odd", 513, b"!")
    large = sparse_file(tmp_path / "large", 4 * GIB + 512, b"the end")
    disks = [empty, Disk(odd, DiskMode.READ_ONLY), large]
    with thaw.Sandbox(disks=disks, cpus=cpus, memory="128M") as box:
        sizes = sh(box, "cat /sys/block/vd[bcd]/size").split()
        assert [int(sectors) * 512 for sectors in sizes] == [0, 1024, 4 * GIB + 512]
        assert box.run("echo x >/dev/vdc").status != 0
        sh(box, "printf private | dd of=/dev/vdd conv=fsync 2>&1")
        box.snapshot("with-disks")
    assert large.open("rb").read(7) == bytes(7)
    for path in (empty, odd, large):
        path.unlink()
    with thaw.Sandbox("with-disks") as box:
        script = "head -c 7 /dev/vdd; tail -c 7 /dev/vdd; tr -d '\\0' </dev/vdc"
        assert sh(box, "echo 3 >/proc/sys/vm/drop_caches;" + script) == "privatethe end!"
    thaw.Store().remove("with-disks")


@pytest.mark.root
def test_a_flush_reaches_the_host_and_a_full_disk_is_only_an_io_error(tmp_path):
    small = tmp_path / "small"
    small.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "small", small], check=True)
    backing = sparse_file(tmp_path / "backing", 8 * MIB)
    loop = subprocess.check_output(["losetup", "--find", "--show", backing], text=True).strip()
    flushes = Path("/sys/block", Path(loop).name, "stat")
    disks = [Disk(path, DiskMode.WRITE_THROUGH) for path in (loop, sparse_file(small / "a", GIB))]
    try:
        with thaw.Sandbox(disks=disks, memory="128M") as box:
            assert sh(box, "cat /sys/block/vdb/size") == f"{8 * MIB // 512}\n"
            # The loop device counts its flushes, and holds writes back until it gets one.
            before = int(flushes.read_text().split()[15])
            sh(box, "printf durable | dd of=/dev/vdb conv=fsync 2>&1")
            assert int(flushes.read_text().split()[15]) > before
            assert backing.read_bytes().startswith(b"durable")

            filled = box.run("dd if=/dev/urandom of=/dev/vdc bs=1M count=4 oflag=direct")
            assert "Input/output error" in filled.stderr
            assert sh(box, "echo alive") == "alive\n"
            with pytest.raises(thaw.UnsupportedError, match="write-through"):
                box.fork()
    finally:
        subprocess.run(["losetup", "--detach", loop], check=True)
        subprocess.run(["umount", "--lazy", small], check=True)


def test_a_slow_disk_holds_up_no_command(cpus):
    rate = MIB
    with thaw.Sandbox(cpus=cpus, disk_rate=rate) as box:
        sh(box, "echo dd | cat; dd --version")
        started = time.monotonic()
        with box.start("dd if=/dev/vda of=/dev/null bs=256K count=4000 iflag=direct") as reader:
            while box.usage().disk_read_bytes < 2 * MIB:
                assert sh(box, "echo meanwhile") == "meanwhile\n"
            assert [process.pid for process in box.processes()] == [reader.pid]
            # Beyond the rate: a burst of a tenth of a second, and one request.
            assert box.usage().disk_read_bytes < rate * (time.monotonic() - started) + 2 * MIB


@pytest.mark.soak
def test_two_gib_can_be_written_inside_the_jail():
    with thaw.Sandbox() as box:
        sh(box, "yes | dd of=/big bs=4M count=540 iflag=fullblock oflag=direct 2>&1")
        assert box.usage().changed_disk_bytes > 2 * GIB


VSOCK_SERVER = """
import hashlib, socket, threading, time
def serve(listener):
    while True:
        with listener.accept()[0] as peer:
            time.sleep(0.5)  # Small packets pile up meanwhile.
            data = b"".join(iter(lambda: peer.recv(1 << 20), b""))
            for size in (1, 4095, 32768, 32769, 65537, 600000):
                peer.sendall(bytes([size % 251]) * size)
            peer.sendall(hashlib.sha256(data).digest())
listener = socket.socket(socket.AF_VSOCK)
listener.bind((socket.VMADDR_CID_ANY, 5000))
listener.listen()
threading.Thread(target=serve, args=[listener], daemon=True).start()
"""

VSOCK_CLIENT = """
with socket.socket(socket.AF_VSOCK) as host:
    host.connect((2, 6000))
    host.sendall(bytes(1 << 20))
    host.shutdown(socket.SHUT_WR)
    print(host.recv(100).decode())
"""


def read_to_end(stream):
    return b"".join(iter(lambda: stream.recv(MIB), b""))


def test_raw_vsock_has_credit_and_half_close_in_both_directions(cpus):
    with thaw.Sandbox(cpus=cpus) as parent:
        assert parent.eval(VSOCK_SERVER).ok
        (box,) = parent.fork()
    with box:
        with pytest.raises(thaw.NotFoundError):
            box.connect(5001)
        with box.connect(5000) as guest:
            sent = hashlib.sha256()
            for piece in [os.urandom(200) for _ in range(5000 if SOAK else 1500)] + [bytes(MIB)]:
                guest.sendall(piece)
                sent.update(piece)
            guest.shutdown(socket.SHUT_WR)
            guest.recv(1, socket.MSG_PEEK)
            time.sleep(5 if SOAK else 0.5)  # The guest fills every buffer on the way.
            sizes = (1, 4095, 32768, 32769, 65537, 600000)
            expected = b"".join(bytes([size % 251]) * size for size in sizes) + sent.digest()
            assert read_to_end(guest) == expected

        with box.listen(6000) as listener, box.start_eval(VSOCK_CLIENT) as cell:
            with listener.accept() as guest:
                guest.sendall(b"%d bytes" % len(read_to_end(guest)))
            assert cell.wait().stdout == f"{MIB} bytes\n"


@pytest.mark.root
def test_a_cpu_limit_is_set_in_a_cgroup_that_goes_with_the_sandbox(monkeypatch):
    delegated = Path(f"/sys/fs/cgroup/thaw-test-{os.getpid()}")
    delegated.mkdir()
    monkeypatch.setenv("THAW_CGROUP", str(delegated))
    with thaw.Sandbox(cpu_percent=50) as box:
        (own,) = delegated.glob("thaw-*")
        assert (own / "cgroup.procs").read_text() == f"{box.usage().monitor_pid}\n"
        with box.start("while :; do :; done"):
            while "nr_throttled 0\n" in (own / "cpu.stat").read_text():
                time.sleep(0.1)
    while own.exists():
        time.sleep(0.05)
    delegated.rmdir()


@pytest.mark.soak
def test_a_template_that_is_damaged_is_made_again(thaw_home, tmp_path):
    thaw.Sandbox().close()
    shutil.copytree(thaw_home / "templates", tmp_path / "templates", copy_function=os.link)
    for state in tmp_path.glob("templates/python/warm-*/state"):
        state.unlink()
        state.write_bytes(b"damaged")
    with thaw.Sandbox(store=thaw.Store(tmp_path)) as box:
        assert box.usage().restored
        assert sh(box, "echo fine") == "fine\n"
