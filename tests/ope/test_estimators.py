import copy
import functools

import numpy as np
import pytest
import torch
from gymnasium import spaces

from ding_like.data import Dataset
from ding_like.executor import Executor
from ding_like.ope import fqe, mb_ope
from ding_like.ope.fqe_learner import AnchoredFQELearner
from ding_like.ope.learner import Learner
from ding_like.recipes.trained.loading import TrainedPolicy
from ding_like.spaces import UnitBox
from ding_like.utils import POLICY_REGISTRY, ConfigError, DataError
from ding_like.utils.streams import global_random_state
from tests.ope.logs import QUICK, always, corridor, paid_by_action

TINY = {"updates": 3, "hidden_size_list": [4], "batch_size": 8}


def policy_of(name, obs=2, actions=1, **settings):
    return POLICY_REGISTRY.get(name)({"model": {"obs_shape": obs, "action_shape": actions}, **settings})


class Stub:
    """Counts steps in the observation, and pays 1, or the action."""

    with_reward = True

    def __init__(self, pays_action=False):
        self.pays_action = pays_action

    def __call__(self, obs, action):
        reward = action if self.pays_action else torch.ones(len(obs), 1)
        return torch.cat([obs + 1, reward], 1).expand(3, -1, -1), None


def test_fqe_bootstraps_on_the_policys_action_and_through_time_limits():
    estimate = fqe(always(0.5), paid_by_action(), discount=0.9, **QUICK)
    # 0.5 / (1 - 0.9). The logged actions would give 0.5, and ending at the time limits about 2.6.
    assert float(estimate) == pytest.approx(5, abs=0.15) and not estimate.warnings
    assert estimate.diagnostics["action_distance"] == pytest.approx((1 / 3 + 0.5**2) ** 0.5, abs=0.03)
    assert 0 < estimate.diagnostics["spread"] < 0.3 and estimate.diagnostics["td_error"] < 0.05


def test_fqe_learns_mostly_from_actions_near_the_policys(monkeypatch):
    drawn = []
    monkeypatch.setattr(AnchoredFQELearner, "fit", lambda _, data, n, draw: drawn.extend(data["action"][draw(n)]))
    fqe(always(0.5), paid_by_action(), **QUICK)
    # The density is 1 / (0.1 + 3 d^2), whose integral goes as atan(5.48 d). Even draws would give 0.25.
    share = 2 * np.arctan(5.48 * 0.25) / (np.arctan(5.48 * 0.5) + np.arctan(5.48 * 1.5))
    assert np.mean(np.abs(np.concatenate(drawn) - 0.5) < 0.25) == pytest.approx(share, abs=0.04)


def test_fqe_finds_the_mean_of_skewed_random_rewards():
    rng = np.random.default_rng(1)
    data = paid_by_action(lambda action: action + 5 * (rng.random(len(action)) < 0.2), episodes=1000)
    # (0.5 + 5 * 0.2) / (1 - 0.5). Preferring the rows that fit well would tend to 0.5 / (1 - 0.5).
    assert fqe(always(0.5), data, discount=0.5, **QUICK).value == pytest.approx(3, abs=0.25)


@pytest.mark.parametrize(("unit", "offset"), [pytest.param(1e-4, 0, marks=pytest.mark.slow), (1e3, -10)])
def test_fqe_covers_a_long_horizon_in_any_units(unit, offset):
    data = paid_by_action(lambda action: unit * (action + offset), bound=4)
    estimate = fqe(always(2.0), data, **QUICK | {"updates": 1840})
    assert estimate.value == pytest.approx(unit * (2 + offset) / (1 - 0.99), rel=0.05) and not estimate.warnings


@pytest.mark.parametrize(
    ("action", "discount", "value"), [(6, 0.8, 1 + 0.8 + 0.64), (5, 0.8, 1 / (1 - 0.8)), (6, 1, 3), (6, 0, 1)]
)
def test_fqe_stops_at_terminations_and_averages_first_steps(action, discount, value):
    assert fqe(always(action), corridor(), discount=discount, **QUICK).value == pytest.approx(value, rel=0.03)


def masked_corridor():
    def encode(place):
        return {"action_mask": np.int8([place < 3, place < 3]).T, "observation": place}

    space = spaces.Dict({"action_mask": spaces.MultiBinary(2), "observation": spaces.Discrete(4)})
    return corridor(encode, space)


def test_fqe_takes_dict_observations_and_never_asks_where_nothing_is_legal():
    data, policy = masked_corridor(), policy_of("dqn", 4, 2, discount_factor=0.8)
    last = next(layer for layer in policy.modules() if getattr(layer, "out_features", 0) == 2)
    last.bias.data[:] = torch.tensor([0.0, 100.0])
    assert fqe(policy, data, **QUICK).value == pytest.approx(2.44, rel=0.03)
    assert not policy.bound


def test_a_horizon_that_the_updates_cannot_cover_is_reported(caplog):
    estimate = fqe(always(0.5), paid_by_action(), **TINY | {"updates": 20, "target_period": 10})
    assert "only 2 steps ahead" in estimate.warnings[0] and "updates to 4,590" in caplog.text


def test_the_policy_is_asked_once_about_a_bounded_sample():
    asked = []
    fqe(lambda obs: asked.append(len(obs)) or obs[:, 0], paid_by_action(), max_rows=70, **TINY)
    assert asked == [70]


