"""Scripts in the forms that DI-engine's users have, with only their imports changed."""

# ruff: noqa: C408 (configs are written as their users write them)

import importlib
import json
import logging
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from ding_like import model as models
from ding_like import policy as policies
from ding_like.config import compile_config
from ding_like.data import DequeBuffer
from ding_like.data.buffer.middleware import PriorityExperienceReplay
from ding_like.envs import BaseEnvManagerV2, DingEnvWrapper, EvalEpisodeReturnWrapper, SubprocessEnvManagerV2
from ding_like.framework import ding_init, task
from ding_like.framework.context import OnlineRLContext
from ding_like.framework.middleware import (
    CkptSaver,
    ContextExchanger,
    EpisodeCollector,
    HERLearner,
    ModelExchanger,
    OffPolicyLearner,
    StepCollector,
    data_pusher,
    eps_greedy_handler,
    final_ctx_saver,
    gae_estimator,
    interaction_evaluator,
    multistep_trainer,
    nstep_reward_enhancer,
    online_logger,
    termination_checker,
    trainer,
)
from ding_like.reward_model import HerRewardModel, RndRewardModel
from ding_like.utils import set_pkg_seed
from dizoo.bitflip import BitFlipEnv
from dizoo.box2d import LunarLanderEnv
from dizoo.classic_control import PendulumEnv
from tests.compat.configs import RND, pair
from tests.entry.support import slow

pytestmark = pytest.mark.filterwarnings("ignore:.*is out of date")

NAMES = {
    "framework": "task ding_init Task VoidMiddleware Context OnlineRLContext OfflineRLContext",
    "framework.context": "Context OnlineRLContext OfflineRLContext",
    "framework.wrapper": "StepTimer",
    "framework.middleware": "offpolicy_data_fetcher eps_greedy_masker reward_estimator her_data_enhancer buffer_saver",
    "config": "compile_config read_config",
    "utils": "set_pkg_seed ENV_REGISTRY POLICY_REGISTRY MODEL_REGISTRY",
    "model": "DQN C51DQN QRDQN IQN RainbowDQN DRQN VAC ContinuousQAC QAC",
    "model.template.qac": "ContinuousQAC QAC",
    "policy": "Policy RainbowDQNPolicy A2CPolicy",
    "envs": "BaseEnv BaseEnvTimestep BaseEnvManager",
}


def cartpole():
    return DingEnvWrapper(gym.make("CartPole-v0"))


def compiled(main_config, create_config, **options):
    return compile_config(main_config, create_cfg=create_config, auto=True, **options)


def managers(cfg, make, manager=BaseEnvManagerV2):
    counts = cfg.env.collector_env_num, cfg.env.evaluator_env_num
    return [manager(env_fn=[make for _ in range(count)], cfg=cfg.env.manager) for count in counts]


def run_and_check(cfg, policy, iterations=4, updates=None):
    """Run the task, and see that the script's own model moved and was saved."""
    before = {name: weight.clone() for name, weight in policy.model.named_parameters()}
    task.use(CkptSaver(policy, cfg.exp_name, train_freq=2))
    task.run(max_step=iterations)
    assert task.ctx.train_iter == policy.update_count == (updates or 2 * iterations)
    assert policy.cfg.discount_factor == 0.93
    saved = torch.load(f"{cfg.exp_name}/ckpt/final.pth.tar", map_location="cpu")["model"]
    assert not any(torch.equal(saved[name], weight.cpu()) for name, weight in before.items() if name.endswith("weight"))
    assert Path(cfg.exp_name, "ckpt/eval.pth.tar").exists() and list(Path(cfg.exp_name).glob("ckpt/iteration_*"))


def use_q_learning(cfg, policy, buffer_, make=cartpole, between=(), reward_model=None, **pushing):
    collector_env, evaluator_env = managers(cfg, make)
    task.use(interaction_evaluator(cfg, policy.eval_mode, evaluator_env))
    task.use(eps_greedy_handler(cfg))
    task.use(StepCollector(cfg, policy.collect_mode, collector_env))
    for middleware in between:
        task.use(middleware)
    task.use(data_pusher(cfg, buffer_, **pushing))
    task.use(OffPolicyLearner(cfg, policy.learn_mode, buffer_, reward_model=reward_model))


