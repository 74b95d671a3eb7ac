"""Curricula in whole runs: by `env.schedule`, and by a middleware that is offered the envs."""

import json
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import ding_like
from ding_like.config import load_config
from ding_like.config.schema.env_schedule import EnvSchedule
from ding_like.distributed.roles import assign_roles, refuse_steering_from
from ding_like.envs import BatchedEnv, BatchedEnvManager, create_env_manager
from ding_like.executor.allowance import Allowance
from ding_like.framework import Middleware, OnlineRLContext, Role, Task, ding_init, task
from ding_like.framework import middleware as mw
from ding_like.policy import PPOPolicy
from ding_like.recipes import train
from ding_like.recipes.base import Recipe, UserParts
from ding_like.recipes.runs import config_to_resume
from ding_like.recipes.trained.saved_env import stored_section
from ding_like.recipes.training import open_run
from ding_like.utils.errors import CheckpointError, ConfigError, PipelineError

HERE = __name__


class Kite(gymnasium.Env):
    """An episode has 11 steps, so collections of 8 end inside one. Each step pays the wind."""

    observation_space, action_space = spaces.Box(-1e3, 1e3, (2,)), spaces.Discrete(2)

    def __init__(self, wind=0.0):
        self.wind, self.size, self.sky, self.x, self.time = wind, 1, "clear", 0.0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = self.np_random.random(), 0
        return np.float32([self.x, self.wind]), {}

    def step(self, action):
        self.x += (self.wind * (2 * action - 1) + len(self.sky)) / len(range(self.size))
        self.time += 1
        return np.float32([self.x, self.wind]), float(self.wind), False, self.time == 11, {}

    def set_sky(self, sky):
        self.sky = sky


class Kites(BatchedEnv):
    observation_space, action_space = spaces.Box(-1e3, 1e3, (1,)), spaces.Discrete(2)
    backend, reset_noise_size, max_episode_steps = "torch", 1, 11

    def __init__(self, as_tensor=False):
        self.wind = torch.tensor(0.0) if as_tensor else 0.0

    def initial_state(self, noise):
        return noise

    def observe(self, state):
        return state

    def transition(self, state, action, noise):
        return state + self.wind * action[:, None], state[:, 0] * 0 + self.wind, action > 5


class Harder(Middleware):
    state = ("level",)

    def __init__(self, envs):
        self.envs, self.level = envs, 0

    def __call__(self, ctx):
        if ctx.env_step % 32 == 16:
            self.level += 1
            self.envs.set_attr("wind", float(self.level), indices=self.level % 2)


def calm_evaluation(ctx, eval_envs):
    eval_envs.set_attr("wind", -2.0)


def record_rewards(ctx):
    ctx.info_for_logging["rewards"] = str(sorted(set(ctx.trajectories["reward"].tolist())))


def config(folder, middleware=(), max_env_step=96, runtime=(), **env):
    return load_config(
        {
            "exp_name": str(folder),
            "max_env_step": max_env_step,
            "runtime": {"executor": "eager", "progress": False, **dict(runtime)},
            "env": {"env_id": f"{HERE}:Kite", "collector_env_num": 2, "n_evaluator_episode": 1, **env},
            "policy": {
                "type": "ppo",
                "model": {"encoder_hidden_size_list": [4]},
                "collect": {"n_sample": 16},
                "learn": {"batch_size": 16, "epoch_per_collect": 1},
            },
            "middleware": [{**each, "use": f"{HERE}:{each['use']}"} for each in middleware],
        }
    )


def rows(folder, kind):
    found = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [{key: value for key, value in row.items() if key != "time"} for row in found if row["kind"] == kind]


RECORDER = {"use": "record_rewards", "after": "collector"}
FALLING = {"wind": {"start": 2, "end": -2, "decay": 64}}
SCHEDULE = FALLING | {
    "size": {"start": 1, "end": 3, "whole": True, "decay": 80},
    "set_sky": {"stages": {16: "grey", 64: "stormy"}},
}


def test_the_values_of_a_schedule():
    def values(*steps, **keys):
        return [EnvSchedule(**keys).at(step, 100) for step in steps]

    assert values(0, 25, 100, 500, start=1, end=-3) == [1.0, 0.0, -3.0, -3.0]
    assert values(0, 24, 25, 75, start=3, end=5, whole=True) == [3, 3, 4, 5]
    assert values(100, start=1, end=0, type="exp") == [pytest.approx(np.exp(-1))]
    assert values(50, start=0, end=2, type="cosine", decay=150) == [pytest.approx(0.5)]
    assert values(0, 9, 10, stages=[[0, "a"], [10, [1, 2]]]) == ["a", "a", [1, 2]]
    # A long curve moves in a thousand steps, and still ends on time.
    assert values(99, 100, 100_050, start=0, end=100_050, decay=100_050) == [0.0, pytest.approx(100), 100_050.0]


