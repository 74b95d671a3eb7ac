import numpy as np
import pytest
import torch
from gymnasium import spaces

from ding_like.config import compile_config, load_config
from ding_like.data import DequeBuffer
from ding_like.envs import make_env
from ding_like.framework import middleware as stock
from ding_like.policy import DQNPolicy, PPOPolicy
from ding_like.recipes import train
from ding_like.reward_model import RndRewardModel
from ding_like.utils import Batch, ConfigError, PipelineError, set_pkg_seed
from tests.entry.support import TINY, TINY_PPO, rows_of
from tests.framework.support import run

RND = {"hidden_size_list": [16, 8], "update_per_collect": 2, "batch_size": 8}
SEQUENCES = {"r2d2": {"burnin_step": 1, "learn_unroll_len": 3, "nstep": 2}, "impala": {"unroll_len": 4}}


def steps(next_obs, reward=0.0):
    next_obs = np.array(next_obs, np.float32).reshape(len(next_obs), -1)
    rows = len(next_obs)
    columns = {"action": np.zeros(rows, np.int64), "reward": np.full(rows, reward), "done": np.arange(rows) == rows - 1}
    return Batch(obs=np.zeros_like(next_obs), next_obs=next_obs, **columns)


def by_hand(**settings):
    """A model whose error on x is x squared, in units of 2."""
    model = RndRewardModel({"obs_shape": 1, "hidden_size_list": [1], "obs_norm": False} | settings)
    with torch.no_grad():
        for network, slope in ((model.networks.model, 0), (model.networks.target, 1)):
            network[1].weight.fill_(slope)
            network[1].bias.zero_()
        model.networks.mean_square.fill_(4)
        model.networks.optimizer.step_count.fill_(1)
    return model


@pytest.mark.parametrize(("kind", "rewards"), [("add", [2.05, 2.2, 2.5]), ("assign", [0.5, 2, 5]), ("new", [2, 2, 2])])
def test_the_bonus_is_the_scaled_error_on_the_next_observation(kind, rewards):
    model = by_hand(intrinsic_reward_type=kind, intrinsic_reward_weight=0.1, extrinsic_reward_norm_max=4)
    # Errors 1, 4 and 100 give bonuses 0.5, 2 and, capped, 5. The env's 8 becomes 8 / 4.
    data = steps([1, 2, 10], reward=8)
    changed = model.estimate(data)
    assert changed.reward.tolist() == pytest.approx(rewards)
    assert kind != "new" or changed.intrinsic_reward.tolist() == [0.5, 2, 5]
    assert [row.reward.item() for row in model.estimate(list(data))] == pytest.approx(rewards)
    changed.next_obs += 1
    assert (data.reward.tolist(), data.next_obs.flatten().tolist()) == ([8, 8, 8], [1, 2, 10])


def test_the_loss_is_the_mean_squared_error_and_moves_the_unit():
    model = by_hand(update_per_collect=1)
    model.collect_data(steps([3]))
    model.train()
    # The error is 9. This is the second update, so the mean square is (4 + 81) / 2.
    assert (model.metrics["rnd_loss"], model.networks.mean_square.item()) == (9, 42.5)
    assert model.networks.target[1].weight.item() == 1 and model.networks.model[1].weight.item() > 0
    model.clear_data()
    with pytest.raises(PipelineError, match="collect_data"):
        model.train()


@pytest.mark.parametrize("buffers", ["one", "list", "dict"])
def test_an_n_step_row_gets_the_discounted_bonuses_of_its_whole_window(buffers):
    policy = {"type": "dqn", "nstep": 2, "discount_factor": 0.5, "model": {"obs_shape": 1, "action_shape": 2}}
    cfg, buffer = load_config({"version": 1, "policy": policy}), DequeBuffer(300)
    for _ in range(100):
        buffer.push(steps([1, 2, 3], reward=10))
    source = {"one": buffer, "list": [(buffer, 0.5), (buffer, 0.5)], "dict": {"a": buffer, "b": buffer}}[buffers]
    learner = stock.OffPolicyLearner(cfg, DQNPolicy(cfg.policy), source, by_hand(intrinsic_reward_weight=1))
    if buffers == "dict":
        learner.use(lambda ctx: setattr(ctx, "train_data", Batch.concatenate(list(ctx.train_data.values()))))
    batch = run(learner).train_data
    # Bonuses 0.5, 2 and 4.5: 10.5 + 0.5 * 12 = 16.5, then 12 + 0.5 * 14.5 = 19.25, and the last step alone.
    assert set(zip((batch.index % 3).tolist(), batch.reward.tolist(), strict=True)) == {
        (0, 16.5),
        (1, 19.25),
        (2, 14.5),
    }
    assert {item.data.reward.item() for item in buffer} == {10}
    with pytest.raises(PipelineError, match="inside a window"):
        stock.reward_estimator(cfg, by_hand())


def test_the_rows_of_a_sequence_get_their_own_bonus():
    model = {"obs_shape": 1, "action_shape": 2}
    cfg = load_config(
        {"version": 1, "policy": {"type": "r2d2", "nstep": 3, "model": model, "learn": {"batch_size": 2}}}
    )
    buffer = DequeBuffer(1000)
    for _ in range(100):
        buffer.push(steps([1, 2, 3]))
    fetcher = stock.offpolicy_data_fetcher(cfg, buffer)
    ctx = run(lambda ctx: fetcher.fetch(ctx) and None, stock.reward_estimator(cfg, by_hand(intrinsic_reward_weight=2)))
    assert torch.equal(ctx.train_data.reward, ctx.train_data.next_obs.flatten() ** 2)