def use_ppo(cfg, policy, make):
    collector_env, evaluator_env = managers(cfg, make)
    task.use(interaction_evaluator(cfg, policy.eval_mode, evaluator_env))
    task.use(StepCollector(cfg, policy.collect_mode, collector_env))
    task.use(gae_estimator(cfg, policy.collect_mode))
    task.use(multistep_trainer(policy.learn_mode, log_freq=10))
    task.use(online_logger(train_show_freq=2))


def buffer_of(cfg):
    return DequeBuffer(size=cfg.policy.other.replay_buffer.replay_buffer_size)


@pytest.mark.parametrize("module", NAMES)
def test_the_other_promised_names_import(module):
    found = importlib.import_module(f"ding_like.{module}")
    assert [name for name in NAMES[module].split() if not hasattr(found, name)] == []


def test_dqn_and_then_a_script_that_evaluates_its_weights(caplog):
    caplog.set_level(logging.INFO)
    cfg = compiled(*pair("dqn"), save_cfg=task.router.node_id == 0)
    ding_init(cfg)
    with task.start(async_mode=False, ctx=OnlineRLContext()):
        set_pkg_seed(cfg.seed, use_cuda=cfg.policy.cuda)
        model = models.DQN(**cfg.policy.model)
        policy = policies.DQNPolicy(cfg.policy, model=model)
        assert not task.router.is_active
        task.use(ContextExchanger(skip_n_iter=1)).use(ModelExchanger(model))
        use_q_learning(cfg, policy, buffer_of(cfg))
        task.use(online_logger(train_show_freq=2))
        run_and_check(cfg, policy, iterations=20)
    assert list(Path("run").glob("events.out.tfevents*"))
    trained = task.ctx.eval_output["episode_return"]

    cfg = compiled(*pair("dqn", exp_name="scoring"))
    with task.start(async_mode=False, ctx=OnlineRLContext()):
        model = models.DQN(**cfg.policy.model)
        model.load_state_dict(torch.load("run/ckpt/final.pth.tar", map_location="cpu")["model"])
        policy = policies.DQNPolicy(cfg.policy, model=model)
        task.use(interaction_evaluator(cfg, policy.eval_mode, managers(cfg, cartpole)[1]))
        task.run(max_step=1)
    assert task.ctx.eval_output["episode_return"] == trained


def test_dqn_with_priorities():
    cfg = compiled(*pair("dqn", policy=dict(priority=True, priority_IS_weight=True)))
    with task.start(async_mode=False, ctx=OnlineRLContext()):
        buffer_ = buffer_of(cfg)
        buffer_.use(PriorityExperienceReplay(buffer_, IS_weight=True))
        policy = policies.DQNPolicy(cfg.policy, model=models.DQN(**cfg.policy.model))
        use_q_learning(cfg, policy, buffer_)
        run_and_check(cfg, policy)
    assert len({item.meta["priority"] for item in buffer_}) > 10


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    ("name", "model"), [("DQN", "DQN"), *slow(("C51", "C51DQN"), ("QRDQN", "QRDQN"), ("IQN", "IQN"))]
)
def test_n_step(name, model):
    main_config, create_config = pair(name.lower())
    main_config.policy.nstep = 3
    cfg = compiled(main_config, create_config)
    with task.start(async_mode=False, ctx=OnlineRLContext()):
        policy = getattr(policies, f"{name}Policy")(cfg.policy, model=getattr(models, model)(**cfg.policy.model))
        use_q_learning(cfg, policy, buffer_of(cfg), between=[nstep_reward_enhancer(cfg)])
        task.use(final_ctx_saver(cfg.exp_name))
        run_and_check(cfg, policy)
    assert task.ctx.train_data.reward.max() == pytest.approx(1 + 0.93 + 0.93**2)
    assert json.loads(Path("run/result.json").read_text())["env_step"] == 64


