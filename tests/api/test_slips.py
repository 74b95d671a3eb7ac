"""What a newcomer tries first, and a simulator that is not tidy."""

import itertools

import numpy as np
import pytest

import ding_like
from ding_like.config.problems import show
from ding_like.utils.errors import ConfigError, EnvError
from tests.api.support import Heater, ppo, same_weights


@pytest.mark.parametrize("names", ["cost", ["cost", "violation"]])
def test_measures_without_a_reduction_get_an_example(names):
    with pytest.raises(ConfigError, match=r"as in \{'cost': 'sum'\}"):
        ppo(info_keys=names)


def test_a_plot_of_several_metrics_is_refused():
    with pytest.raises(ConfigError, match="once for each"):
        ppo().learn(16).plot(metric=["return", "cost"])


def test_a_message_quotes_an_array_in_one_line():
    assert show({"data": np.zeros((99, 2)), "low": np.arange(2)}) == "{'data': <array float64[99, 2]>, 'low': [0, 1]}"


def test_a_run_continues_without_the_env_object_that_its_curriculum_has_changed():
    agent = ppo(Heater(), env_schedule={"price": {"start": 2.0, "end": 9.0, "decay": 100}}).learn(8).learn(8)
    assert same_weights(ding_like.load(agent.save("saved")).learn(8), agent.learn(8))


def test_the_best_policy_outlives_saving_loading_and_more_learning():
    def first_is_best(ctx):
        if ctx.eval_value > -np.inf and ctx.eval_output["env_step"] == 0:
            ctx.eval_value = 1e6

    agent = ppo().learn(16, first_is_best)
    loaded = ding_like.load(ding_like.load(agent.save("saved")).save("again"))
    assert same_weights(loaded, agent) and not same_weights(agent.best, agent)
    assert ding_like.load_policy("saved")([3, 2]) == agent.predict([3, 2])
    assert same_weights(loaded.best, agent.best) and same_weights(ding_like.load("saved", best=True), agent.best)
    assert same_weights(loaded.learn(16, first_is_best).best, agent.best)


class Cooler(Heater):
    pass


@pytest.mark.parametrize("give", [lambda: Heater, lambda: Heater(2.0)], ids=["class", "object"])
def test_a_run_continues_in_its_scripts_env_once_that_is_imported(give, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Heater, "__module__", "__main__")
        agent = ppo(give()).learn(16)
    assert agent.config.env.env_id is None
    with pytest.raises(ConfigError, match=r"as in load\(path, make_env\)"):
        ding_like.load(agent.save("saved")).learn(16)
    loaded = ding_like.load("saved", give()).learn(16)
    assert loaded.env_step == 32 and same_weights(loaded, agent.learn(16))
    assert ding_like.load("saved", Cooler).learn(16).env_step == 16


class Flaky(Heater):
    steps = itertools.count()

    def step(self, action):
        if next(self.steps) % 8 == 7:
            raise RuntimeError("no convergence")
        return super().step(action)


@pytest.mark.parametrize("give", [lambda: "random", ppo], ids=["rule", "agent"])
def test_evaluate_takes_the_keyword_that_its_error_names(give):
    with pytest.raises(EnvError, match="keyword max_faults"):
        ding_like.evaluate(give(), Flaky(), 3)
    scores = ding_like.evaluate(give(), Flaky(), 3, max_faults=9)
    assert scores.lengths.tolist() == [5, 5, 5]


def test_the_calls_of_stable_baselines3_work_or_are_explained():
    agent = ppo().learn(total_timesteps=16, progress_bar=True, reset_num_timesteps=False)
    assert ding_like.PPO.load(agent.save("saved")).predict([3, 2], state=None) == agent.predict([3, 2])
    for call, words in [
        (lambda: ding_like.SAC.load("saved"), "a PPO, not a SAC"),
        (lambda: agent.learn(16, reset_num_timesteps=True), "build a new agent"),
        (lambda: agent.predict([3, 2], state=np.zeros(2)), "its own state"),
        (lambda: agent.evaluate(n_eval_episodes=3), "Use episodes"),
    ]:
        with pytest.raises(ConfigError, match=words):
            call()
