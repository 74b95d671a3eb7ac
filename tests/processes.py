"""New Python processes that do not each spend two seconds on importing torch.

A server imports the dependencies once, and forks for each request. The child imports ding_like itself, has its own
session, folder, variables and streams, and exits as any interpreter does. Children of one server share a hash seed.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import types
from pathlib import Path

from tests.paths import ROOT

PRELOADED = ("torch", "gymnasium", "pydantic.main", "click", "rich.console", "ruamel.yaml")
ADDRESS = "TESTS_FORK_SERVER"
READ_AT_START = ("PYTHON", "OMP_", "MKL_", "OPENBLAS_", "ATEN_", "TORCH", "LC_", "LANG")


def python(*arguments, status=0, fresh=False, **variables):
    """Run `python *arguments` in a session of its own, and check its exit status, unless that is None.

    `fresh` starts a new interpreter, for a test of what gets imported. So do interpreter options other than -P, and
    variables that are read at the start.
    """
    arguments = [str(each) for each in arguments]
    first = arguments[arguments[0] == "-P"]
    fresh |= first.startswith("-") and first not in ("-m", "-c")
    fresh |= any(name.startswith(READ_AT_START) for name in variables)
    if fresh:
        environment = os.environ | {"PYTHONPATH": str(ROOT)} | variables
        done = subprocess.run(
            [sys.executable, *arguments], env=environment, capture_output=True, text=True, start_new_session=True
        )
    else:
        with tempfile.TemporaryFile("a+") as stdout, tempfile.TemporaryFile("a+") as stderr:
            with Forked(arguments, stdout, stderr, **variables) as process:
                process.wait()
            stdout.seek(0), stderr.seek(0)
            done = subprocess.CompletedProcess(arguments, process.returncode, stdout.read(), stderr.read())
    assert status in (None, done.returncode), f"Exit status {done.returncode}\n{done.stdout}{done.stderr}"
    return done


class Forked:
    """A running `python *arguments`, which writes to two open files. Leaving the `with` kills it, if it still runs."""

    def __init__(self, arguments, stdout, stderr, **variables):
        self._socket, self.returncode = socket.socket(socket.AF_UNIX), None
        self._socket.connect(os.environ[ADDRESS])
        request = [list(map(str, arguments)), str(Path.cwd()), os.environ | {"PYTHONPATH": str(ROOT)} | variables]
        socket.send_fds(self._socket, [b"f"], [stdout.fileno(), stderr.fileno()])
        self._socket.sendall(json.dumps(request).encode() + b"\n")
        self.pid = self._receive()

    def _receive(self):
        return int(self._socket.recv(12, socket.MSG_WAITALL))

    def wait(self, timeout=None):
        """Return the exit status as `subprocess` gives it, or None if the process outlasts `timeout` seconds."""
        if self.returncode is None and select.select([self._socket], [], [], timeout)[0]:
            self.returncode = self._receive()
        return self.returncode

    def __enter__(self):
        return self

    def __exit__(self, *error):
        with self._socket, contextlib.suppress(ProcessLookupError):
            if self.wait(0) is None:
                os.killpg(self.pid, signal.SIGKILL)


@contextlib.contextmanager
def fork_server():
    """Serve this process and its children. The server loads nothing before the first request."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        os.environ[ADDRESS] = str(Path(folder, "socket"))
        listener.bind(os.environ[ADDRESS])
        listener.listen()
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "tests.processes", str(listener.fileno())],
            env=os.environ | {"PYTHONPATH": str(ROOT)},
            stdin=subprocess.PIPE,  # Its end tells the server that this process is gone.
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        ) as server:
            listener.close()  # So that requests fail, and do not hang, if the server dies.
            try:
                yield
            finally:
                server.kill()


def _serve(listener):
    """Return only in a child, with the arguments that it is to run."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Which reaps the children.
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        gc.disable()
        for name in PRELOADED:
            importlib.import_module(name)
        gc.freeze()
        gc.enable()
        with listener.accept()[0] as client:
            if os.fork() == 0:
                listener.close()
                return _fork_and_report(client)
    sys.exit()


def _fork_and_report(client):
    """Fork again: the parent sends the child's id and then its exit status, and the child returns."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    streams = socket.recv_fds(client, 1, 2)[1]
    with client.makefile() as lines:
        arguments, folder, variables = json.loads(lines.readline())
    if pid := os.fork():
        try:
            for stream in streams:
                os.close(stream)
            client.sendall(b"%12d" % pid)
            client.sendall(b"%12d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        finally:
            os._exit(0)
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    for number, stream in enumerate([os.open(os.devnull, os.O_RDONLY), *streams]):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdout = sys.__stdout__ = open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = sys.__stderr__ = open(2, "w", 1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    sys.modules["numpy"].random.seed()  # Or two unseeded runs would agree.
    sys.modules["torch"].seed()
    return arguments


def _run(arguments):
    """Do what the interpreter does for `[-P] -m module`, `-c code` or `script`, and their arguments."""
    safe_path = arguments[0] == "-P"
    first, *rest = arguments[safe_path:]
    if not safe_path:
        sys.path.insert(0, {"-m": str(Path.cwd()), "-c": ""}.get(first, str(Path(first).resolve().parent)))
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    if first == "-m":
        sys.argv = rest
        runpy._run_module_as_main(rest[0])  # Unlike `run_module`, it leaves `__main__` in place for exit handlers.
    elif first == "-c":
        sys.argv = [first, *rest[1:]]
        exec(rest[0], vars(main))
    else:
        sys.argv, main.__file__ = [first, *rest], str(Path(first).absolute())
        exec(compile(Path(first).read_bytes(), main.__file__, "exec"), vars(main))


if __name__ == "__main__":
    _run(_serve(socket.socket(fileno=int(sys.argv[1]))))
