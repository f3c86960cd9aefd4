"""Runs a command in a lab that has no network card, beside the servers of tests/world.py.

usage: lab_world.py FOLDER COMMAND...
"""

import hashlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from namespace import Namespace
from world import Site, World


class TheLabItself(Namespace):
    def __init__(self):
        assert os.environ["THAW_IN_LAB"] == "1"
        assert not list(Path("/sys/class/net").glob("*/device"))

    def shell(self, command):
        subprocess.run(["sh", "-c", command], check=True)

    def new_socket(self, kind=socket.SOCK_STREAM, family=socket.AF_INET):
        return socket.socket(family, kind)


class LabWorld(World, TheLabItself):
    pass


def page_proof(site):
    """Shows which header came, in a form that the gateway does not mask."""
    site.reply(hashlib.sha256(site.credential.encode()).hexdigest().encode())


Site.page_proof = page_proof
world = LabWorld(Path(sys.argv[1]))
command = subprocess.Popen(sys.argv[2:])
signal.signal(signal.SIGTERM, lambda *_: command.terminate())
sys.exit(command.wait())
