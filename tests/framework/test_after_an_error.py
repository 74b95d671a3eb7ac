"""An error leaves the last good policy and a recent snapshot, and never weights that are not finite."""

import math
import signal
from pathlib import Path

import pytest
import torch
from torch import nn

from ding_like.framework import Middleware, ding_init, rescue, snapshot
from ding_like.framework import middleware as stock
from ding_like.utils import EnvError, TrainingError
from tests.envs.toy_envs import CounterEnv
from tests.framework.support import config, crash_at, events, policy_for, result, rows, run, train, weights

RESUME = "runtime.resume=true"


class Unreliable(CounterEnv):
    steps_left = math.inf

    def step(self, action):
        Unreliable.steps_left -= 1
        if Unreliable.steps_left < 0:
            raise RuntimeError("no licence")
        return super().step(action)


def unreliable(*overrides):
    return config("max_env_step=24", *overrides, env_id=f"{__name__}:Unreliable")


@pytest.fixture
def copies_always(monkeypatch):
    monkeypatch.setattr(rescue, "SECONDS_BETWEEN_COPIES", 0)
    monkeypatch.setattr(rescue.Throttle, "__exit__", lambda *_: None)


def checkpoint(name):
    return torch.load(f"run/ckpt/{name}.pth.tar", weights_only=True)


def iterations_saved():
    return snapshot.read_snapshot(Path("run"))[1]["total_step"]


def timeless(folder):
    return [row | {"time": 0} for row in rows(folder=folder)]


def test_an_env_that_fails_costs_only_the_iteration_under_way(monkeypatch, copies_always):
    unbroken, _ = train(unreliable("exp_name=unbroken"))
    monkeypatch.setattr(Unreliable, "steps_left", 3 + 3 * 4 + 2)  # An evaluation, three collections and a half.
    with pytest.raises(EnvError):
        train(unreliable())
    assert (checkpoint("final")["train_iter"], iterations_saved()) == (3, 3)
    assert not Path("run/result.json").exists()
    Unreliable.steps_left = math.inf
    resumed, _ = train(unreliable(RESUME))
    assert (weights(resumed), timeless("run")) == (weights(unbroken), timeless("unbroken"))


def test_a_state_too_large_to_copy_still_leaves_its_policy(monkeypatch, copies_always):
    monkeypatch.setattr(rescue, "_MOST_BYTES", 100)
    with pytest.raises(ZeroDivisionError):
        train(config(), crash_at(3))
    assert (checkpoint("final")["train_iter"], iterations_saved()) == (3, 0)
    with pytest.raises(ZeroDivisionError):
        train(config(RESUME), crash_at(1))
    assert checkpoint("final")["train_iter"] == 3  # Not the poorer one of the second attempt.


def test_an_env_that_fails_in_the_last_evaluation_costs_no_training(monkeypatch):
    monkeypatch.setattr(Unreliable, "steps_left", 3 + 24)
    with pytest.raises(EnvError):
        train(unreliable())
    assert (checkpoint("final")["env_step"], iterations_saved()) == (24, 6)


def test_the_copy_never_replaces_a_later_snapshot(copies_always):
    class Upload(Middleware):
        def __call__(self, ctx):
            pass

        def on_finish(self, ctx):
            raise OSError("offline")

    with pytest.raises(OSError, match="offline"):
        train(config("max_env_step=12"), Upload())
    assert iterations_saved() == 3


def test_a_second_interrupt_writes_only_the_copy(copies_always):
    def stop(ctx):
        for _ in range(2 * (ctx.total_step == 2)):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(config(), stop)
    assert (iterations_saved(), Path("run/ckpt/final.pth.tar").exists()) == (2, False)


def test_a_failure_to_save_does_not_hide_the_error(copies_always):
    def block(ctx):
        Path("run/ckpt/final.pth.tar/in_the_way").mkdir(parents=True, exist_ok=True)

    with pytest.raises(ZeroDivisionError) as raised:
        train(config(), block, crash_at(2))
    assert "Cannot write" in raised.value.__notes__[0]
    assert iterations_saved() == 2


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize(
    ("saver", "setting"), [({}, "seed=0"), ({"train_freq": 1}, "seed=0"), ({}, "runtime.snapshot_seconds=0")]
)
def test_weights_that_are_not_finite_are_an_error_and_reach_no_file(value, saver, setting):
    def update(ctx):
        ctx.train_iter += 1
        nn.init.constant_(next(policy.model.parameters()), 1.0 if ctx.train_iter == 1 else value)

    ding_init(cfg := config(setting))
    policy = policy_for(cfg)
    with pytest.raises(TrainingError, match=r"model\..*weight is not finite"):
        run(update, stock.CkptSaver(policy, "run", **saver), stock.final_ctx_saver("run"), max_step=3)
    assert {checkpoint(path.name.split(".")[0])["train_iter"] for path in Path("run/ckpt").iterdir()} == {1}
    assert next(iter(checkpoint("final")["model"].values())).unique().tolist() == [1]
    assert iterations_saved() <= 1
    assert not Path("run/result.json").exists()


def test_a_snapshot_refuses_any_diverged_network_but_not_an_infinite_mask():
    class Own(Middleware):
        state = ("net",)

        def __init__(self):
            self.net = nn.BatchNorm1d(2)
            self.net.register_buffer("mask", torch.tensor([0, -math.inf]))

        def __call__(self, ctx):
            self.net.running_mean.fill_(math.nan if ctx.total_step == 2 else 0)

    ding_init(config("runtime.snapshot_seconds=0"))
    with pytest.raises(TrainingError, match=r"Own\.net\.running_mean is not finite"):
        run(Own(), max_step=5)
    assert iterations_saved() == 2


def test_an_interrupt_and_a_resume_leave_the_plots_of_an_unbroken_run():
    def stop(ctx):
        if ctx.total_step == 2:
            signal.raise_signal(signal.SIGTERM)

    def points(folder):
        plots = events(folder)
        return {tag: [(each.step, each.value) for each in plots.Scalars(tag)] for tag in plots.Tags()["scalars"]}

    train(config("max_env_step=32", "exp_name=unbroken"))
    with pytest.raises(SystemExit):
        train(config("max_env_step=32"), stop)
    train(config("max_env_step=32", RESUME))
    assert points("run") == points("unbroken")
    assert result()["env_step"] == 32
