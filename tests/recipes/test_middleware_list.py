import sys
from pathlib import Path

import pytest

from ding_like.config import load_config
from ding_like.framework import OnlineRLContext
from ding_like.recipes.runs import require_unused
from tests.entry.support import (
    TINY,
    TINY_PPO,
    command,
    entries_named,
    invoke,
    refused,
    result_of,
    rows_of,
    snapshot_of,
    succeed,
    write_config,
)


def entry(name, /, **more):
    return {"use": f"my_middleware:{name}", **more}


def note(label, **place):
    return entry("note", name=label, args={"label": label}, **place)


def seen():
    return sys.modules["my_middleware"].seen


def stored_rewards():
    (rewards,) = entries_named("reward", snapshot_of("run")["state"]["data_pusher.buffer"])
    return set(rewards[:64].tolist())


@pytest.mark.parametrize("name", ["Bonus", "UndeclaredBonus", "bonus", "bonus_in_halves", "make_bonus"])
def test_classes_functions_generators_and_factories_get_their_args(name):
    succeed("train", write_config(middleware=[entry(name, after="collector", args={"amount": 0.5})]))
    assert stored_rewards() == {1.5}
    assert all(row["episode_return"] == row["episode_length"] for row in rows_of("run", "episode"))


def test_an_instance_is_used_as_it_is():
    succeed("train", write_config(middleware=[entry("ready_made", before="pusher")]))
    assert stored_rewards() == {3.5}


def test_a_generators_second_half_follows_the_learner():
    succeed("train", write_config(middleware=[entry("bonus_in_halves", after="collector")]))
    assert seen() == [1, 1, 1, 1]


def test_an_override_reaches_an_entrys_args_or_gives_the_whole_list():
    succeed("train", write_config(middleware=[entry("Bonus", after="collector")]), "middleware.0.args.amount=4")
    assert stored_rewards() == {5.0}
    succeed("train", "tiny.json", "exp_name=b", "middleware=[{use: 'my_middleware:note', args: {label: x}}]")
    assert len(seen()) == 4


def test_entries_stand_where_they_say_and_those_with_one_place_keep_their_order():
    entries = [
        note("default"),
        note("a", after="collector"),
        note("b", after="collector"),
        note("after_a", after="a"),
        note("before_a", before="a"),
        note("c", after="collector"),
        note("first", before="evaluator"),
        note("pushed", before="learner"),
    ]
    succeed("train", write_config(middleware=entries), "max_env_step=16")
    assert seen() == [
        ("first", 0, False, 0),
        *((label, 16, True, 0) for label in ("before_a", "a", "after_a", "b", "c")),
        ("pushed", 16, False, 0),
        ("default", 16, False, 1),
    ]


def test_the_config_the_policy_and_the_buffer_go_to_parameters_of_those_names():
    succeed("train", write_config(middleware=[entry("look_around")]), "seed=9", "max_env_step=32")
    assert seen() == [(9, "DQNPolicy", 16), (9, "DQNPolicy", 32)]


def test_stock_middleware_can_be_listed():
    saver = {"use": "ding_like.framework.middleware:CkptSaver", "args": {"save_dir": "more", "train_freq": 2}}
    succeed("train", write_config(middleware=[saver]))
    assert {path.name for path in Path("more/ckpt").glob("iter*")} == {"iteration_2.pth.tar", "iteration_4.pth.tar"}


def test_the_saved_config_does_not_show_what_a_middleware_did_to_its_args():
    succeed("train", write_config(middleware=[entry("make_consumer", args={"queue": [1, 2]})]))
    assert load_config("run/config.yaml").middleware[0].args.queue == [1, 2]


def test_declared_state_continues_after_a_resume():
    succeed("train", write_config(middleware=[entry("Bonus", after="collector")]))
    succeed("resume", "run", "max_env_step=96")
    assert [row["calls"] for row in rows_of("run", "info")] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(("config", "consumer"), [(TINY, "data_pusher"), (TINY_PPO, "gae_estimator")])
def test_the_advice_for_a_misplaced_entry_works_as_written(config, consumer):
    assert f"Put it before {consumer}" in refused("train", write_config(config, middleware=[entry("Bonus")]))
    succeed("train", "tiny.json", f"middleware.0.before={consumer}")


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ([entry("Bonus", before="collector")], ["Bonus reads 'trajectories'", "after StepCollector"]),
        ([entry("CountsUpdates"), entry("Bonus")], ["Bonus reads 'trajectories'", "before gae_estimator"]),
        ([entry("bonus")], ["bonus uses ctx.trajectories", "after: collector"]),
        ([entry("bonus", args={"amount": 2}, before="collector")], ["bonus uses ctx.trajectories"]),
        ([entry("UndeclaredBonus")], ["UndeclaredBonus uses ctx.trajectories", "after: collector"]),
        ([entry("Bonus", after="colector")], ["middleware[0]", "'colector'", "Did you mean 'collector'?"]),
        ([entry("Bonus", after="pusher")], ["'pusher'", "evaluator, collector, gae, learner"]),
        ([entry("Bonus", after="collector", before="gae")], ["both `after` and `before`"]),
        ([entry("Bonus", afer="collector")], ["afer", "after"]),
        ([note("x"), note("x"), note("y", after="x")], ["middleware[2]", "2 have that name", "`name`"]),
        ([entry("Chosy")], ["middleware[0].use", "Did you mean 'Choosy'?"]),
        ([{"use": "my_midleware:Bonus"}], ["'my_midleware'", "Did you mean 'my_middleware'?"]),
        ([{"use": "my_middleware.Bonus"}], ["module:name"]),
        ([entry("seen")], ["my_middleware:seen is a list"]),
        ([entry("Bonus", args={"amout": 1})], ["middleware[0].args.amout", "Did you mean 'amount'?"]),
        ([entry("Bonus", args={"amount": "much"})], ["middleware[0].args.amount should be a number"]),
        ([entry("make_bonus")], ["middleware[0].args.amount is missing"]),
        ([entry("note")], ["middleware[0].args.label is missing"]),
        ([entry("look_around")], ["needs `buffer`", "on-policy"]),
        ([entry("not_a_middleware")], ["gave a NoneType", "takes `ctx` first"]),
        ([entry("Choosy")], ["my_middleware:Choosy raised OSError: no such table"]),
    ],
)
def test_a_bad_entry_is_refused_and_the_corrected_command_may_use_the_folder(entries, words):
    message = refused("train", write_config(TINY_PPO, middleware=entries))
    assert all(word in message for word in words), message
    require_unused("run")


