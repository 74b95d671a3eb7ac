"""A forked process must be what a test would get from a new interpreter."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.processes import Forked, python

REPORT = """
import atexit, json, os, sys
atexit.register(print, "bye", file=sys.stderr)
loaded = [name for name in sys.modules if name.startswith("ding_like")]
facts = [sys.argv, sys.path, os.getcwd(), os.environ["WORD"], os.getsid(0) == os.getpid(), loaded]
print(json.dumps([*facts, __name__, globals().get("__file__"), vars(sys.modules["__main__"]) is globals()]))
sys.exit(3)
"""


@pytest.mark.parametrize(
    "start",
    [["tool.py"], ["-m", "tool"], ["-c", REPORT], ["-P", "tool.py"]],
    ids=["script", "module", "code", "safe_path"],
)
def test_a_fork_sees_what_a_new_interpreter_does(start):
    Path("tool.py").write_text(REPORT)
    forked, fresh = (python(*start, "a b", status=3, fresh=fresh, WORD="w") for fresh in (False, True))
    assert json.loads(forked.stdout) == json.loads(fresh.stdout) and forked.stderr == fresh.stderr == "bye\n"


def test_errors_and_signals_give_their_exit_status():
    assert python("-c", "1 / 0", status=1).stderr.endswith("ZeroDivisionError: division by zero\n")
    with Path("out").open("w") as out, Forked(["-c", "import signal; signal.pause()"], out, out) as process:
        assert process.wait(0.01) is None
        os.kill(process.pid, signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL


@pytest.mark.parametrize("draw", ["random.random()", "numpy.random.rand()", "torch.rand(()).item()"])
def test_unseeded_forks_draw_different_numbers(draw):
    first, second = (python("-c", f"import numpy, random, torch; print({draw})").stdout for _ in range(2))
    assert first != second
