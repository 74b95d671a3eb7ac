"""A process, cut off from the network, that keeps one private Ray and calls what the tests send it."""

import ipaddress
import os
import socket
import subprocess
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import cloudpickle

from benchmarks.loopback import isolation
from tests.paths import ROOT

VARIABLES = {"PYTHONPATH": str(ROOT)}


class Lab:
    def __init__(self):
        ours, theirs = socket.socketpair()
        command = [*isolation(), sys.executable, "-m", __name__, str(theirs.fileno())]
        self.process = subprocess.Popen(command, env=os.environ | VARIABLES, pass_fds=[theirs.fileno()])
        theirs.close()
        self.line = Connection(ours.detach())

    def call(self, function, *arguments):
        self.line.send_bytes(cloudpickle.dumps((Path.cwd(), function, arguments)))
        failure, result = cloudpickle.loads(self.line.recv_bytes())
        assert failure is None, failure
        return result

    def succeed(self, *arguments):
        status, output = self.call(command_line, *arguments)
        assert status == 0, output
        return output

    def fail(self, *arguments):
        """Return the output, with the traceback if one would show."""
        status, output = self.call(command_line, *arguments)
        assert status != 0, output
        return output

    def close(self):
        self.line.close()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()


def listening_addresses(family):
    """Read them from the processes' own network namespace."""
    sockets = set()
    for path in (path for member in family for path in Path(f"/proc/{member.pid}").glob("fd/*")):
        with suppress(OSError):  # It was closed meanwhile.
            sockets.add(path.readlink().name)
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError):
            for row in map(str.split, Path(f"/proc/{family[0].pid}/net/{table}").read_text().splitlines()[1:]):
                if row[3] == "0A" and f"socket:[{row[9]}]" in sockets:
                    raw = bytes.fromhex(row[1].partition(":")[0])
                    address = ipaddress.ip_address(b"".join(raw[i : i + 4][::-1] for i in range(0, len(raw), 4)))
                    yield getattr(address, "ipv4_mapped", None) or address


def command_line(*arguments):
    from click.testing import CliRunner

    from ding_like.entry.cli import main

    result = CliRunner().invoke(main, [str(each) for each in arguments])
    crashed = result.exception is not None and not isinstance(result.exception, SystemExit)
    return result.exit_code, result.output + ("".join(traceback.format_exception(result.exception)) if crashed else "")


def serve(line):
    from ding_like.distributed.session import session

    with session(cpus=5):
        while True:
            try:
                folder, function, arguments = cloudpickle.loads(line.recv_bytes())
            except EOFError:
                return
            os.chdir(folder)
            try:
                reply = None, function(*arguments)
            except Exception:
                reply = traceback.format_exc(), None
            line.send_bytes(cloudpickle.dumps(reply))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
