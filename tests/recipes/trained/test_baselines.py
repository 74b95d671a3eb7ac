"""`random` and functions as actors, and the paired difference from a baseline."""

import copy
import json
import math
from contextlib import closing

import numpy as np
import pytest

import ding_like
from ding_like import load_policy
from ding_like.data import load_dataset
from ding_like.envs import create_env_manager
from ding_like.recipes.trained.scores import Difference, t_quantile
from ding_like.recipes.trained.scoring import play
from ding_like.utils.errors import ConfigError, EnvError
from tests.entry.support import TINY_PPO, refused, slow, succeed, write_config
from tests.recipes.trained import heater

HERE = "tests.recipes.trained.heater"
KEYS = {"cost": "sum", "is_on": "max", "price": "last"}
ENV = {"env_id": f"{HERE}:Heater", "info_keys": KEYS, "evaluator_env_num": 3}


def envs(**section):
    return closing(create_env_manager(ENV | section, "evaluator"))


def train(name="run", **env):
    succeed("train", write_config(TINY_PPO, exp_name=name, max_env_step=16, env=TINY_PPO["env"] | ENV | env))


def score(*arguments):
    return json.loads(succeed("eval", *arguments, "--json"))


@pytest.mark.parametrize(("degrees", "tabled"), [(1, 12.706), (2, 4.303), (9, 2.262), (100, 1.984), (10**5, 1.960)])
def test_the_quantile_is_that_of_students_table(degrees, tabled):
    assert t_quantile(degrees) == pytest.approx(tabled, abs=1e-3)


def test_the_interval_is_of_the_pairs_that_have_values():
    # The gaps 1, 2 and 3 have a standard deviation of 1, however far apart the episodes are.
    found = Difference.between(np.array([101, 2, -47, math.nan]), np.array([100, 0, -50, 5]))
    assert found == pytest.approx((2, 2 - 4.303 / 3**0.5, 2 + 4.303 / 3**0.5), abs=1e-3)
    assert str(Difference.between(np.ones(1), np.zeros(1))) == "+1"


def test_the_interval_covers_the_truth_19_times_in_20():
    gaps = np.random.default_rng(0).normal(1, 3, (400, 4))
    covered = [(found := Difference.between(row, np.zeros(4))).low <= 1 <= found.high for row in gaps]
    assert 0.92 < np.mean(covered) < 0.98  # The normal quantile would give 0.85.


@pytest.mark.parametrize("manager", ["base", "vector", *slow("subprocess")])
def test_two_actors_meet_the_same_episodes_however_long_they_play(manager):
    with envs(env_id="TestHeater-v0", manager={"type": manager}) as env:
        scores = play(heater.Ramp, env, 7, baseline=heater.full)
        at_random, other_seed = play("random", env, 7), play("random", env, 7, seed=1)
    prices, baseline = scores.measures["price"], scores.baseline
    assert len(set(prices)) == 7 and scores.same_starts and (baseline.lengths == 1).all() and scores.lengths.min() > 1
    assert prices.tolist() == baseline.measures["price"].tolist() == at_random.measures["price"].tolist()
    assert not set(prices) & set(other_seed.measures["price"])
    # The ramp's powers are 0, 1/4, 2/4 and so on.
    ramp_costs = prices * scores.lengths * (scores.lengths - 1) / 8
    assert scores.cost_mean == pytest.approx(ramp_costs.mean()) and baseline.cost_max == 2 * prices.max()
    assert scores.difference["cost"].mean == pytest.approx((ramp_costs - 2 * prices).mean())
    assert scores.difference["price"] == (0, 0, 0) and scores.difference["is_success"] == (-1, -1, -1)


def test_a_function_plays_a_batched_env():
    with envs(env_id=None, type="batched_cartpole", info_keys={}) as env:
        scores = play(lambda obs: int(obs[2] + obs[3] > 0), env, 3, baseline=lambda obs: 0)
    assert scores.same_starts and scores.return_min > 100 > 15 > scores.baseline.return_max


def test_a_functions_zero_reaches_the_env_as_zero_and_the_env_scales_again_afterwards():
    with envs() as env:
        assert play(heater.off, env, 3).is_on_max == 0
        assert env.action_layout.scale(np.ones((1, 1))) == 2


def test_scores_read_well_and_name_a_missing_measure():
    with envs() as env:
        scores = copy.deepcopy(play(heater.off, env, 2, baseline=lambda obs: 0))
    header, _, cost = str(scores).splitlines()[2:5]
    assert header.split() == ["off", "function", "difference", "95%", "interval"]
    assert " ".join(cost.split()) == "cost 0 +/- 0 0 +/- 0 +0 +0 to +0" and "cost_std" in dir(scores)
    with pytest.raises(AttributeError, match="Did you mean 'cost_mean'"):
        _ = scores.costs_mean


def test_an_env_that_ignores_its_seed_is_noticed_and_new_envs_mend_that():
    with envs(env_id=f"{HERE}:Calendar") as env:
        assert "started some episodes differently" in str(play(heater.off, env, 4, baseline="random"))
    figures = score(f"{HERE}:off", f"env.env_id={HERE}:Calendar", "env.info_keys.price=last", "--baseline", "random")
    assert figures["same_starts"] and figures["difference"]["price"] == {"mean": 0, "low": 0, "high": 0}