def test_dqn_with_rnd():
    main_config, create_config = pair("dqn", reward_model=dict(RND, obs_shape=4))
    cfg = compiled(main_config, dict(create_config, reward_model=dict(type="rnd"), replay_buffer=dict(type="deque")))
    with task.start(async_mode=False, ctx=OnlineRLContext()):
        policy = policies.DQNPolicy(cfg.policy, model=models.DQN(**cfg.policy.model))
        bonus = RndRewardModel(cfg.reward_model)
        use_q_learning(cfg, policy, buffer_of(cfg), between=[trainer(cfg, bonus)], reward_model=bonus)
        run_and_check(cfg, policy)
    assert task.ctx.train_data.reward.min() > 1


@pytest.mark.slow
def test_dqn_with_her_learns():
    her = dict(her_strategy="future", episode_size=16, sample_per_episode=4)
    changes = dict(collect=dict(n_episode=8), learn=dict(update_per_collect=8), other=dict(her=her))
    main_config, create_config = pair("dqn", "bitflip", policy=changes, env=dict(n_evaluator_episode=40))
    cfg = compiled(main_config, dict(create_config, replay_buffer=dict(type="episode"), collector=dict(type="episode")))
    with task.start(async_mode=False, ctx=OnlineRLContext()):
        collector_env, evaluator_env = managers(cfg, lambda: BitFlipEnv(cfg.env))
        set_pkg_seed(cfg.seed, use_cuda=cfg.policy.cuda)
        policy, buffer_ = policies.DQNPolicy(cfg.policy, model=models.DQN(**cfg.policy.model)), buffer_of(cfg)
        task.use(interaction_evaluator(cfg, policy.eval_mode, evaluator_env))
        task.use(eps_greedy_handler(cfg))
        task.use(EpisodeCollector(cfg, policy.collect_mode, collector_env))
        task.use(data_pusher(cfg, buffer_))
        task.use(HERLearner(cfg, policy.learn_mode, buffer_, HerRewardModel(cfg.policy.other.her, cfg.policy.cuda)))
        task.run(max_step=150)
    assert len(task.ctx.train_data) == 64 and task.ctx.last_eval_value >= 0.85


def test_r2d2():
    cfg = compiled(*pair("r2d2"))
    with task.start(async_mode=False, ctx=OnlineRLContext()):
        policy, buffer_ = policies.R2D2Policy(cfg.policy, model=models.DRQN(**cfg.policy.model)), buffer_of(cfg)
        use_q_learning(cfg, policy, buffer_, between=[nstep_reward_enhancer(cfg)], group_by_env=True)
        run_and_check(cfg, policy)
    # Four collections of 4 sequences of 2 + 6 steps, in a buffer whose size counts steps.
    assert (task.ctx.env_step, len(buffer_)) == (128, 100)
    assert (policy.cfg.learn.target_theta, policy.cfg.learn.target_update_freq) == (0.02, None)
    groups = buffer_.view().sample(3, groupby="env", unroll_len=8, replace=True)
    assert len(policy.learn_mode.forward([[item.data for item in group] for group in groups])["priority"]) == 3


