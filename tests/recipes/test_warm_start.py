"""`init_from` begins with the policy that was saved."""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import ding_like
from ding_like import recipes
from ding_like.config import compile_config, load_config, save_config
from ding_like.envs import create_env_manager
from ding_like.framework import OnlineRLContext, ding_init, task
from ding_like.framework import middleware as mw
from ding_like.model import VAC
from ding_like.policy import PPOPolicy
from ding_like.policy.checkpoint import read_checkpoint
from ding_like.utils import CheckpointError, ConfigError

QUIET = ["runtime.executor=eager", "runtime.progress=false", "env.n_evaluator_episode=0"]
CARTPOLE = "env.env_id=CartPole-v1"
NARROW = ["policy.model.actor_head_hidden_size=8", "policy.model.critic_head_hidden_size=8"]
TAKEN = []


class Valve(gymnasium.Env):
    """Always shows the same, and notes the actions that it gets."""

    observation_space = gymnasium.spaces.Box(-1, 1, (2,))

    def __init__(self, low=-1.0, high=1.0):
        self.action_space = gymnasium.spaces.Box(low, high, (1,))

    def reset(self, *, seed=None, options=None):
        return np.float32([0.5, -0.5]), {}

    def step(self, action):
        TAKEN.append(float(action[0]))
        return np.float32([0.5, -0.5]), 0.0, False, True, {}


def valve(low, high):
    return f"env.env_id={__name__}:Valve", f"env.kwargs={{low: {low}, high: {high}}}"


def train(source, name, *overrides):
    steps = [] if any(each.startswith(("max_", "data.")) for each in overrides) else ["max_env_step=8"]
    return recipes.train(load_config(source, [*QUIET, f"exp_name={name}", *steps, *overrides]))


def saved(name):
    return load_config(f"{name}/config.yaml").policy


def clone(name, low, high, *overrides):
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.uniform(-1, 1, (40, 2)), np.linspace(low, high, 40), rng.random(40)])
    np.savetxt(f"{name}.csv", rows, delimiter=",", header="obs_0,obs_1,action,reward", comments="")
    return train("bc", name, f"data.path={name}.csv", "max_train_iter=1", "ope.method=none", *overrides)


def actions(run):
    act = ding_like.load_policy(run)
    return np.array([act(obs) for obs in np.random.default_rng(1).uniform(-1, 1, (10, 2))])


@pytest.mark.parametrize("algorithm", ["sac", pytest.param("td3", marks=pytest.mark.slow)])
def test_actions_and_their_values_stay_in_the_envs_units_under_wider_bounds(algorithm):
    first = train(algorithm, "a", *valve(1, 2), *NARROW)
    second = train(algorithm, "b", *valve(-4, 6), "init_from=a")
    train(algorithm, "c", *valve(-10, 6), "init_from=b")
    assert actions("b") == pytest.approx(actions("a"), abs=1e-5)
    assert actions("c") == pytest.approx(actions("a"), abs=1e-5)
    # An action of 1.75 is 0.5 between 1 and 2, and 0.15 between -4 and 6.
    obs = torch.ones(1, 2)
    before = first.q_values(first.model, obs, torch.tensor([[0.5]]))
    torch.testing.assert_close(second.q_values(second.target_model, obs, torch.tensor([[0.15]])), before)


@pytest.mark.slow
def test_a_clone_keeps_its_actions_in_an_env_and_on_another_log():
    clone("a", 0.2, 0.6)
    TAKEN.clear()
    train("sac", "b", *valve(-3, 3), "init_from=a", "max_env_step=40")
    assert actions("b") == pytest.approx(actions("a"), abs=1e-4)
    assert np.std(TAKEN) < 0.3  # Uniform actions would have 1.7.
    clone("c", 0.4, 0.9, "init_from=a", "policy.learn.learning_rate=1e-12")
    assert actions("c") == pytest.approx(actions("a"), abs=1e-5)


@pytest.mark.parametrize(("algorithm", "bounds"), [("sac", (0, 1)), ("ppo", (-2, 2))])
def test_actions_that_cannot_be_kept_are_refused(algorithm, bounds):
    few = ["policy.collect.n_sample=8"]
    train(algorithm, "a", *valve(-1, 1), *few)
    with pytest.raises(CheckpointError, match="cannot keep its actions"):
        train(algorithm, "b", *valve(*bounds), *few, "init_from=a")
    assert not Path("b/config.yaml").exists()