def test_overrides_reach_a_name_with_dots_and_take_an_entry_out():
    schedule = FALLING | {"tail.length": {"start": 1.0, "end": 2.0}}
    source = {"policy": {"type": "ppo"}, "env": {"env_id": f"{HERE}:Kite", "schedule": schedule}}
    cfg = load_config(source, ["env.schedule.tail.length.end=4.0", "env.schedule.wind=null"])
    assert {name: (each.start, each.end) for name, each in cfg.env.schedule.items()} == {"tail.length": (1.0, 4.0)}


def test_a_schedule_steers_training_alone_and_is_logged(tmp_path):
    train(config(tmp_path, [RECORDER], schedule=SCHEDULE, kwargs={"wind": 9.0}, evaluator_kwargs={"wind": 5.0}))
    logged = rows(tmp_path, "info")
    winds = [2.0, 1.0, 0.0, -1.0, -2.0, -2.0]
    assert [row["rewards"] for row in logged] == [str([wind]) for wind in winds]
    assert [row.get("schedule/wind") for row in logged] == [*winds[:5], None]
    assert [row["schedule/size"] for row in logged[:5]] == [1, 1, 2, 2, 3]
    assert [row.get("schedule/set_sky") for row in logged[:5]] == [None, "grey", "grey", "grey", "stormy"]
    assert {row["episode_return_mean"] for row in rows(tmp_path, "eval")} == {55.0}

    def score(*overrides):
        return Recipe.score(tmp_path, 1, 0, overrides).figures["return_mean"]

    assert (score(), score("env.kwargs.wind=1.0"), score("env.evaluator_kwargs.wind=2.0")) == (55.0, 11.0, 22.0)


def test_a_checkpoint_alone_imports_nothing_through_the_evaluators_kwargs():
    section = {"type": "cartpole", "evaluator_kwargs": {"env_wrapper": [{"type": f"{HERE}:Kite"}]}}
    checkpoint = SimpleNamespace(config={}, content={"env": section}, env_record={})
    with pytest.raises(CheckpointError, match="needs code that a checkpoint may not run"):
        stored_section(checkpoint, {})


@pytest.mark.parametrize(
    "settings",
    [
        {"schedule": SCHEDULE},
        pytest.param({"middleware": [{"use": "Harder"}]}, marks=pytest.mark.slow),
        pytest.param({"schedule": SCHEDULE, "manager": {"type": "subprocess"}}, marks=pytest.mark.slow),
    ],
)
def test_a_curriculum_resumes_exactly(tmp_path, settings, caplog):
    whole = train(config(tmp_path / "whole", **settings))
    train(config(tmp_path / "parts", max_env_step=32, **settings))
    for budget in (64, 96):
        resumed = train(config_to_resume(tmp_path / "parts", [f"max_env_step={budget}"]))
    assert "exact" not in caplog.text
    assert all(map(torch.equal, whole.model.parameters(), resumed.model.parameters()))
    for kind in ("episode", "info"):
        assert rows(tmp_path / "whole", kind) == rows(tmp_path / "parts", kind)
    assert len({row["episode_return"] for row in rows(tmp_path / "whole", "episode")}) > 2


@pytest.mark.slow
@pytest.mark.parametrize("as_tensor", [False, True])
def test_a_compiled_rollout_follows_the_schedule(tmp_path, as_tensor, monkeypatch):
    traces, pay = [], Allowance.pay
    monkeypatch.setattr(Allowance, "pay", lambda self: (traces.append(id(self)), pay(self)))
    env = {"env_id": f"{HERE}:Kites", "kwargs": {"as_tensor": as_tensor}, "n_evaluator_episode": 0}
    schedule = {"wind": {"start": 2.0, "end": 0.0, "decay": 32}}
    train(config(tmp_path, [RECORDER], 48, {"executor": "compiled"}, schedule=schedule, **env))
    assert [row["rewards"] for row in rows(tmp_path, "info")] == ["[2.0]", "[1.0]", "[0.0]"]
    assert max(map(traces.count, traces)) == (1 if as_tensor else 3)


@pytest.mark.slow
def test_a_curriculum_may_be_added_on_a_resume(tmp_path, caplog):
    train(config(tmp_path, [RECORDER], 16))
    train(config_to_resume(tmp_path, ["max_env_step=32", "env.schedule.wind={start: 4.0, end: 0.0, decay: 32}"]))
    assert [row["rewards"] for row in rows(tmp_path, "info")] == ["[0.0]", "[2.0]"] and "exact" not in caplog.text