def test_a_refused_entry_leaves_no_env_open():
    refused("train", write_config(middleware=[entry("Choosy")]), "env.env_id=my_envs:Tracked")
    tracked = sys.modules["my_envs"].Tracked
    assert tracked.most_open > 0 and tracked.open_now == 0


def test_a_bug_in_the_first_iteration_keeps_its_traceback_and_frees_the_folder():
    with pytest.raises(KeyError, match="my own bug"):
        invoke("train", write_config(middleware=[entry("fail")]))
    succeed("train", write_config())


def test_a_later_bug_leaves_a_run_that_resumes():
    with pytest.raises(KeyError, match="my own bug"):
        invoke("train", write_config(middleware=[entry("fail", args={"at": 48})]))
    assert "already holds a run" in refused("train", write_config())
    succeed("resume", "run", "middleware=[]")
    assert result_of("run")["env_step"] == 64


@pytest.mark.parametrize(
    ("config", "name", "place", "advice"),
    [
        (TINY, "guarded_bonus", {"after": "learner"}, "`after: collector`"),
        (TINY, "GuardedNetwork", {"before": "collector"}, "`after: collector`"),
        (TINY, "guarded_bonus", {"after": "fetcher"}, "`after: collector`"),
        (TINY, "guarded_episodes", {"after": "collector"}, "policy.collect.n_episode"),
        (TINY, "Rescale", {"before": "learner"}, "`after: fetcher`"),
        (TINY_PPO, "Rescale", {"after": "collector"}, "`after: gae`"),
        (TINY, "late_bonus", {"after": "learner"}, "`after: collector`"),
        (TINY, "guarded_bonus", {"after": "collector"}, None),
        (TINY, "either_form", {"after": "collector"}, None),
        (TINY, "GuardedNetwork", {"after": "collector"}, None),
        (TINY, "Rescale", {"after": "fetcher"}, None),
        (TINY_PPO, "Rescale", {"before": "learner"}, None),
        (TINY, "batch_afterwards", {"before": "learner"}, None),
    ],
)
def test_an_entry_that_would_always_find_none_is_warned_of(config, name, place, advice, caplog):
    output = invoke("train", write_config(config, middleware=[entry(name, **place)])).output + caplog.text
    assert (f"{name} uses ctx." in output) == bool(advice) and caplog.text.count(" uses ctx.") <= 1
    assert (advice or "") in output and result_of("run")["env_step"] == 64


@pytest.mark.parametrize(
    ("config", "name", "advice"),
    [
        (TINY, "guarded_bonus", "collector"),
        (TINY, "bonus_through_a_helper", "collector"),
        (TINY, "Rescale", "fetcher"),
        (TINY_PPO, "Rescale", "gae"),
    ],
)
def test_an_entry_that_would_do_nothing_at_the_default_place_is_refused(config, name, advice):
    assert f"`after: {advice}`" in refused("train", write_config(config, middleware=[entry(name)]))
    succeed("train", write_config(config, middleware=[entry(name, after=advice)]))


def test_printing_or_copying_the_context_is_no_use_of_the_collection():
    succeed("train", write_config(middleware=[entry("whole_context")]), "max_env_step=16")
    assert seen() == [("OnlineRLContext", OnlineRLContext, OnlineRLContext)]


def test_an_entry_may_read_the_batch_at_the_default_place():
    succeed("train", write_config(middleware=[entry("batch_afterwards")]))
    assert {row["rows"] for row in rows_of("run", "info")} == {8}


def test_entries_after_the_fetcher_run_for_each_batch_and_resume():
    entries = [entry("Rescale", after="fetcher"), note("inner", after="Rescale"), note("outer", before="learner")]
    succeed("train", write_config(middleware=entries), "max_env_step=16", "policy.learn.update_per_collect=2")
    assert [(label, train_iter) for label, *_, train_iter in seen()] == [("outer", 0), ("inner", 0), ("inner", 1)]
    succeed("resume", "run", "max_env_step=32")
    assert [row["batches"] for row in rows_of("run", "info")] == [2, 4]
    assert rows_of("run", "train")[0]["total_loss"] > 100  # Rewards of 1 give about 0.5.


@pytest.mark.slow
def test_on_ray_an_entry_in_the_learner_is_checked_and_one_in_a_collector_runs():
    pytest.importorskip("ray")
    entries = [entry("guarded_bonus", after="collector"), entry("batch_afterwards")]
    on_ray = ("runtime.collectors=1", "env.n_evaluator_episode=0")
    command("train", write_config(middleware=entries), *on_ray)
    assert stored_rewards() == {2.0} and {row["rows"] for row in rows_of("run", "info")} == {8}
    done = command("train", write_config(middleware=[entry("Rescale")]), *on_ray, "exp_name=late", status=1)
    assert "Rescale changes ctx.train_data after the learner" in done.stderr
