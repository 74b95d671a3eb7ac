"""The command as a whole: what it starts, what it touches, and what it leaves."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from benchmarks.loopback import isolation
from ding_like.framework.snapshot import snapshot_files
from tests.distributed.lab import VARIABLES, listening_addresses
from tests.distributed.parts import DQN, LEDGER, assert_counted_once, assert_same_policy
from tests.entry.support import TINY, result_of, rows_of, snapshot_of, write_config
from tests.processes import python

COMMAND = [sys.executable, "-P", "-m", "ding_like"]
ENDLESS = ["max_env_step=1e7", "runtime.executor=eager", "policy.eval.evaluator.eval_freq=20"]


def start(*arguments, **variables):
    return subprocess.Popen(
        [*isolation(), *map(str, arguments)],
        env=os.environ | VARIABLES | variables,
        start_new_session=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def complete(*arguments):
    output = (process := start(*arguments)).communicate()[0]
    assert process.returncode == 0, output
    return output


def family_once(process, condition):
    """Wait until the run has got somewhere, and return its processes."""
    deadline = time.monotonic() + 400
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        if time.monotonic() > deadline:
            process.kill()
            pytest.fail(process.communicate()[0])
        time.sleep(0.1)
    return psutil.Process(process.pid).children(recursive=True)


def assert_gone(family, seconds):
    def is_alive(member):
        with suppress(psutil.NoSuchProcess):
            return member.is_running() and member.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + seconds
    while any(map(is_alive, family)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert [member.cmdline() for member in family if is_alive(member)] == []


@pytest.mark.slow
def test_a_local_run_stays_on_loopback_and_ctrl_c_saves_and_leaves_nothing(tmp_path):
    (home := tmp_path / "home").mkdir()
    Path("mine.py").write_text("import os\n\ndef home(ctx):\n    ctx.info_for_logging['home'] = os.environ['HOME']\n")
    config = write_config(DQN, middleware=[{"use": "mine:home", "after": "collector"}])
    settings = ["runtime.collectors=1", "runtime.learners=2", "env.n_evaluator_episode=0"]
    process = start(*COMMAND, "train", config, *ENDLESS, *settings, HOME=str(home))
    family = family_once(process, Path("run/metrics.jsonl").exists)
    addresses = list(listening_addresses(family))
    os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
    output = process.communicate()[0]

    assert process.returncode == 130 and "Continue with: ding-like resume run" in output, output
    assert_gone(family, seconds=2)
    assert len(addresses) >= 5 and all(address.is_loopback for address in addresses)
    assert list(home.iterdir()) == [] and rows_of("run", "info")[0]["home"] == str(home)
    assert result_of("run")["stop_reason"] == "interrupted"
    assert snapshot_of("run")["context"]["ctx.env_step"] == result_of("run")["env_step"] > 0


@pytest.mark.slow
def test_a_killed_driver_leaves_no_process_and_its_run_resumes_exactly():
    config = write_config(DQN, middleware=[LEDGER])
    process = start(*COMMAND, "train", config, *ENDLESS, "runtime.snapshot_seconds=0.5")
    family = family_once(process, lambda: any(int(path.stem) > 2 for path in snapshot_files(Path("run"))))
    actors = [member for member in family if "ray::Node" in " ".join(member.cmdline())]
    process.kill()
    assert len(actors) == 4
    assert_gone(actors, seconds=30)
    assert_gone(family, seconds=150)  # Two of Ray's helpers try for a minute to report the death.
    process.communicate()

    budget = f"max_env_step={snapshot_of('run')['context']['ctx.env_step'] + 800}"
    complete(*COMMAND, "resume", "run", budget)
    complete(*COMMAND, "train", config, *ENDLESS[1:], budget, "exp_name=calm")
    assert_same_policy("calm", "run")
    assert rows_of("run") == rows_of("calm")
    assert_counted_once("run")


@pytest.mark.slow
def test_a_second_node_gets_the_users_code():
    Path("assets").mkdir()
    Path("assets/bonus.txt").write_text("3")
    Path("secret.txt").write_text("not code")
    Path("mine.py").write_text(
        "from pathlib import Path\n\ndef report(ctx):\n"
        "    bonus, files = Path('assets/bonus.txt').read_text(), sorted(path.name for path in Path().glob('*.*'))\n"
        "    ctx.info_for_logging.update(bonus=int(bonus), code=__file__, files=' '.join(files))\n"
    )
    config = write_config(DQN, middleware=[{"use": "mine:report", "after": "collector"}, LEDGER])
    cluster = [sys.executable, "-m", "tests.distributed.cluster"]
    complete(*cluster, *COMMAND, "train", config, "runtime.address=ADDRESS", "runtime.ship=assets/*.txt")
    assert_counted_once("run")
    for row in rows_of("run", "info"):
        assert row["bonus"] == 3 and row["files"] == "mine.py tiny.json"
        assert not Path(row["code"]).is_relative_to(Path.cwd())
    assert len(rows_of("run", "info")) == 20


def test_a_run_in_one_process_never_imports_ray():
    code = "import sys, ding_like.agents.rainbow; from ding_like.entry.cli import main\n"
    code += f"main(['train', {write_config(TINY)!r}], standalone_mode=False); assert 'ray' not in sys.modules"
    python("-c", code)
    assert result_of("run")["env_step"] == 64