def test_what_the_values_depend_on_is_kept_unless_the_user_sets_it():
    first = ["policy.discount_factor=0.8", "policy.nstep=2", "policy.reward_norm=true", "policy.model.v_max=7"]
    train("c51", "a", CARTPOLE, *first)
    train("c51", "b", CARTPOLE, "init_from=a")
    kept = saved("b")
    assert (kept.discount_factor, kept.nstep, kept.reward_norm, kept.model.v_max) == (0.8, 2, True, 7)

    # 0.99 is also the default, and yet it is the user's choice.
    policy = train("c51", "c", CARTPOLE, "init_from=a", "policy.discount_factor=0.99", "policy.model.v_max=20")
    assert (policy.settings.discount_factor, policy.settings.nstep, policy.model.support[-1]) == (0.99, 2, 20)
    with pytest.raises(CheckpointError, match=r"policy\.obs_norm=false"):
        train("c51", "d", CARTPOLE, "init_from=a", "policy.obs_norm=true")


@pytest.mark.slow
def test_exploration_starts_at_its_end_unless_the_user_asks():
    own = {"type": "dqn", "random_collect_size": 50, "other": {"eps": {"start": 0.9, "end": 0.02}}}
    save_config({"env": {"env_id": "CartPole-v1"}, "policy": own}, "own.yaml")
    train("own.yaml", "a")
    train("own.yaml", "b", "init_from=a")
    assert (saved("b").other.eps.start, saved("b").transition_with_policy_data) == (0.02, True)
    train("own.yaml", "c", "init_from=a", "policy.other.eps.start=0.9", "policy.transition_with_policy_data=false")
    assert (saved("c").other.eps.start, saved("c").transition_with_policy_data) == (0.9, False)

    shutil.rmtree("a")
    train("own.yaml", "b", "init_from=a", "runtime.resume=true", "max_env_step=16")
    assert (saved("b").other.eps.start, saved("b").transition_with_policy_data) == (0.02, True)


@pytest.mark.slow
def test_the_learned_temperature_goes_with_the_critics():
    quick = ["policy.random_collect_size=4", "policy.learn.batch_size=4", "policy.learn.learning_rate_alpha=0.1"]
    learned = train("sac", "a", *valve(-1, 1), *NARROW, *quick).log_alpha.exp().item()
    assert learned != pytest.approx(0.2, abs=0.01)
    assert train("sac", "b", *valve(-1, 1), "init_from=a").log_alpha.exp().item() == learned
    assert train(
        "sac", "c", *valve(-1, 1), "init_from=a", "policy.learn.alpha=0.5"
    ).log_alpha.exp().item() == pytest.approx(0.5)


def run_script(cfg):
    """Return the weights that the first iteration finds."""
    found = {}
    with task.start(ctx=OnlineRLContext()):
        policy = PPOPolicy(cfg.policy, model=VAC(**cfg.policy.model))
        task.use(lambda ctx: found.update({key: value.clone() for key, value in policy.model.state_dict().items()}))
        task.use(mw.StepCollector(cfg, policy.collect_mode, create_env_manager(cfg.env, "collector")))
        task.use(mw.gae_estimator(cfg, policy.collect_mode)).use(mw.multistep_trainer(policy.learn_mode))
        task.run(max_step=1)
    return found


def test_a_script_starts_from_the_saved_weights_or_is_told_why_it_cannot():
    settings = [*QUIET, CARTPOLE, "policy.collect.n_sample=8"]
    train("ppo", "a", CARTPOLE, "policy.collect.n_sample=8", "policy.model.encoder_hidden_size_list=[5]")
    weights = read_checkpoint(Path("a/ckpt/final.pth.tar"))["model"]

    cfg = load_config("ppo", [*settings, "exp_name=b"])
    cfg.init_from = "a"
    ding_init(cfg)
    torch.testing.assert_close(run_script(cfg), dict(weights))
    cfg = compile_config("ppo", overrides=[*settings, "exp_name=c", "init_from=a"])
    torch.testing.assert_close(run_script(cfg), dict(weights))
    with pytest.raises(ConfigError, match=r"init_from sets .* call ding_init"):
        run_script(load_config("ppo", [*settings, "init_from=a"]))