@pytest.mark.parametrize("estimator", [fqe, mb_ope])
def test_an_estimate_follows_from_its_seed_and_changes_nothing(estimator):
    data, policy = paid_by_action(), policy_of("sac")
    estimator = functools.partial(estimator, discount=0.5)  # A short horizon, for short rollouts.
    policy.bind(data.observation_space, data.action_space)
    trained, before = TrainedPolicy(policy), copy.deepcopy(policy.train().state_dict())
    streams = global_random_state()
    values = [estimator(each, data, **TINY).value for each in (policy, policy.eval_mode, trained)]
    noisy = [estimator(lambda obs: np.random.rand(len(obs)), data, **TINY).value for _ in range(2)]
    assert len(set(values)) == len(set(noisy)) == 1 and estimator(policy, data, seed=1, **TINY).value != values[0]
    after = global_random_state()
    assert streams["torch"].equal(after["torch"]) and str(streams["numpy"]) == str(after["numpy"])
    assert policy.training and str(before) == str(policy.state_dict())


@pytest.mark.parametrize("estimator", [fqe, mb_ope])
def test_a_planner_acts_without_a_plan(estimator):
    policy = policy_of("mopp", plan={"pop_size": 2, "pred_len": 1, "n_action_samples": 1})
    assert np.isfinite(estimator(policy, paid_by_action(episodes=2), **TINY).value)


@pytest.mark.parametrize("estimator", [fqe, mb_ope])
@pytest.mark.parametrize(
    ("policy", "data", "settings", "message"),
    [
        (lambda: policy_of("r2d2", 1, 2), corridor, {}, "R2D2Policy is recurrent"),
        (lambda: always(0.0), lambda: paid_by_action(None), {}, "data.columns.reward"),
        (lambda: "runs/a", corridor, {}, "load_policy"),
        (lambda: lambda obs: 5, corridor, {}, "one action of Discrete"),
        (lambda: always(1), corridor, {}, "returned the action 1"),
        (lambda: always(np.nan), paid_by_action, {}, "NaN"),
        (lambda: always(5), corridor, {"member": 2}, r"Did you mean 'ope\.\w+\.members'"),
        (lambda: always(5), corridor, {"discount": 1.5}, "ope.discount should be"),
    ],
)
def test_bad_input_is_refused(estimator, policy, data, settings, message):
    with pytest.raises((ConfigError, DataError), match=message):
        estimator(policy(), data(), **TINY | settings)


def test_what_only_one_estimator_refuses():
    with pytest.raises(ConfigError, match="no limit"):
        fqe(always(0.0), paid_by_action(), discount=1)
    with pytest.raises(ConfigError, match="one vector of floats"):
        mb_ope(always(5), masked_corridor())
    with pytest.raises(ConfigError, match="module:name"):
        mb_ope(always(5), corridor(), done_fn="ends")


def from_zero():
    columns = {"obs": np.zeros((1, 1)), "action": np.zeros((1, 1)), "next_obs": np.ones((1, 1)), "truncated": [True]}
    return Dataset.from_columns(columns, spaces.Box(0, 99, (1,)), spaces.Box(-2, 6, (1,)))


def test_rollouts_sum_discounted_rewards_over_the_horizon_or_until_done():
    whole = mb_ope(always(0.0), from_zero(), dynamics=Stub())
    assert whole.value == pytest.approx((1 - 0.99**299) / 0.01) and not whole.warnings
    estimate = mb_ope(always(0.0), from_zero(), dynamics=Stub(), episode_steps=20)
    assert estimate.value == pytest.approx(18.209, abs=1e-3)  # (1 - 0.99 ** 20) / 0.01
    assert "leave out 82%" in estimate.warnings[0]
    ended = mb_ope(always(0.0), from_zero(), dynamics=Stub(), done_fn=lambda _, obs, action, after: after[:, 0] == 3)
    assert ended.value == pytest.approx(1 + 0.99 + 0.9801) and not ended.warnings


def test_the_model_gets_actions_as_the_env_would():
    def one_step(policy, **more):
        return mb_ope(policy, from_zero(), dynamics=Stub(pays_action=True), **{"episode_steps": 1} | more).value

    assert (one_step(always(5.0)), one_step(always(50.0))) == (5, 6)
    assert one_step(always(5.0), episode_steps=2, discount=0.5, reward_fn=lambda previous, *_: previous) == 0 + 0.5 * 5
    for space in (from_zero().action_space, UnitBox(from_zero().action_space)):
        policy = policy_of("td3", 1)
        policy.bind(from_zero().observation_space, space)
        assert one_step(policy) == pytest.approx(TrainedPolicy(policy)(np.zeros(1)).item())


def test_a_learned_model_rates_policies_by_when_their_episodes_end():
    settings = QUICK | {"updates": 300, "discount": 0.8}
    assert mb_ope(always(6), corridor(), **settings).value == pytest.approx(2.44, rel=0.03)
    assert mb_ope(always(5), corridor(), **settings).value == pytest.approx((1 - 0.8**20) / 0.2, rel=0.03)


def test_small_updates_take_one_thread_and_give_the_others_back(monkeypatch):
    seen, run = [], Executor.run

    def noting(self, owner, *others):
        seen.extend([torch.get_num_threads()] * isinstance(owner, Learner))
        return run(self, owner, *others)

    monkeypatch.setattr(Executor, "run", noting)
    torch.set_num_threads(2)
    mb_ope(always(5), corridor(), episode_steps=1, **TINY)
    fqe(always(5), corridor(), **TINY)
    assert seen == [1] * 9 and torch.get_num_threads() == 2
