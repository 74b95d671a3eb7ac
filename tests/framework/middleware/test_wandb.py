"""`wandb_logger`, in wandb's offline mode."""

import json
import os
import shutil
import struct
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from ding_like.config import load_config
from ding_like.framework import OfflineRLContext, ding_init, task
from ding_like.framework import middleware as stock
from ding_like.framework.middleware import wandb_rows
from tests.entry.support import TINY, invoke, refused, result_of, rows_of, succeed, write_config
from tests.paths import FIXTURES

ENTRY = {"use": "ding_like.framework.middleware:wandb_logger", "args": {"project": "trial"}}


@pytest.fixture(scope="module", autouse=True)
def wandb(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wandb")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
            patch.setenv(name, str(folder / name))
        for name in ("WANDB_API_KEY", "WANDB_DIR", "WANDB_RUN_ID", "WANDB_RUN_GROUP", "WANDB_IDENTITY_TOKEN_FILE"):
            patch.delenv(name, raising=False)
        module = pytest.importorskip("wandb")
        yield module
        module.teardown()


def records(kind, run="run"):
    """Read wandb's files, which are LevelDB logs: blocks of 32 KiB, holding pieces with a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    found = []
    for file in sorted(Path(run).glob("wandb/offline-run-*/*.wandb"), key=lambda path: path.stat().st_mtime_ns):
        data, place, whole = file.read_bytes(), 7, b""
        while place + 7 <= len(data):
            _, size, piece = struct.unpack_from("<IHB", data, place)
            whole, place = whole + data[place + 7 : place + 7 + size], place + 7 + size
            place += left if (left := -place % 2**15) < 7 else 0
            if piece in (1, 4):
                found.append(Record.FromString(whole))
                whole = b""
    return [getattr(record, kind) for record in found if record.HasField(kind)]


def values_of(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


def history():
    """Return what was sent as pairs of a step and a row, in the form of `rows_of`."""
    sent = []
    for record in records("history"):
        values = {key: value for key, value in values_of(record.item).items() if key[0] != "_" and key != "time"}
        (kind,) = {key.partition("/")[0] for key in values if "/" in key}
        sent.append((record.step.num, {"kind": kind} | {key.removeprefix(f"{kind}/"): values[key] for key in values}))
    return sent


def test_a_stored_record_names_the_run_and_the_rows_that_it_has():
    shutil.copytree(FIXTURES / "run_v2_ppo", "run")
    shutil.copy(FIXTURES / "wandb_v1.json", "run/wandb.json")  # It says that three rows were sent.
    succeed("resume", "run", "max_env_step=64", f"middleware={json.dumps([ENTRY])}")
    assert [run.run_id for run in records("run")] == ["d27e83093808"]
    assert history() == list(enumerate(rows_of("run")))[3:] != []


def test_a_resumed_run_sends_every_row_once_to_the_same_run():
    succeed("train", write_config(middleware=[ENTRY]))
    succeed("resume", "run", "max_env_step=128")
    assert history() == list(enumerate(rows_of("run")))
    assert {row["kind"] for _, row in history()} == {"episode", "train", "eval"}
    runs = records("run")
    assert len(runs) == 2 and len({run.run_id for run in runs}) == 1
    assert (runs[0].project, runs[0].display_name) == ("trial", "run")
    config = values_of(runs[1].config.update)
    assert (config["max_env_step"], config["policy"]["type"], config["middleware"]) == (128, "dqn", [])
    assert {(metric.glob_name, metric.step_metric) for metric in records("metric")} >= {("*", "env_step")}
    assert [record.exit_code for record in records("exit")] == [0, 0]


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such a name.")
@pytest.mark.slow
def test_measures_schedules_and_faults_are_sent():
    env = {"env_id": "tests.envs.flaky_envs:Flaky", "kwargs": {"chance": 0.1}, "manager": {"max_faults": 99}}
    env |= {"info_keys": {"cost": "sum", "unseen": "max"}, "schedule": {"bonus": {"stages": [[0, 1], [16, 2]]}}}
    succeed("train", write_config(env=env, middleware=[ENTRY], max_env_step=32))
    sent = [row for _, row in history()]
    assert {row["cost"] for row in sent if row["kind"] == "episode"} == {5}
    assert {row["cost_mean"] for row in sent if row["kind"] == "eval"} == {5}
    assert [row["schedule/bonus"] for row in sent if row["kind"] == "info"] == [1, 2]
    assert [row for row in sent if row["kind"] == "fault"] == rows_of("run", "fault") != []


def test_a_run_folders_name_need_not_be_utf8(monkeypatch):
    name = os.fsdecode(b"caf\xe9")
    monkeypatch.setattr(sys, "argv", ["ding-like", f"exp_name={name}"])
    succeed("train", write_config(middleware=[ENTRY]), f"exp_name={name}")
    Path(name).rename("run")
    assert history() == list(enumerate(rows_of("run"))) != []


def crash(ctx):
    if ctx.env_step == 64 and Path("armed").exists():
        raise KeyError("crash")


def test_rows_that_a_crash_makes_the_run_repeat_are_not_sent_again(monkeypatch):
    monkeypatch.setattr(wandb_rows, "_SECONDS_BETWEEN_SENDS", 0)
    Path("armed").touch()
    with pytest.raises(KeyError):
        invoke("train", write_config(middleware=[ENTRY, {"use": f"{__name__}:crash"}], max_env_step=96))
    early = len(history())
    Path("armed").unlink()
    succeed("resume", "run")  # From the snapshot before the first step.
    assert 0 < early < len(history()) and history() == list(enumerate(rows_of("run")))
    assert [record.exit_code for record in records("exit")] == [1, 0]


def test_it_may_join_at_a_resume_and_leaves_training_as_it_was():
    succeed("train", write_config(), "exp_name=plain", "max_env_step=128")
    succeed("train", write_config())
    succeed("resume", "run", "max_env_step=128", f"middleware={json.dumps([ENTRY | {'args': {'skip': ['eval']}}])}")
    assert history() == [(line, row) for line, row in enumerate(rows_of("run")) if row["kind"] != "eval"]
    assert rows_of("run", "episode") == rows_of("plain", "episode") and "inexact_resume" not in result_of("run")


def script(*middleware, steps=3, overrides=()):
    def learn(ctx):
        ctx.train_iter += 1
        ctx.train_output = {"loss": 1 / ctx.train_iter}

    ding_init(load_config(TINY, overrides))
    with task.start(ctx=OfflineRLContext()):
        for each in (learn, *(make() for make in middleware)):
            task.use(each)
        task.run(steps)
    return task.ctx


def test_a_script_gets_the_address_and_an_offline_runs_clock_is_its_updates():
    ctx = script(stock.wandb_logger, lambda: stock.offline_logger(1))
    assert list(Path(urlsplit(ctx.wandb_url).path).glob("*.wandb")) == list(Path.cwd().glob("run/wandb/off*/*.wandb"))
    assert history() == [(n - 1, {"kind": "train", "train_iter": n, "loss": 1 / n}) for n in (1, 2, 3)]
    assert ("*", "train_iter") in {(metric.glob_name, metric.step_metric) for metric in records("metric")}


def test_without_a_logger_it_says_what_is_missing(caplog):
    script(stock.wandb_logger)
    assert "Add online_logger or offline_logger" in caplog.text


class Server:
    """Stands in for an online run, of which the server has only the first two rows."""

    offline = disabled = False
    url, dir, step = "the address", "files", 2

    def __init__(self, fails_at=None):
        self.steps, self.fails_at = [], fails_at

    def log(self, values, step, commit):
        if step == self.fails_at:
            raise BrokenPipeError("gone")
        self.steps.append(step)

    def define_metric(self, *_, **__):
        pass

    finish = define_metric


@pytest.mark.parametrize(("fails_at", "steps"), [(None, [2, 3, 4]), (3, [2])])
def test_online_it_goes_on_from_what_the_server_has_and_outlives_its_service(
    fails_at, steps, wandb, monkeypatch, caplog
):
    servers, asked = [Server(), server := Server(fails_at)], []
    monkeypatch.setattr(wandb, "init", lambda **options: asked.append(options) or servers.pop(0))
    parts = stock.wandb_logger, lambda: stock.offline_logger(1)
    script(*parts)
    ctx = script(*parts, steps=5, overrides=["runtime.resume=true"])
    assert server.steps == steps and (ctx.wandb_url, ctx.train_iter) == ("the address", 5)
    assert [(options["id"], options["resume"]) for options in asked] == [(asked[0]["id"], r) for r in (None, "allow")]
    assert caplog.text.count("its service stopped") == (fails_at is not None)


def test_offline_rows_count_as_sent_only_once_wandb_has_closed_its_file(wandb, monkeypatch):
    servers = [Server(fails_at=2), server := Server()]
    monkeypatch.setattr(wandb, "init", lambda **options: servers.pop(0))
    monkeypatch.setattr(Server, "offline", True)
    parts = stock.wandb_logger, lambda: stock.offline_logger(1)
    script(*parts)
    script(*parts, steps=4, overrides=["runtime.resume=true"])
    assert server.steps == [0, 1, 2, 3] and json.loads(Path("run/wandb.json").read_text())["rows"] == 4


def test_seeds_are_grouped_and_never_share_an_id(wandb, monkeypatch):
    asked = []
    monkeypatch.setattr(wandb, "init", lambda **options: asked.append(options) or Server())
    monkeypatch.setenv("WANDB_RUN_ID", "mine")
    Path("ppo").mkdir()
    Path("ppo/seeds.json").touch()
    for seed in (0, 1):
        script(stock.wandb_logger, overrides=[f"exp_name=ppo/seed{seed}"])
    found = [(options["group"], options["name"], options["id"]) for options in asked]
    assert found == [("ppo", "ppo/seed0", "mine-seed0"), ("ppo", "ppo/seed1", "mine-seed1")]


def test_bad_input_names_its_cure(monkeypatch):
    for args, reason in (({"projct": "a"}, "Did you mean 'project'?"), ({"resume": "must"}, "Leave out 'resume'")):
        assert reason in refused("train", write_config(middleware=[ENTRY | {"args": args}]))
    succeed("train", write_config())
    Path("run/wandb.json").write_text("{")
    assert "Delete it" in refused("resume", "run", "max_env_step=128", f"middleware={json.dumps([ENTRY])}")
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert "ding_like[wandb]" in refused("train", write_config(middleware=[ENTRY], exp_name="other"))