def test_an_agent_follows_a_schedule_and_a_callback_reaches_its_envs(tmp_path):
    def watch(ctx):
        seen.append((*ctx.run.training_envs.get_attr("wind"), *ctx.run.eval_envs.get_attr("wind", 0)))

    seen, settings = [], {"n_envs": 1, "n_steps": 16, "n_epochs": 1, "batch_size": 16, "eval_episodes": 1}
    settings |= {"env_schedule": FALLING, "eval_env_kwargs": {"wind": 5.0}, "executor": "eager", "progress": False}
    agent = ding_like.PPO(lambda wind=0.0: Kite(wind), exp_name=str(tmp_path), **settings)
    agent.learn(32, callback=watch).learn(16, callback=watch)
    assert seen == [(2.0, 5.0), (1.0, 5.0), (0.0, 5.0)]
    assert agent.evaluate(episodes=1).return_mean == 55.0
    assert agent.evaluate(episodes=1, env_kwargs={"wind": 1.0}).return_mean == 11.0


def test_a_middleware_is_offered_the_evaluators_envs(tmp_path):
    entries = [{"use": "calm_evaluation", "before": "evaluator"}]
    train(config(tmp_path / "a", entries, 16))
    assert {row["episode_return_mean"] for row in rows(tmp_path / "a", "eval")} == {-22.0}
    with pytest.raises(ConfigError, match="needs `eval_envs`, which a run that plays no evaluation"):
        train(config(tmp_path / "b", entries, n_evaluator_episode=0))


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ({"wnid": {"start": 0, "end": 1}}, r"env.schedule.wnid: .* Did you mean 'wind'"),
        ({"wind": {"start": 0}}, "needs `start` and `end`"),
        ({"wind": {"strat": 0, "end": 1}}, "env.schedule.wind.strat"),
        ({"wind": {"stages": [[5, 0], [5, 1]]}}, "do not rise"),
        ({"wind": {"stages": [[0, 1]], "end": 1}}, "Keep one kind"),
        ({"size": {"start": 1, "end": 3}}, "Set env.schedule.size.whole"),
        ({"sky": {"start": 1, "end": 3}}, "is no number"),
        ({"render": {"start": 1, "end": 3}}, "is a method"),
    ],
)
def test_a_schedule_that_cannot_work_is_refused_before_training(tmp_path, schedule, message):
    with pytest.raises(ConfigError, match=message):
        train(config(tmp_path, schedule=schedule))
    assert not (tmp_path / "metrics.jsonl").exists()


def test_a_batched_env_that_also_evaluates_cannot_be_steered(tmp_path):
    kites = Kites()
    source = SimpleNamespace(manager=lambda section, role: BatchedEnvManager(kites, 2))
    with pytest.raises(PipelineError, match="would also change the other manager's envs"):
        train(config(tmp_path, env_id=f"{HERE}:Kites", schedule=FALLING), UserParts(envs=source))


def test_an_offline_run_refuses_a_schedule():
    with pytest.raises(ConfigError, match="an offline run has none"):
        load_config({"policy": {"type": "bc"}, "env": {"env_id": "Pendulum-v1", "schedule": FALLING}})


def test_a_script_must_use_the_scheduler_if_its_config_has_a_schedule(tmp_path):
    def run(name, follows):
        cfg = config(tmp_path / name, schedule=FALLING, n_evaluator_episode=0)
        ding_init(cfg)
        with task.start(ctx=OnlineRLContext()):
            policy, envs = PPOPolicy(cfg.policy), create_env_manager(cfg.env, "collector")
            if follows:
                task.use(mw.env_scheduler(cfg, envs))
            task.use(mw.StepCollector(cfg, policy.collect_mode, envs))
            task.use(mw.gae_estimator(cfg, policy.collect_mode))
            task.use(mw.multistep_trainer(policy.learn_mode))
            task.use(lambda ctx: winds.extend(envs.get_attr("wind", 0)))
            task.run(max_step=2)

    winds = []
    run("follows", True)
    assert winds == [2.0, 1.0]
    with pytest.raises(ConfigError, match=r"env.schedule is set, but this script ignores it. Put env_scheduler"):
        run("ignores", False)


def test_on_ray_a_middleware_goes_to_the_envs_that_it_steers_and_a_copy_refuses(tmp_path):
    cfg = config(tmp_path, [{"use": "Harder"}, {"use": "calm_evaluation"}])
    with open_run(cfg, task=Task()) as pipeline:
        stages = pipeline.outer_stages()
        middleware = [stage.middleware for stage in stages]
        roles = dict(zip((stage.name for stage in stages), assign_roles(middleware), strict=True))
        assert (roles["Harder"], roles["calm_evaluation"], roles["saver"]) == ("collector", "evaluator", "learner")
        refuse_steering_from(Role.LEARNER, middleware)
        with pytest.raises(PipelineError, match=r"they run in each collector.*Role.COLLECTOR"):
            pipeline.parts["envs"].set_attr("wind", 1.0)
