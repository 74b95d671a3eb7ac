"""A run whose folder is moved or deleted, or whose working directory changes, while it trains."""

import contextlib
import os
import shutil
from pathlib import Path

import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from ding_like.config import compile_config, load_config
from ding_like.framework import ding_init, experiment, task
from ding_like.framework import middleware as stock
from ding_like.framework.folder_lock import FolderLock
from ding_like.paths import anchored, anchoring
from ding_like.utils import files
from tests.entry.support import TINY, files_of, refused, result_of, rows_of, succeed, write_config
from tests.framework import support

EVENTS = []
NEXT_RUN = ("config.yaml", "metrics.jsonl", "result.json", "ckpt/final.pth.tar", "snapshot/00000000.pt", ".lock")


@pytest.fixture(autouse=True)
def stopped_task():
    yield
    EVENTS.clear()
    task.stop()


def meddle(ctx):
    while ctx.total_step == 2 and EVENTS:
        EVENTS.pop(0)()


def train(*events, name="run"):
    EVENTS.extend(events)
    return succeed("train", write_config(exp_name=name, middleware=[{"use": f"{__name__}:meddle"}]))


def put_next_run():
    for name in NEXT_RUN:
        Path("run", name).parent.mkdir(parents=True, exist_ok=True)
        Path("run", name).write_text("theirs")


@pytest.fixture(scope="module")
def require_whole(tmp_path_factory):
    """Compares a run with one that nothing happened to, and resumes it."""
    with contextlib.chdir(tmp_path_factory.mktemp("unbroken")):
        train()
        unbroken = rows_of("run"), result_of("run")

    def require(folder):
        assert (rows_of(folder), result_of(folder)) == unbroken
        assert {path.name for path in Path(folder, "ckpt").iterdir()} == {"eval.pth.tar", "final.pth.tar"}
        assert "at 80 env steps" in succeed("resume", folder, "max_env_step=80")

    return require


def require_next_run_untouched():
    assert files_of("run") == {Path("run", name): b"theirs" for name in NEXT_RUN}


def test_a_run_follows_its_folder(require_whole):
    assert train(lambda: Path("run").rename("moved"), put_next_run).endswith("moved\n")
    require_next_run_untouched()
    require_whole("moved")


def test_a_folder_may_move_with_its_parent_and_in_the_middle_of_a_save(monkeypatch, require_whole):
    sync = files._sync

    def move_and_sync(path):
        if path.name == ".00000001.pt.partial" and Path("runs").exists():
            Path("runs").rename("old")
        sync(path)

    monkeypatch.setattr(files, "_sync", move_and_sync)
    train(name="runs/a")
    assert not Path("runs").exists() and not list(Path("old").rglob("*.partial"))
    require_whole("old/a")


def test_a_run_whose_folder_is_deleted_goes_on_in_a_new_one(require_whole):
    said = train(lambda: shutil.rmtree("run"), put_next_run)
    (folder,) = Path().glob("run_*")
    assert said.endswith(f"{folder}\n")
    require_next_run_untouched()
    require_whole(folder)


def test_a_deleted_run_is_saved_again_without_waiting_for_its_next_snapshot(monkeypatch):
    monkeypatch.setattr(experiment, "_SECONDS_BETWEEN_CHECKS", -1)
    seen = []

    def delete_then_look(ctx):
        seen.append(len(list(Path().glob("run_*/snapshot/*.pt"))))
        shutil.rmtree("run", ignore_errors=True)

    ding_init(load_config(TINY))
    support.run(delete_then_look, max_step=2)
    assert seen == [0, 1] and not Path("run").exists()


@pytest.mark.parametrize("names", [[".lock"], ["config.yaml", "metrics.jsonl"]])
def test_single_files_that_are_deleted_come_back(names, require_whole):
    train(*(Path("run", name).unlink for name in names))
    assert not list(Path().glob("run_*"))
    require_whole("run")


def test_a_moved_run_keeps_others_out():
    ding_init(cfg := load_config(TINY))
    Path("run").rename("moved")
    assert experiment.in_this_run("run/x") == Path("moved/x").absolute() == Path(cfg.exp_name, "x")
    with pytest.raises(files.CheckpointError, match="Another process"):
        FolderLock(Path("moved"), 0)


def leave():
    (simulator := Path(os.environ["SIMULATOR"])).mkdir(exist_ok=True)
    os.chdir(simulator)


class Wandering(CartPoleEnv):
    def __init__(self):
        super().__init__()
        leave()


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMULATOR", str(tmp_path / "simulator"))
    yield tmp_path
    assert not list((tmp_path / "simulator").iterdir())


def test_commands_keep_their_paths_when_the_env_changes_directory(home):
    config = write_config(env=TINY["env"] | {"env_id": f"{__name__}:Wandering"})
    for command in (
        ["train", config],
        ["resume", "run", "max_env_step=80"],
        ["train", config, "init_from=run", "exp_name=second"],
    ):
        os.chdir(home)
        succeed(*command)
    assert (result_of(home / "run")["env_step"], result_of(home / "second")["env_step"]) == (80, 64)
    os.chdir(home)
    assert "already holds a run" in refused("train", config)


class Tidy(Wandering):
    def close(self):
        shutil.rmtree(os.environ["SIMULATOR"], ignore_errors=True)


def test_an_env_may_delete_the_directory_that_it_changed_to(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMULATOR", str(tmp_path / "simulator"))
    succeed("train", write_config(env=TINY["env"] | {"env_id": f"{__name__}:Tidy"}))
    assert result_of(tmp_path / "run")["env_step"] == 64


def test_a_middleware_may_change_directory(home):
    assert train(leave).endswith(f"{home / 'run'}\n")
    assert (home / "run/ckpt/final.pth.tar").exists()


@pytest.mark.parametrize("when", ["in the config", "before ding_init", "after ding_init"])
def test_a_scripts_files_stay_where_it_began(home, when):
    cfg = compile_config(TINY, overrides=[f"env.env_id={__name__}:Wandering"] * (when == "in the config"))
    if when == "before ding_init":
        leave()
    ding_init(cfg)
    leave()
    support.run(stock.final_ctx_saver(cfg.exp_name))
    assert Path(cfg.exp_name) == home / "run" and (home / "run/result.json").exists()


def test_the_outermost_anchor_holds_until_its_block_ends(home):
    with anchoring():
        leave()
        with anchoring():
            assert anchored("a") == home / "a"
    assert anchored("a") == home / "simulator/a"
