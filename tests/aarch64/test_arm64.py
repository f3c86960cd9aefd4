"""What only arm64 has: its kernel formats, its device tree and its registers."""

import gzip
import signal
import struct
import subprocess
from pathlib import Path

import pytest

import thaw
from harness import BUILD, SUPPORT, await_readable

WATCHDOG = 120
KERNEL = (SUPPORT / "kernel").read_bytes()
HOST_HAS_SVE = "sve" in Path("/proc/cpuinfo").read_text().split()


@pytest.fixture(scope="module")
def box():
    with thaw.Sandbox(cpus=2, require_jail=thaw.Jail.ALL) as sandbox:
        yield sandbox


def sh(box, script):
    return box.run(script, check=True).stdout


def test_dtc_reads_the_device_tree_with_no_warning(box):
    tree = box.run(["cat", "/sys/firmware/fdt"], check=True).stdout_bytes
    dtc = subprocess.run(["dtc", "-I", "dtb", "-O", "dts"], input=tree, capture_output=True)
    assert (dtc.returncode, dtc.stderr) == (0, b"")
    source = dtc.stdout.decode()
    for part in ("memory@", "cpu@1", "psci", "arm,gic-v3", "armv8-timer", "ns16550a", "initrd-end"):
        assert part in source
    assert source.count("virtio,mmio") == source.count("dma-coherent") > 0


def test_a_gzipped_image_boots_and_takes_the_seed(tmp_path):
    (tmp_path / "Image.gz").write_bytes(gzip.compress(KERNEL, compresslevel=1))
    with thaw.Sandbox(kernel=tmp_path / "Image.gz", memory="128M") as box:
        assert sh(box, "uname -m") == "aarch64\n"
        assert "[    0.000000] random: crng init done" in sh(box, "dmesg")


def with_header(text_offset=0, image_size=1 << 20, flags=0):
    return KERNEL[:8] + struct.pack("<3Q", text_offset, image_size, flags) + KERNEL[32:4096]


SMALL_GZIP = gzip.compress(KERNEL[:65536])
BAD_KERNELS = {
    "empty": (b"", "not a kernel"),
    "text": (b"no kernel\n" * 100, "not a kernel"),
    "gzipped text": (gzip.compress(b"no kernel\n" * 100), "not a kernel"),
    "truncated": (SMALL_GZIP[:-100], "truncated"),
    "wrong checksum": (SMALL_GZIP[:-8] + bytes(8), "damaged"),
    "too large": (with_header(image_size=1 << 40), "does not fit"),
    "wrapping": (with_header(text_offset=(1 << 64) - 4096), "does not fit"),
    "big-endian": (with_header(flags=1), "big-endian"),
}


@pytest.mark.parametrize("name", BAD_KERNELS)
def test_a_bad_kernel_is_refused(name, tmp_path):
    data, cause = BAD_KERNELS[name]
    (tmp_path / "kernel").write_bytes(data)
    with pytest.raises(thaw.Error, match=cause):
        thaw.Sandbox(kernel=tmp_path / "kernel", memory="64M")


def verdict(box, pid):
    with box.attach(pid) as process:
        box.signal(pid, signal.SIGUSR1)
        return process.wait().stdout


@pytest.mark.parametrize("kind", ["neon", "widest"])
def test_vector_registers_survive_a_restore_a_fork_and_a_reset(box, kind):
    box.files.write("/vectors", (BUILD / "tests/aarch64/vectors").read_bytes(), mode=0o755)
    with box.start(["/vectors", kind], background=True) as process:
        expected = "sve" if kind == "widest" and HOST_HAS_SVE else "neon"
        assert process.read(WATCHDOG).data.decode() == f"holding {expected}\n"
        pid = process.pid
    box.snapshot(f"holding-{kind}")
    with thaw.Sandbox(f"holding-{kind}") as restored:
        assert verdict(restored, pid) == "intact\n"
    with box.fork()[0] as copy:
        assert verdict(copy, pid) == "intact\n"
    assert verdict(box, pid) == "intact\n"
    box.reset(f"holding-{kind}")
    assert verdict(box, pid) == "intact\n"


def test_the_disk_and_both_timers_work_after_a_reset(box):
    sh(box, "echo old >/note")
    box.snapshot("early")
    sh(box, "echo new >/note; sync")
    box.reset("early")
    assert sh(box, "echo 3 >/proc/sys/vm/drop_caches; cat /note") == "old\n"
    sh(box, "taskset -c 0 sleep 0.01 && taskset -c 1 sleep 0.01")


def test_a_vcpu_that_is_off_can_be_forked_and_psci_powers_off():
    with thaw.Sandbox(cpus=2, memory="128M", kernel_args="maxcpus=1") as box, box.fork()[0] as copy:
        assert sh(copy, "nproc") == "1\n"
        with copy.start("echo o >/proc/sysrq-trigger; sleep 600"):
            assert await_readable(copy, timeout=WATCHDOG)
        with pytest.raises(thaw.Error, match="powered off"):
            copy.check()
