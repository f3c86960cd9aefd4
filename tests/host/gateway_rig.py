"""Runs the real thaw-gateway with no VM: a namespace behind a TAP device plays the guest."""

import contextlib
import http.client
import json
import os
import socket
import ssl
import struct
import subprocess
import threading
import time

import pytest

from harness import SUPPORT, await_readable
from namespace import AS_USER
from world import NO_SUCH_NAME, RESOLVER, TYPE_A, wire_name

START, CONFIGURE, NAMES, DENIALS, FLUSH = range(1, 6)
OWN_ADDRESS = "198.18.0.1"
FRAME_MAX = 70000
WATCHDOG_SECONDS = 20


def can_make_guests():
    probe = subprocess.run(["unshare", "-rn", "true"], capture_output=True)
    return probe.returncode == 0 and os.access("/dev/net/tun", os.R_OK | os.W_OK)


MARKS = [pytest.mark.root] if AS_USER and not can_make_guests() else []


def set_up_guest(guest):
    """Does what guest-init does, and returns the TAP device."""
    tap = guest.tap("eth0")
    guest.ip(
        "link set eth0 address 02:74:68:61:77:01 mtu 65520 up",
        "address add 198.18.0.2/24 dev eth0",
        f"route add default via {OWN_ADDRESS}",
    )
    guest.shell("echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet")
    return tap


class RefusedError(Exception):
    pass


class Gateway:
    def __init__(self, world, guest, tap, names="", seed="5a" * 32, as_user=False, wrapper=()):
        self.world = world
        self.guest = guest
        self._control, control = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.frames, frames = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._log, log = socket.socketpair()
        self._logged = b""
        # By descriptor, since another user may have no way to the build.
        switch = "setpriv --reuid 1000 --regid 1000 --clear-groups" * (as_user and not AS_USER)
        script = f'exec {switch} /proc/self/fd/4 4<"$0" 3<&0 </dev/null'
        command = ["sh", "-c", script, SUPPORT / "thaw-gateway"]
        with control, frames, log:
            self.process = subprocess.Popen([*world.enter, *wrapper, *command], stdin=control)
            entries = ["version=1", f"seed={seed}", f"names={names}"]
            self.ask(START, entries, [frames.fileno(), log.fileno()])
        self._bridge = threading.Thread(target=self._carry_frames, args=[tap])
        self._bridge.start()

    def _carry_frames(self, tap):
        with contextlib.suppress(ConnectionError):
            while True:
                ready = await_readable(tap, self.frames)
                if tap in ready:
                    self.frames.send(os.read(tap, FRAME_MAX))
                if self.frames in ready:
                    if not (frame := self.frames.recv(FRAME_MAX)):
                        return
                    os.write(tap, frame)

    def ask(self, code, entries=(), fds=()):
        message = struct.pack("II", code, 0) + b"".join(e.encode() + b"\0" for e in entries)
        socket.send_fds(self._control, [message], fds)
        reply = self._control.recv(1 << 17)
        entries = reply[8:].decode().split("\0")[:-1]
        if struct.unpack_from("I", reply)[0] != 0:
            raise RefusedError(*entries)
        return entries

    def configure(self, *entries, trusting=True):
        with self.world.ca_file.open() as trusted:
            fds = [trusted.fileno()] if trusting else []
            reply = self.ask(CONFIGURE, [*entries, f"resolver={RESOLVER}"], fds)
        self.reply = dict(entry.split("=", 1) for entry in reply)
        return self

    def denials(self):
        return "\n".join(self.ask(DENIALS))

    def events(self, *types):
        if self.process.returncode is None:
            self.ask(FLUSH)
        with contextlib.suppress(BlockingIOError):
            while data := self._log.recv(1 << 20, socket.MSG_DONTWAIT):
                self._logged += data
        whole_lines = self._logged.decode("ascii").split("\n")[:-1]
        events = [json.loads("{" + line + "}") for line in whole_lines]
        return [event for event in events if event["type"] in types or not types]

    def await_events(self, kind, count=1):
        give_up = time.monotonic() + WATCHDOG_SECONDS
        while len(events := self.events(kind)) < count:
            assert time.monotonic() < give_up, f"only {len(events)} {kind} events came"
            time.sleep(0.02)
        return events

    def stop(self):
        self._control.close()
        assert self.process.wait() == 0
        self._bridge.join()
        self.frames.close()

    def query(self, name, kind=TYPE_A, server=OWN_ADDRESS):
        with self.guest.connect((server, 53), socket.SOCK_DGRAM) as connection:
            question = wire_name(name) + struct.pack("!HH", kind, 1)
            connection.send(struct.pack("!6H", 7, 0x0100, 1, 0, 0, 0) + question)
            return connection.recv(512)

    def resolve(self, name):
        """The address, or None if there is no such name."""
        reply = self.query(name)
        if reply[3] & 15 == NO_SUCH_NAME:
            return None
        assert (reply[3] & 15, reply[7]) == (0, 1)
        return socket.inet_ntoa(reply[-4:])

    def connect(self, host, port, kind=socket.SOCK_STREAM):
        address = host if host[-1].isdigit() else self.resolve(host)
        assert address, f"{host} did not resolve"
        return self.guest.connect((address, port), kind)

    def secure(self, host, port=443, name=None, **trust):
        """Trusts the gateway's CA alone if it has one, and otherwise the world's."""
        own = {"cadata": self.reply["ca"]} if "ca" in self.reply else {"cafile": self.world.ca_file}
        context = ssl.create_default_context(**(trust or own))
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.set_alpn_protocols(["h2", "http/1.1"])
        return context.wrap_socket(self.connect(host, port), server_hostname=name or host)

    def client(self, host, port=443, **trust):
        client = http.client.HTTPConnection(host, port)
        is_secure = port % 1000 == 443
        client.sock = self.secure(host, port, **trust) if is_secure else self.connect(host, port)
        client.auto_open = False
        return client

    def get(self, host, path="/", port=443, **headers):
        with contextlib.closing(self.client(host, port)) as client:
            return fetch(client, path, **headers)


def fetch(client, path="/", body=None, method=None, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    client.request(method or ("GET" if body is None else "POST"), path, body, headers)
    response = client.getresponse()
    response.body = response.read()
    return response


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))