def test_a_function_sees_the_envs_own_observation_and_may_ask_for_the_mask():
    with envs(env_id=f"{HERE}:Menu", info_keys={}) as env:
        for actor in ("random", lambda obs: obs, lambda obs, action_mask, rng: rng.choice(3, p=action_mask)):
            assert play(actor, env, 6).return_min == 1
        with pytest.raises(EnvError, match="the action mask forbids"):
            play(lambda obs: (obs + 1) % 3, env, 1)


@pytest.mark.parametrize(
    ("actor", "error", "words"),
    [
        (lambda obs: 3, EnvError, "returned 3, which is outside Box"),
        (lambda obs: None, EnvError, "returned None"),
        (lambda obs: ([0.0], None), EnvError, "one action alone"),
        (lambda obs: obs[7], EnvError, r"raised IndexError.*test_baselines\.py"),
        ("rndom", ConfigError, "cannot act"),
        (object, ConfigError, "__call__"),
    ],
)
def test_what_cannot_act_is_refused(actor, error, words):
    with envs() as env, pytest.raises(error, match=words):
        play(actor, env, 1)


def test_a_baseline_changes_no_figure_of_either_side():
    train()
    alone, both, rule = (
        score("run"),
        score("run", "--baseline", f"{HERE}:by_price"),
        score(f"{HERE}:by_price", "--env", "run"),
    )
    assert alone.items() <= both.items() and both["baseline"].pop("name") == f"{HERE}:by_price"
    assert both["baseline"].items() <= rule.items() and rule["checkpoint"] is None
    assert rule == score(f"{HERE}:by_price", "--env", "tiny.json")
    gap = both["difference"]["cost"]
    assert gap["low"] < gap["mean"] == pytest.approx(alone["cost_mean"] - rule["cost_mean"])
    assert set(score("run", "--baseline", "run")["difference"]["return"].values()) == {0}
    policy = load_policy("run").policy
    noise = policy.act_noise.bit_generator.state
    with envs() as env:
        assert play(policy, env).as_dict().items() <= alone.items()
        drawn = play(policy, env, deterministic=False)
    assert drawn.cost_mean == score("run", "--sample")["cost_mean"] != alone["cost_mean"]
    assert policy.act_noise.bit_generator.state == noise
    assert "--env is for random or a function" in refused("eval", "run", "--env", "run")
    assert "Did you mean 'by_price'?" in refused("eval", "run", "--baseline", f"{HERE}:by_prize")
    assert "no run or checkpoint at rum" in refused("eval", "run", "--baseline", "rum")
    assert "add env.env_id=" in refused("eval", "random")


def test_each_side_plays_behind_the_wrappers_that_it_expects():
    train("plain")
    train("scaled", env_wrapper=[{"type": f"{HERE}:InTens"}])
    rule = ("--baseline", f"{HERE}:by_price")
    assert "InTens" in refused("eval", "scaled", *rule)
    assert score("scaled", *rule, "--faces", "raw")["baseline"] == score("plain", *rule)["baseline"]
    # In tens, every price is below 4.
    assert score("scaled", *rule, "--faces", "wrapped")["baseline"]["is_on_min"] == 1
    for first, second in (("plain", "scaled"), ("scaled", "plain")):
        both = score(first, "--baseline", second)
        assert both["baseline"]["cost_mean"] == score(second)["cost_mean"] != both["cost_mean"]
        in_python = ding_like.load(first, best=True).evaluate(baseline=ding_like.load(second, best=True))
        assert in_python.baseline.cost_mean == both["baseline"]["cost_mean"]
    with pytest.raises(ConfigError, match='faces="raw"'):
        ding_like.load("scaled").evaluate(baseline=heater.by_price)


def test_a_function_and_random_actions_are_recorded_as_the_env_got_them():
    pytest.importorskip("h5py")

    def actions(actor, *more):
        succeed("collect", actor, f"env.env_id={HERE}:Heater", "--steps", 40, "--out", "data/a-v0", "--force", *more)
        return np.asarray(load_dataset("data/a-v0").columns["action"]).ravel()

    assert set(actions(f"{HERE}:Ramp")) == {0, 0.25, 0.5, 0.75}
    mixed, uniform = actions(f"{HERE}:off", "--epsilon", 0.5), actions("random")
    assert 10 < (mixed == 0).sum() < 30 and mixed.max() > 1.5
    assert -1 <= uniform.min() < -0.5 and 1.5 < uniform.max() <= 2


def test_a_collected_dataset_has_the_measures_of_each_step():
    h5py = pytest.importorskip("h5py")
    env = f"env.env_id={HERE}:Heater", "env.info_keys.cost=sum"
    succeed("collect", f"{HERE}:Ramp", *env, "--steps", 20, "--out", "data/a-v0")
    assert len(load_dataset("data/a-v0")) == 20
    with h5py.File("data/a-v0/data/main_data.hdf5") as file:
        for episode in file.values():
            costs = episode["observations"][1:, 0] * episode["actions"][:, 0]
            np.testing.assert_allclose(episode["infos/cost"], [0, *costs], rtol=1e-6)
