"""Relabelled and stored rewards share one scale, and `reward_norm` knows it."""

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import ClipReward, TransformReward

from ding_like.config import load_config
from ding_like.recipes import train
from ding_like.reward_model import HerRewardModel
from ding_like.utils import Batch, ConfigError
from tests.entry.support import TINY
from tests.reward_model.goal_envs import Reach
from tests.reward_model.test_her import FINAL, SMALL, as_goal_dict, drawn, walk


def paid(batch):
    """Return the distinct rewards of the relabelled half, and of the other."""
    return [sorted(set(half.reward.tolist())) for half in (batch[:60], batch[60:])]


def towards_nine(*rewards):
    return as_goal_dict(walk(range(len(rewards) + 1), 9), list(rewards))


def test_relabelled_rewards_go_through_the_wrappers_from_the_inside_out():
    env = ClipReward(TransformReward(Reach(), lambda reward: 10 * reward + 3), -5, 5)
    assert paid(drawn(towards_nine(-5, -5), env=env)) == [[-5, 3], [-5]]


def test_the_default_reward_goes_through_them_too():
    env = TransformReward(gymnasium.Env(), lambda reward: 10 * reward)
    assert paid(drawn(walk([0, 1, 2], goal=9), env=env)) == [[0, 10], [0]]


def test_a_wrapper_with_its_own_rule_is_not_applied_twice():
    class Tenfold(TransformReward):
        def compute_reward(self, *arguments):
            return 10 * self.env.compute_reward(*arguments)

    assert paid(drawn(towards_nine(-10, -10), env=Tenfold(Reach(), lambda reward: 10 * reward))) == [[-10, 0], [-10]]


def test_usual_extra_pay_is_refused_until_the_setting_decides():
    episode = towards_nine(-1.25, -1.5)
    with pytest.raises(ConfigError, match=r"values at -1, .* policy\.other\.her\.extra_reward"):
        drawn(episode, env=Reach())
    assert paid(drawn(episode, FINAL | {"extra_reward": "keep"}, env=Reach())) == [[-1.25, -0.5], [-1.5, -1.25]]
    assert paid(drawn(episode, FINAL | {"extra_reward": "drop"}, env=Reach())) == [[-1, 0], [-1]]


def rare(episode):
    """Return rows of which the first is `episode`'s only step, and 39 pay nothing."""
    return Batch.concatenate([episode, *[walk([0, 1], goal=9)] * 39]).arrays


def test_a_rare_crash_costs_the_same_under_any_goal_but_a_rare_success_must_pay_as_the_rule_says():
    goals = HerRewardModel({}).goals
    assert goals.extra_rewards(rare(walk([0, 1], goal=9, paid=-7)), is_first=True).tolist() == [-7] + [0] * 39
    with pytest.raises(ConfigError, match="paid 10 for a step that HER values at 1,"):
        goals.extra_rewards(rare(walk([0, 1], goal=1, paid=10)), is_first=False)


def test_rounding_and_a_new_goal_after_a_success_are_no_extra_pay():
    goals = HerRewardModel({}, env=Reach()).goals
    before = {"achieved_goal": np.zeros((2, 1), np.float32), "desired_goal": np.float32([[0.3], [0.5]])}
    after = {"achieved_goal": np.float32([[0.2], [0.5]]), "desired_goal": np.float32([[0.3], [-1]])}
    assert goals.reward(*goals.split(after)).tolist() == [-1, -1]
    rows = {"obs": before, "next_obs": after, "reward": np.zeros(2, np.float32)}
    assert not goals.extra_rewards(rows, is_first=True).any()


def test_reward_norm_has_the_scale_of_relabelled_rewards():
    sizes = ["env.n_bits=30", "policy.random_collect_size=128", "max_env_step=192", "env.n_evaluator_episode=0"]
    moments = train(load_config("bitflip_her", [*SMALL, *sizes, "policy.reward_norm=true"])).reward_scaler.moments
    assert 0.05 < moments.mean < 1  # The env itself pays nothing: 30 bits never match by chance.


def test_reward_norm_follows_rnds_rewards_whatever_their_unit():
    def scale(unit):
        rnd = {"intrinsic_reward_weight": unit, "extrinsic_reward_norm_max": 1 / unit, "update_per_collect": 1}
        overrides = [f"exp_name=run{unit}", "policy.reward_norm=true", "max_env_step=96", "env.n_evaluator_episode=0"]
        return float(train(load_config(TINY | {"reward_model": rnd}, overrides)).reward_scaler.moments.scale())

    assert scale(1 / 1024) * 1024 == pytest.approx(scale(1), rel=1e-3)
