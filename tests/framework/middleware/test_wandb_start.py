"""When wandb is started, and what it may send. `wandb.init` is replaced, so nothing goes online."""

import os
from pathlib import Path

import psutil
import pytest

from ding_like.utils.wandb_log import WandbLog


@pytest.fixture
def wandb(monkeypatch, tmp_path):
    module = pytest.importorskip("wandb")
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setattr(module, "init", lambda **options: "run")
    module.teardown()
    yield module
    module.teardown()


def test_without_a_key_it_starts_only_offline(wandb, caplog):
    assert WandbLog({}).run is None and caplog.text.count("there is no API key") == 1
    for options in (
        {"mode": "offline"},
        {"settings": {"mode": "offline"}},
        {"settings": wandb.Settings(mode="offline")},
    ):
        assert WandbLog(options).run == "run"


@pytest.mark.slow
def test_a_key_from_wandb_login_is_found(wandb):
    Path("NETRC").write_text(f"machine 127.0.0.1:9 login user password {'0' * 40}\n")
    assert WandbLog({}).run == "run"


def test_the_command_wandb_offline_is_obeyed_and_errors_are_not_reported(wandb, monkeypatch):
    Path("wandb").mkdir()
    Path("wandb/settings").write_text("[default]\nmode = offline\n")
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    setup = wandb.setup

    def guarded_setup():
        assert os.environ["WANDB_ERROR_REPORTING"] == "false"
        return setup()

    monkeypatch.setattr(wandb, "setup", guarded_setup)
    assert WandbLog({}).run == "run"
    (service,) = (child for child in psutil.Process().children() if "wandb-core" in child.name())
    assert "--no-observability" in service.cmdline()
