from pathlib import Path

import pytest

from ding_like.framework import Middleware, OnlineRLContext, ding_init, snapshot, task
from ding_like.framework import middleware as stock
from ding_like.utils import CheckpointError, PipelineError
from ding_like.utils.storage import save_file
from tests.framework.support import Watch, config, crash_at, policy_for, result, run, train

ALWAYS, RESUME = "runtime.snapshot_seconds=0", "runtime.resume=true"


def count_to(max_step, *overrides, also=()):
    """Return the iterations that ran."""
    ding_init(config(*overrides))
    watch = Watch(lambda ctx: ctx.total_step)
    run(watch, *also, max_step=max_step)
    return watch.seen


def files():
    return snapshot.snapshot_files(Path("run"))


def contents():
    return {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file() and path.name != ".lock"}


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-200])


def test_the_last_two_snapshots_are_kept():
    count_to(5, ALWAYS)
    # One before the first iteration and one after each of five, numbered from 0.
    assert sorted(path.name for path in Path("run/snapshot").iterdir()) == ["00000004.pt", "00000005.pt"]
    assert count_to(7, RESUME) == [5, 6]


def test_an_error_leaves_the_snapshot_from_before_it():
    with pytest.raises(ZeroDivisionError):
        count_to(9, also=[crash_at(3)])
    assert count_to(2, RESUME) == [0, 1]


def test_a_damaged_snapshot_falls_back_with_a_warning(caplog):
    count_to(5, ALWAYS)
    cut_short(files()[-1])
    assert count_to(6, RESUME) == [4, 5]
    assert "00000005.pt is damaged" in caplog.text
    assert "at iteration 4" in caplog.text
    assert [path.stem for path in files()] == ["00000004", "00000006"]  # The sound one stays, not the newer one.


def test_with_no_whole_snapshot_the_resume_is_refused_and_nothing_changes():
    count_to(5)
    for path in files():
        cut_short(path)
    before = contents()
    with pytest.raises(CheckpointError, match=r"Cannot resume.*damaged"):
        count_to(6, RESUME)
    assert contents() == before


def test_a_newer_format_is_refused_and_not_skipped():
    count_to(5)
    save_file(files()[-1], "snapshot", snapshot.FORMAT_VERSION + 1, {})
    before = contents()
    with pytest.raises(CheckpointError, match="Upgrade ding_like"):
        count_to(6, RESUME)
    assert contents() == before


def test_a_missing_or_empty_folder_is_never_a_fresh_start():
    with pytest.raises(CheckpointError, match="no such folder"):
        count_to(1, RESUME)
    Path("run").mkdir()
    with pytest.raises(CheckpointError, match="holds no snapshot"):
        count_to(1, RESUME)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed=1", "began with seed=0"),
        ("policy.model.encoder_hidden_size_list=[9]", "shape"),
        ("env.collector_env_num=2", "holds 1 envs"),
        ("policy.collect.n_episode=1", "another pipeline.*EpisodeCollector"),
    ],
)
def test_a_resume_that_does_not_fit_is_refused_and_nothing_changes(override, message):
    train(config(), max_step=2)
    before = contents()
    with pytest.raises(CheckpointError, match=message):
        train(config(RESUME, override), max_step=3)
    assert contents() == before


class Tally(Middleware):
    state = ("count",)

    def __init__(self, step):
        self.step, self.count = step, 0

    def __call__(self, ctx):
        self.count += self.step


class RenamedTally(Tally):
    state_key = "Tally"


def test_a_renamed_class_finds_its_state_under_its_state_key():
    count_to(3, also=[Tally(1), Tally(10)])
    tens, ones = RenamedTally(10), RenamedTally(1)
    count_to(4, RESUME, also=[tens, ones])
    assert (ones.count, tens.count) == (4, 40)


def test_a_state_key_is_not_inherited():
    class Child(RenamedTally):
        pass

    count_to(3, also=[Tally(1)])
    with pytest.raises(CheckpointError, match=r"only one of the two has Child\.count, Tally\.count"):
        count_to(4, RESUME, also=[Child(1)])


def test_a_script_that_runs_in_stages_resumes_within_the_right_one():
    def stages(*overrides, also=()):
        ding_init(config(ALWAYS, *overrides))
        watch = Watch(lambda ctx: ctx.total_step)
        with task.start():
            task.use(task.serial(*also, watch))
            for _ in range(3):
                task.run(max_step=3)
        return watch.seen

    with pytest.raises(ZeroDivisionError):
        stages(also=[crash_at(4)])
    assert stages(RESUME) == [4, 5, 6, 7, 8]


def test_a_used_name_gets_a_new_folder_even_where_the_script_spells_out_the_old_one(caplog):
    train(config(), max_step=2)
    before, cfg = contents(), config()
    saver = stock.CkptSaver(policy_for(cfg), cfg.exp_name)
    ding_init(cfg)
    run(saver, stock.final_ctx_saver("run"))
    assert cfg.exp_name.startswith("run_")
    assert f"goes to {cfg.exp_name}" in caplog.text
    assert contents() == before
    assert result(cfg.exp_name)["env_step"] == 0
    assert Path(cfg.exp_name, "ckpt/final.pth.tar").exists()


def test_a_task_that_was_never_stopped_does_not_lend_its_folder_to_the_next():
    ding_init(config())
    task.start(ctx=OnlineRLContext()).use(lambda ctx: None).run(3)
    before = contents()
    run(lambda ctx: None)
    assert contents() == before
    with pytest.raises(PipelineError, match=r"Call ding_init\(cfg\)"):
        stock.online_logger()