def test_training_lowers_the_bonus_where_it_has_been():
    set_pkg_seed(0)
    rng = np.random.default_rng(0)
    model = RndRewardModel({"obs_shape": 2, "intrinsic_reward_type": "assign", "obs_norm_clamp_max": 5})
    model.collect_data(steps(rng.normal(1000, 1, (500, 2))))
    model.train()
    first = model.metrics["rnd_loss"]
    model.train()
    known, new = (model.estimate(steps(rng.normal(centre, 0.3, (50, 2)))).reward.mean() for centre in (1000, 1005))
    assert model.metrics["rnd_loss"] < first and new > 10 * known


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(5, start=2),
        spaces.Box(0, 255, (3, 8, 8), np.uint8),
        spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 1, (2,)), action_mask=spaces.MultiBinary(2)),
    ],
    ids=["discrete", "image", "masked dict"],
)
def test_any_space_is_taken(space):
    space.seed(0)
    model = RndRewardModel(RND, observation_space=space)
    data = Batch.of([{"next_obs": space.sample(), "reward": 0.0} for _ in range(20)])
    model.collect_data(data)
    model.train()
    assert model.estimate(data).reward.std() > 0


def test_wrong_settings_are_named():
    with pytest.raises(ConfigError, match=r"reward_model\.obs_shape, or pass observation_space"):
        RndRewardModel({"obs_shape": 3}).collect_data(steps([1]))
    with pytest.raises(ConfigError, match=r"reward_model\.obs_shape is 3"):
        train(load_config(TINY, ["reward_model.obs_shape=3"]))
    with pytest.raises(ConfigError, match=r"Did you mean 'reward_model\.learning_rate'"):
        load_config(TINY, ["reward_model.lr=1"])
    with pytest.raises(ConfigError, match="schedule with no length"):
        load_config(TINY, ["reward_model.intrinsic_reward_weight.end=0", "max_env_step=null"])
    with pytest.raises(ConfigError, match="no section reward_model"):
        RndRewardModel(load_config(TINY).reward_model)
    assert compile_config(TINY, reward_model=RndRewardModel, save_cfg=False).reward_model.obs_shape == 4


def test_a_model_that_nothing_trains_is_refused():
    def collect(ctx):
        ctx.trajectories = steps([1])

    with pytest.raises(PipelineError, match="never trained"):
        run(collect, stock.reward_estimator(load_config(TINY_PPO), by_hand()), max_step=101)


def test_the_trainer_follows_the_weights_schedule_and_clears_the_data():
    def collect(ctx):
        ctx.trajectories, ctx.env_step = steps([1, 2]), ctx.env_step + 16

    model = by_hand(intrinsic_reward_weight={"start": 1, "end": 0}, clear_buffer_per_iters=2, update_per_collect=1)
    ctx = run(collect, stock.trainer(load_config(TINY), model), max_step=3)
    assert (model.weight, len(model.seen), model.trainings, ctx.train_iter) == (1 - 48 / 64, 2, 3, 0)


def test_the_estimator_after_gae_is_refused():
    def collect(ctx):
        pass

    collect.writes = ("trajectories",)
    cfg = load_config(TINY_PPO)
    with pytest.raises(PipelineError, match="before gae_estimator"):
        run(collect, stock.gae_estimator(cfg, PPOPolicy(cfg.policy)), stock.reward_estimator(cfg, by_hand()))


@pytest.mark.parametrize(
    "algorithm", ["dqn", "ppo", "r2d2", *(pytest.param(name, marks=pytest.mark.slow) for name in ("a2c", "impala"))]
)
def test_the_bonus_reaches_the_policy_but_not_the_logged_returns(algorithm):
    policy = {"type": algorithm, "model": TINY["policy"]["model"], "learn": {"batch_size": 8}}
    policy["collect"] = {"n_sample": 8 if algorithm in SEQUENCES else 32}
    policy |= SEQUENCES.get(algorithm, {})

    def weights(name, reward_model):
        config = TINY | {"exp_name": name, "max_env_step": 128, "policy": policy, "reward_model": reward_model}
        cfg = load_config(config, ["env.n_evaluator_episode=0", "runtime.executor=eager"])
        return torch.cat([each.flatten() for each in train(cfg).model.parameters()])

    plain = weights("plain", None)
    assert torch.equal(plain, weights("zero", RND | {"intrinsic_reward_weight": 0}))
    assert not torch.equal(plain, weights("bonus", RND | {"intrinsic_reward_weight": 1}))
    assert all(row["episode_return"] == row["episode_length"] for row in rows_of("bonus", "episode"))
    assert all(row["rnd_loss"] > 0 and row["rnd_bonus_max"] > 0 for row in rows_of("bonus", "train"))
    assert rows_of("bonus", "episode") and rows_of("bonus", "train")


def test_sparse_mountain_car_pays_only_at_the_goal():
    env = make_env(load_config("mountaincar_rnd").env)
    env.reset(seed=0)
    assert [env.step(1)[1:4] for _ in range(200)] == 199 * [(0, False, False)] + [(0, False, True)]
    obs, outcomes = env.reset(seed=0)[0], [(0, False, False)]
    while not any(outcomes[-1]):
        obs, *outcome, _ = env.step(2 * int(obs[1] > 0))
        outcomes.append(outcome)
    assert outcomes[-1] == [1, True, False]


@pytest.mark.slow
def test_the_bonus_drives_the_car_to_the_goal():
    overrides = ["exp_name=run", "runtime.executor=eager", "runtime.threads=1", "max_env_step=40000", "seed=10"]
    train(load_config("mountaincar_rnd", overrides))
    assert rows_of("run", "eval")[-1]["episode_return_mean"] >= 0.8
