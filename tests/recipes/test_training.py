"""Training from Python with objects of the caller's own, on a task of its own."""

import dataclasses

import gymnasium
import pytest
import torch

from ding_like.config import load_config
from ding_like.envs import BaseEnvManagerV2
from ding_like.framework import Middleware, OnlineRLContext, Task, task
from ding_like.model import DQN
from ding_like.recipes import Entry, UserParts, open_run, train
from ding_like.utils.errors import CheckpointError, ConfigError, PipelineError
from tests.entry.support import TINY, refused
from tests.recipes.same_run import differences


def config(*overrides):
    return load_config(TINY, ["runtime.executor=eager", *overrides])


class CartPoles:
    def __init__(self):
        self.managers = []

    def single(self, section=None):
        return gymnasium.make("CartPole-v1")

    def manager(self, section, role):
        self.managers.append(BaseEnvManagerV2([self.single] * section[f"{role}_env_num"]))
        return self.managers[-1]


class Bonus(Middleware):
    reads, state = ("trajectories",), ("calls",)
    calls = 0

    def __call__(self, ctx):
        self.calls += 1
        ctx.trajectories.reward += self.calls


def parts():
    torch.manual_seed(0)
    return UserParts(DQN(4, 2, encoder_hidden_size_list=[4]), CartPoles(), [Entry(Bonus(), after="collector")])


def test_a_run_with_given_parts_continues_as_if_it_had_never_stopped():
    global_context, own = task.ctx, Task()
    whole = train(config("exp_name=whole"), given := parts(), own)
    assert whole.model is given.model and given.middleware[0].middleware.calls == 4 and own.ctx.env_step == 64
    assert len(given.envs.managers) == 2 and all(envs.closed for envs in given.envs.managers)

    given = parts()
    train(config("max_env_step=32"), given, own)
    assert differences(whole.model.state_dict(), given.model.state_dict())
    train(config("runtime.resume=true"), given, own)
    assert differences(whole.model.state_dict(), given.model.state_dict()) == []
    assert task.ctx is global_context
    assert "script again" in refused("resume", "run")


def test_a_resume_from_python_refuses_another_model():
    train(config("max_env_step=16"))
    with pytest.raises(CheckpointError, match=r"began with policy\.model\.activation unset"):
        train(config("runtime.resume=true", "policy.model.activation=tanh"))


def test_the_same_envs_given_as_objects_train_the_same_weights():
    named, given = train(config("exp_name=named")), train(config(), UserParts(envs=CartPoles()), Task())
    assert differences(named.model.state_dict(), given.model.state_dict()) == []


def test_an_open_run_prints_its_stages_and_runs_in_pieces():
    with open_run(config(), parts(), own := Task()) as pipeline:
        heads = [line for line in str(pipeline).splitlines() if line[:1].isalpha()]
        assert heads[2:5] == ["collector: StepCollector", "Bonus: Bonus", "pusher: data_pusher"]
        own.run(1)
        assert own.ctx.env_step == 16 and len(pipeline.parts["buffer"]) == 16
        own.run()
        assert own.ctx.env_step == 64 and pipeline.policy.update_count == 4


@pytest.mark.parametrize(
    ("entry", "error", "words"),
    [
        (Entry(Bonus(), after="colector"), ConfigError, "Did you mean 'collector'?"),
        (Entry(Bonus(), after="collector", before="pusher"), ConfigError, "both `after` and `before`"),
        (Entry(lambda ctx: ctx.trajectories and None, name="idle"), PipelineError, "idle uses ctx.trajectories"),
    ],
)
def test_a_given_middleware_is_checked_as_a_configs_is(entry, error, words):
    with pytest.raises(error, match=words):
        train(config(), UserParts(middleware=[entry]), Task())
    train(config("max_env_step=16"))  # The folder is still free.


def every_field(ctx):
    assert type(ctx) is OnlineRLContext and dataclasses.asdict(ctx)


def asks(ctx):
    assert ctx.has_attr("trajectories") and type(ctx.renew()) is OnlineRLContext


def gives_later(ctx):
    if ctx.total_step:
        ctx.episodes = []


@pytest.mark.parametrize("middleware", [[every_field, asks], [gives_later, lambda ctx: ctx.episodes]])
def test_what_needs_no_absent_data_runs_at_the_default_place(middleware):
    train(config("max_env_step=32"), UserParts(middleware=[*map(Entry, middleware)]), own := Task())
    assert own.ctx.env_step == 32


def test_a_well_placed_middleware_is_not_watched():
    entries = [Entry(lambda ctx: ctx.trajectories, after="collector"), Entry(lambda ctx: ctx.env_step)]
    with open_run(config(), UserParts(middleware=entries), own := Task()) as pipeline:
        assert own.chain.middleware == [stage.middleware for stage in pipeline.outer_stages()]
