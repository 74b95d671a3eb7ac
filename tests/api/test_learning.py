"""`learn`: it is the command line's run, and each call continues it."""

import copy
import os
import signal
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import ding_like
from ding_like.framework import Middleware
from ding_like.spaces.observations import ObservationError
from ding_like.utils.errors import CheckpointError, ConfigError, EnvError, PipelineError, TrainingError
from tests.api.support import QUIET, TINY_PPO, Heater, dqn, ppo, same_weights
from tests.entry.support import succeed


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("executor", ["eager", "compiled"])
def test_an_agent_has_the_weights_of_the_command_line_and_a_folder_for_its_commands(executor):
    agent = ppo("CartPole-v1", seed=3, gamma=0.9, executor=executor)
    agent.predict(np.zeros(4))  # Building the policy early changes nothing.
    agent.learn(48)
    settings = TINY_PPO | {"n_envs": 2, "eval_episodes": 2, "executor": executor, "seed": 3, "max_env_step": 48}
    keys = [f"{key}={value}".replace(" ", "") for key, value in settings.items()]
    succeed("train", "ppo", "env.env_id=CartPole-v1", "policy.discount_factor=0.9", "exp_name=cli", *keys)
    assert same_weights(agent, ding_like.load("cli"))
    assert (agent.env_step, agent.stop_reason, agent.folder.name) == (48, "max_env_step", "ppo_seed3")

    succeed("resume", "cli", "max_env_step=64")
    succeed("resume", str(agent.folder), "max_env_step=64")
    assert same_weights(ding_like.load(agent.folder), ding_like.load("cli"))


@pytest.mark.parametrize("make", [ppo, dqn, lambda: ppo(Heater())])
def test_learning_in_parts_equals_learning_at_once(make, caplog):
    whole, parts = make().learn(64), make().learn(32)
    policy = parts.policy
    parts.evaluate(episodes=1), parts.predict(policy.observations.space.sample(), deterministic=False)
    assert not same_weights(whole, parts)
    assert same_weights(whole, parts.learn(32)) and parts.policy is policy
    assert parts.history["episode"]["episode_return"].tolist() == whole.history["episode"]["episode_return"].tolist()
    assert whole.folder != parts.folder and caplog.text == ""


def test_two_agents_that_take_turns_learn_as_each_would_alone():
    first, second = ppo(), dqn()
    for _ in range(2):
        first.learn(16), second.learn(16)
    alone = [ppo(), dqn()]
    threads = [threading.Thread(target=agent.learn, args=(32,)) for agent in alone]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert same_weights(first, alone[0]) and same_weights(second, alone[1])


def test_learning_leaves_the_callers_random_numbers_and_directory_free(tmp_path):
    np.random.seed(5)
    expected = np.random.random()
    np.random.seed(5)
    agent = ppo().learn(16)
    assert np.random.random() == expected
    (tmp_path / "elsewhere").mkdir()
    os.chdir("elsewhere")
    assert agent.learn(16).env_step == 32 and not any(Path().iterdir())


def test_weights_that_are_changed_or_frozen_between_calls_stay_so():
    agent = ppo().learn(16)
    first, *_, last = agent.policy.model.parameters()
    first.requires_grad_(False).fill_(0.25)
    before = last.clone()
    agent.learn(16)
    assert (first == 0.25).all() and not torch.equal(last, before)


class Count(Middleware):
    state = ("seen",)

    def __init__(self):
        self.seen = []

    def __call__(self, ctx):
        self.seen.append(ctx.env_step)


def test_a_callback_is_for_one_call_and_middleware_for_all(caplog):
    once, again, always, plain = Count(), Count(), Count(), []
    agent = dqn().use(always, after="collector").learn(16, callback=once)
    always.seen.clear()
    agent.learn(8).learn(8, callback=[again, lambda ctx: plain.append(ctx.env_step)])
    assert (once.seen, always.seen, again.seen, plain) == ([8, 16], [24, 32], [32], [32])
    assert same_weights(agent.remove("Count").learn(8), dqn().learn(40)) and always.seen == [24, 32]
    assert caplog.text == ""


