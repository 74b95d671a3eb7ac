"""What a simulator or a learned model is behind: H2O, DMIL, LeaEnv, MOPP; and FQE."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from ding_like.agents.offline import FQE, LeaEnv, ReplayBuffer, make_agent
from ding_like.data import Dataset
from ding_like.utils.errors import CheckpointError, ConfigError, EnvError, PipelineError
from tests.agents.offline_support import (
    BOX,
    LEARNED,
    STATES,
    Drift,
    assert_same,
    buffer_of,
    columns,
    env_of,
    hyper_params,
    make,
    tensors,
    train,
)

GIVEN = columns()
STEPS = [GIVEN[key][:6] for key in ("state", "action", "next_state")]


def everything(buffer):
    return {key: column.numpy() for key, column in buffer.get_batch_indices(range(buffer.size)).items()}


class OldDrift:
    observation_space, action_space = STATES, BOX

    def __init__(self):
        self.inner = Drift()

    def seed(self, seed):
        self.next_seed = seed

    def reset(self):
        return self.inner.reset(seed=self.next_seed)[0]

    def step(self, action):
        obs, reward, terminated, truncated, _ = self.inner.step(action)
        return obs, reward, terminated or truncated, {"TimeLimit.truncated": truncated and not terminated}


@pytest.mark.parametrize("longest", [3, 1000])
def test_simulated_rows_end_only_where_the_simulator_terminates(longest):
    settings = {"rollout_sim_num": 150, "max_traj_length": longest, "joint_noise_std": 0}
    new, old = (everything(train(make("h2o", env=env, **settings), 1)._empty_dataset) for env in (Drift(), OldDrift()))
    np.testing.assert_equal(new, old)
    np.testing.assert_allclose(new["s2"], new["s1"] + new["a1"][:, [0, 1, 0]], atol=1e-5)
    np.testing.assert_array_equal(new["reward"], new["s2"][:, 1])
    np.testing.assert_array_equal(new["done"], new["s2"][:, 0] > 12)
    ends = np.flatnonzero((new["s2"][:-1] != new["s1"][1:]).any(1))
    assert np.diff(ends).max() == min(longest, 7) and 0 < new["done"][ends].mean() < 1


def test_the_simulator_is_played_on_schedule_with_noise_that_is_not_stored():
    agent = make("h2o", empty_dataset=(buffer := ReplayBuffer(3, 2)))
    assert [train(agent, 1) and buffer.size for _ in range(6)] == [20, 20, 20, 20, 40, 40]
    noise = np.array(agent._env.executed) - everything(buffer)["a1"]
    assert 0.04 < noise.std() < 0.12  # It is 0.1, less what the bounds clip.


def test_a_missing_or_broken_simulator_is_named():
    with pytest.raises(ConfigError, match="give one as env"):
        make("h2o", env=None).train_step()
    broken = Drift()
    broken.step = lambda action: (np.full(3, np.nan), 0.0, False, False, {})
    with pytest.raises(EnvError, match="gave the observation"):
        make("h2o", env=broken).train_step()


def test_the_dynamics_ratios_read_the_residual_discriminator_and_change_no_run():
    agent = make("h2o", adaptive_weighting_max=10)
    last = agent._policy.dsas.last
    with torch.no_grad():
        last.weight.zero_()
        last.bias.copy_(torch.tensor([-0.25, 0.5]).atanh())
    # The logits are 2 * (-0.25, 0.5), whatever the step: simulated less real is 1.5.
    np.testing.assert_allclose(agent.log_sim_real_dynacmis_ratio(*STEPS), [1.5] * 6, rtol=1e-5)
    np.testing.assert_allclose(agent.real_sim_dynamics_ratio(*STEPS), [np.exp(-1.5)] * 6, rtol=1e-5)
    torch.testing.assert_close(agent.kl_sim_divergence(*map(torch.tensor, STEPS)), torch.full((6,), 1.5))

    probed = make("h2o")
    probed.kl_sim_divergence(*STEPS)
    assert_same(train(probed, 2)._policy, train(make("h2o"), 2)._policy)


def test_dmil_fills_its_buffer_after_pretraining_and_then_adds_on_schedule():
    agent = make("dmil", empty_dataset=(buffer := ReplayBuffer(3, 2, 50)))
    assert [train(agent, 1) and buffer._ring.pushed for _ in range(7)] == [0, 0, 50, 57, 57, 57, 64]

    agent = make("dmil")
    agent.generate_rollout(agent._train_data.get_batch_indices(range(6)))
    rows, act = everything(agent._empty_dataset), agent.test_policies["main"]

    def following(state, action):
        unit = (action - [1, 0.5]) / [2, 0.5]
        return agent._policy.dynamics(torch.tensor(state).float(), torch.tensor(unit).float())[0][0].detach()

    np.testing.assert_allclose(rows["s1"], following(*STEPS[:2]), atol=1e-5)
    np.testing.assert_allclose(rows["s2"], following(rows["s1"], rows["a1"]), atol=1e-5)
    np.testing.assert_allclose([rows["a1"], rows["a2"]], [act(rows["s1"]), act(rows["s2"])], atol=1e-5)


def test_a_learned_env_fits_saves_and_steps():
    config = LEARNED | {"hidden_size_list": [32], "batch_size": 32, "learning_rate": 1e-2, "ckpt_path": "model/env.pth"}
    torch.manual_seed(0)
    errors = LeaEnv(config).fit(buffer_of(GIVEN), 300)
    assert errors["obs_error"] < 0.2  # A state changes by about 1.5.
    env = LeaEnv(config | {"done_fn": lambda previous, s, a, following: previous[:, 0] > 1})
    env.load()
    assert env.action_space.high.tolist() == [3, 1]
    states, actions, following = STEPS
    env.reset(seed=0, options={"init_s": states})
    members, rewards, _, spreads = env.step_raw(states, actions, with_dist=True)
    reached, reward, done, info = env.step(actions)
    np.testing.assert_allclose(reached, following, atol=0.4)
    np.testing.assert_allclose(reward, following[:, 1], atol=0.6)
    np.testing.assert_allclose(reward, np.mean(rewards, 0), atol=1e-5)
    assert [np.array_equal(reached, member) for member in members].count(True) == 1
    np.testing.assert_array_equal(spreads[1].mean[:, :3], members[1])
    assert not done.any() and info == {}
    again, _, done, _ = env.step(torch.tensor(actions))
    assert done.tolist() == (actions[:, 0] > 1).tolist()
    np.testing.assert_allclose(again, reached + actions[:, :1], atol=0.5)
    with pytest.raises(CheckpointError, match="members=2, but the config has 3"):
        LeaEnv(config | {"members": 3}).load()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"with_reward": False}, "reward_fn"),
        ({"member": 2}, "Did you mean 'members'"),
        ({"state_dim": 0}, "state_dim"),
        ({"action_min": -1}, "Give both"),
    ],
)
def test_a_learned_envs_bad_config_is_refused(change, message):
    with pytest.raises(ConfigError, match=message):
        LeaEnv(LEARNED | change)


def test_mopp_needs_a_fitted_env_and_leaves_it_alone():
    with pytest.raises(PipelineError, match="neither fitted nor loaded"):
        make("mopp", env=LeaEnv(LEARNED))
    waiting = make("mopp", env=LeaEnv(LEARNED), train_data=None)
    with pytest.raises(PipelineError, match="neither fitted nor loaded"):
        waiting.test_policies["main"](STEPS[0])

    agent = make("mopp")
    before = tensors(agent._env._dynamics)
    train(agent, 3).save("agent")
    torch.testing.assert_close(tensors(agent._env._dynamics), before, rtol=0, atol=0)
    waiting.restore("agent")
    np.testing.assert_array_equal(waiting.test_policies["main"](STEPS[0]), agent.test_policies["main"](STEPS[0]))


def test_mopp_keeps_a_plan_for_each_env_until_it_is_reset():
    act = train(make("mopp"), 3).test_policies["main"]
    first, second = act(STEPS[0]), act(STEPS[0])
    assert (first != second).any(1).all()
    act.reset([0, 4])
    assert np.flatnonzero((act(STEPS[0]) == first).all(1)).tolist() == [0, 4]


def test_mopp_plans_with_the_envs_functions_and_is_not_restored_without_them():
    def agent_for(sign):
        torch.manual_seed(0)
        env = env_of("mopp", reward_fn=lambda previous, s, a, following: sign * 100 * a[:, 0])
        return make("mopp", env=env, use_value_fn=False, maxq=False, beta=0)

    up, down = agent_for(1), agent_for(-1)
    assert (up.test_policies["main"](STEPS[0])[:, 0] >= down.test_policies["main"](STEPS[0])[:, 0]).all()
    assert up.test_policies["main"](STEPS[0])[:, 0].mean() > down.test_policies["main"](STEPS[0])[:, 0].mean() + 0.1
    up.save("agent")
    model = {"model_name": "mopp", "mopp": {"hyper_params": hyper_params("mopp")}}
    with pytest.raises(CheckpointError, match="planned with a reward_fn"):
        make_agent({"model_config": {"model": model, "train": {"agent_ckpt_dir": "agent"}}}, restore_agent=True)


def test_fqe_bootstraps_on_the_policy_and_not_on_the_logged_action():
    rng = np.random.default_rng(0)
    (action, later), state = rng.uniform(-1, 1, (2, 500, 1)), np.zeros((500, 1))
    data = buffer_of({"state": state, "action": action, "next_state": state, "next_action": later, "reward": action})
    torch.manual_seed(0)
    fqe = FQE(lambda s: torch.full((len(s), 1), 0.5), 1, 1, data, ([32], 2), ("adam", 1e-2), 64, 0, 10, 1, 0.75)
    # Q(a) = a + 0.75 * Q(0.5), so Q(0.5) = 2 and Q(-1) = 0.5. Logged next actions would give Q(a) = a.
    assert train(fqe, 250).estimate() == pytest.approx(2, abs=0.1)
    np.testing.assert_allclose(fqe.get_q(state[:2], [[0.5], [-1]]), [2, 0.5], atol=0.1)
    assert fqe.global_step == 250


def test_fqe_averages_over_the_starts_of_episodes():
    # Episodes of two steps that pay the action, 1 or 2. Always taking 2 is worth 2 + 0.5 * 2 at first, and then 2.
    time, action = np.tile(np.float32([0, 1]), 50)[:, None], np.random.default_rng(0).integers(1, 3, 100)
    rows = {"obs": time, "next_obs": time + 1, "action": action, "reward": action, "terminated": time[:, 0] == 1}
    dataset = Dataset.from_columns(rows, action_space=spaces.Discrete(2, start=1))
    torch.manual_seed(0)
    settings = {"optimizers": ("adamax", 1e-2), "update_freq": 20, "discount": 0.5, "batch_size": 32}
    fqe = train(FQE(lambda s: np.full(len(s), 2), 1, 1, dataset, ([32],), **settings), 250)
    assert fqe.estimate() == pytest.approx(3, abs=0.1)
    assert fqe.estimate([[1.0]]) == pytest.approx(2, abs=0.1)