@pytest.mark.slow
def test_impala_in_workers():
    pytest.importorskip("Box2D")
    cfg = compiled(*pair("impala", "lunarlander"))
    ding_init(cfg)
    with task.start(async_mode=False, ctx=OnlineRLContext()):
        collector_env, evaluator_env = managers(cfg, lambda: LunarLanderEnv(cfg.env), SubprocessEnvManagerV2)
        replay = cfg.policy.other.replay_buffer
        buffer_ = DequeBuffer(size=replay.replay_buffer_size, sliced=replay.sliced)
        policy = policies.IMPALAPolicy(cfg.policy, model=models.VAC(**cfg.policy.model))
        task.use(interaction_evaluator(cfg, policy.eval_mode, evaluator_env))
        task.use(StepCollector(cfg, policy.collect_mode, collector_env, random_collect_size=50))
        task.use(data_pusher(cfg, buffer_, group_by_env=True))
        task.use(OffPolicyLearner(cfg, policy.learn_mode, buffer_))
        task.use(online_logger(train_show_freq=2))
        task.use(termination_checker(max_env_step=9e1))
        run_and_check(cfg, policy, iterations=10, updates=3 * 4)  # Collections of 50, 20 and 20 steps.
    assert policy.cfg.learn.grad_clip_value == 3


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("name", ["SAC", *slow("DDPG", "TD3")])
def test_continuous_control(name):
    cfg = compiled(*pair(name.lower()))
    with task.start(async_mode=False, ctx=OnlineRLContext()):
        collector_env, evaluator_env = managers(cfg, lambda: PendulumEnv(cfg.env))
        policy, buffer_ = getattr(policies, f"{name}Policy")(cfg.policy, models.QAC(**cfg.policy.model)), buffer_of(cfg)
        task.use(interaction_evaluator(cfg, policy.eval_mode, evaluator_env))
        task.use(StepCollector(cfg, policy.collect_mode, collector_env, cfg.policy.random_collect_size))
        task.use(data_pusher(cfg, buffer_))
        task.use(OffPolicyLearner(cfg, policy.learn_mode, buffer_))
        run_and_check(cfg, policy)
    assert task.ctx.env_step == 40 + 3 * 8 and len(policy.model.critic) == (1 if name == "DDPG" else 2)


@pytest.mark.parametrize(("env", "env_id"), [("cartpole", "CartPole-v0"), ("lunarlander", "LunarLander-v2")])
def test_ppo(env, env_id):
    if env == "lunarlander":
        pytest.importorskip("Box2D")
    cfg = compiled(*pair("ppo", env))
    ding_init(cfg)
    with task.start(async_mode=False, ctx=OnlineRLContext()):
        policy = policies.PPOPolicy(cfg.policy, model=models.VAC(**cfg.policy.model))
        use_ppo(cfg, policy, lambda: DingEnvWrapper(gym.make(env_id)))
        run_and_check(cfg, policy, updates=4 * 2 * 2)


class Dials(gym.Env):
    """In Gym's old style. An episode is one step, which pays if the action is the sign of a dial."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict(
        panel=spaces.Dict(dial=spaces.Box(-1, 1, (1,), np.float32)), photo=spaces.Box(0, 255, (3, 3, 2), np.uint8)
    )

    def reset(self):
        self.dial = np.random.choice([-1, 1], 1).astype(np.float32)
        return {"panel": {"dial": self.dial}, "photo": np.full((3, 3, 2), 200, np.uint8)}

    def step(self, action):
        reward = float(action == (self.dial[0] > 0))
        return self.reset(), reward, True, {}


class DialsEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.dial, self.photo = nn.Linear(1, 7), nn.Linear(18, 4)

    def forward(self, obs):
        return torch.cat([self.dial(obs["panel"]["dial"].unsqueeze(-1)), self.photo(obs["photo"].flatten(1))], 1)


def test_ppo_learns_from_nested_observations_of_an_old_env_that_the_config_does_not_name():
    main_config, create_config = pair("ppo", env=dict(n_evaluator_episode=20))
    main_config.policy.model.obs_shape = dict(panel=dict(dial=()), photo=(3, 3, 2))
    del create_config["env"]
    cfg = compiled(main_config, create_config)
    ding_init(cfg)
    with task.start(async_mode=False, ctx=OnlineRLContext()):
        policy = policies.PPOPolicy(cfg.policy, model=models.VAC(encoder=DialsEncoder(), **cfg.policy.model))
        use_ppo(cfg, policy, lambda: DingEnvWrapper(Dials(), cfg={"env_wrapper": [EvalEpisodeReturnWrapper]}))
        run_and_check(cfg, policy, iterations=8, updates=8 * 2 * 2)
    assert task.ctx.last_eval_value == 1