def test_middleware_stands_where_it_was_put_and_shapes_what_is_learned():
    def shape(ctx):
        ctx.trajectories.reward *= 0

    agent = ppo().use(shape, after="collector")
    assert list(agent.pipeline)[:4] == ["evaluator", "collector", "shape", "gae"]
    assert "shape        shape (yours)" in str(agent.pipeline) and agent.folder is None and not any(Path().iterdir())
    assert not same_weights(agent.learn(16), ppo().learn(16))
    with pytest.raises(PipelineError, match="already uses shape"):
        agent.use(shape)


def test_a_callback_can_act_score_save_and_stop():
    def watch(ctx):
        seen.append((agent.env_step, agent.evaluate(episodes=1).return_mean, len(agent.history["episode"])))
        agent.save("so_far")
        ctx.stop_reason = "enough" if ctx.env_step >= 32 else None

    seen, agent = [], ppo()
    agent.learn(1000, watch)
    assert [step for step, *_ in seen] == [16, 32] and agent.stop_reason == "enough"
    assert same_weights(agent, ppo().learn(32)) and same_weights(agent, ding_like.load("so_far"))


def test_a_callback_may_neither_learn_nor_score_in_the_instance_that_is_trained_in():
    agent, other = ppo(env := Heater()), ppo()
    with pytest.raises(ConfigError, match="being trained in"):
        agent.learn(8, lambda ctx: agent.evaluate(env))
    with pytest.raises(PipelineError, match="under way"):
        agent.learn(8, lambda ctx: other.learn(8))
    assert env.closes == 0


def test_a_mistake_in_the_first_iteration_leaves_the_agent_as_it_was():
    agent = ppo()
    agent.predict([1, 1])
    with pytest.raises(AttributeError):
        agent.learn(32, lambda ctx: ctx.env_steps)
    assert agent.env_step == 0 and same_weights(agent, ppo()) and same_weights(agent.learn(32), ppo().learn(32))


def test_ctrl_c_returns_an_agent_that_continues_exactly_and_a_second_one_raises(monkeypatch):
    def press(ctx):
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(ding_like.Agent, "_interrupted_at", -np.inf)
    agent = ppo().learn(1000, press)
    assert (agent.env_step, agent.stop_reason) == (16, "interrupted")
    with pytest.raises(KeyboardInterrupt):
        agent.learn(1000, press)
    assert same_weights(agent.learn(16), ppo().learn(48))


def test_after_an_error_the_agent_has_finite_weights_and_goes_on():
    def spoil(ctx):
        if ctx.env_step > 32:
            next(agent.policy.model.parameters()).data.fill_(np.nan)

    agent = ppo().learn(16)
    with pytest.raises((TrainingError, EnvError)):
        agent.learn(64, spoil)
    assert np.isfinite(agent.predict([1, 1])).all()
    assert agent.learn(16).stop_reason == "max_env_step"


@pytest.mark.slow
def test_a_run_that_began_too_short_to_compile_compiles_later_and_keeps_its_traces(caplog):
    agent = ppo(executor="auto").learn(16)
    assert agent.policy.executor.name == "eager"
    entries = dict(agent.learn(2400).policy.executor._entries)
    assert entries and agent.learn(16).policy.executor._entries == entries and caplog.text == ""


@pytest.mark.slow
def test_the_three_lines_learn_a_controller():
    agent = ding_like.PPO(Heater, learning_rate=3e-3, gamma=0.5, progress=False).learn(20_000)
    assert agent.predict([7, 3]) == pytest.approx([17], abs=1)
    assert agent.evaluate(baseline="random").difference["return"].low > 5


@pytest.mark.parametrize("steps", [0, -5, 1.5, "10", True])
def test_a_budget_is_a_whole_number(steps):
    with pytest.raises(ConfigError, match="whole number of env steps"):
        ppo().learn(steps)


def test_train_takes_an_algorithm_or_a_config():
    settings = TINY_PPO | {"n_envs": 2, "eval_episodes": 2}
    agent = ding_like.train("ppo", Heater, 16, **settings)
    assert type(agent) is ding_like.PPO and same_weights(agent, ppo().learn(16))
    tuned = ding_like.train("cartpole_ppo", steps=16, **settings)
    assert tuned.config.env.env_id == "CartPole-v1" and tuned.folder.name == "cartpole_ppo_seed0"
    with pytest.raises(ConfigError, match="no env"):
        ding_like.train("ppo")


def test_an_offline_agent_counts_updates_and_acts_on_named_columns():
    rng = np.random.default_rng(0)
    rows = [f"{row // 5},{x:.3f},{5 - row % 5},{10 + x:.3f},-1" for row, x in enumerate(rng.uniform(0, 10, 60))]
    Path("log.csv").write_text("\n".join(["episode,demand,left,power,reward", *rows]))
    columns = {"obs": ["demand", "left"], "action": "power"}

    def iql(**more):
        settings = {"columns": columns, "episode_end": "truncated", "batch_size": 8, "net_arch": [4]}
        return ding_like.IQL("log.csv", overrides={"ope.method": "none"}, **settings | QUIET | more)

    agent = iql().learn(3).learn(2)
    assert agent.train_iter == 5 and same_weights(agent, iql().learn(5))
    assert agent.predict({"left": 1, "demand": 4}) == agent.predict([4, 1])
    assert agent.evaluate(Heater(), 2).return_mean < 0
    agent.save("saved")
    assert same_weights(ding_like.load("saved").learn(2), agent.learn(2))
    with pytest.raises(ConfigError, match="eval_env="):
        ding_like.IQL(gymnasium.make("CartPole-v1"))


def test_a_schedule_does_not_turn_back_on_a_second_call_unless_learning_would_end():
    def watch(ctx):
        prices.append(ctx.run.training_envs.get_attr("price")[0])

    def scheduled(**length):
        rate = {"start": 1e-2, "end": 1e-3} | length
        return ppo(env_schedule={"price": {"start": 1, "end": 3} | length}, learning_rate=rate)

    prices, agent = [], scheduled()
    agent.predict([1, 1])  # This builds a policy before the budget is known.
    agent.learn(32, watch).learn(32, watch)
    assert prices == [1, 2, 3, 3] and same_weights(agent, scheduled(decay=32).learn(64))

    to_zero = {"start": 1e-2, "end": 0}
    assert not same_weights(ppo(learning_rate=to_zero).learn(16).learn(32), ppo(learning_rate=to_zero).learn(16))


def test_learning_at_a_rate_that_has_reached_zero_is_warned_of(caplog):
    ppo(learning_rate={"start": 1e-2, "end": 0, "decay": 16}).learn(16).learn(16)
    assert "learning_rate has been 0 since step 16" in caplog.text


def test_a_call_that_is_refused_leaves_the_whole_run_to_save():
    agent = ppo().learn(16)
    with pytest.raises(ConfigError, match="how much more"):
        agent.learn()
    with pytest.raises(ConfigError, match="colector"):
        agent.use(Count(), after="colector").learn(64)
    assert agent.config.max_env_step == 16
    assert same_weights(ding_like.load(agent.remove("Count").save("saved")).learn(16), agent.learn(16))


def test_an_agent_does_not_take_over_what_a_copy_has_learned_in_its_folder():
    agent = ppo().learn(16)
    copy.deepcopy(agent).learn(16)
    with pytest.raises(CheckpointError, match="has continued the run"):
        agent.learn(16)
    assert not (agent.save("saved") / "snapshot").exists()


def test_predict_explains_the_pair_that_reset_returns():
    with pytest.raises(ObservationError, match="obs, info = "):
        ppo().predict(Heater().reset())
