import gymnasium
import numpy as np
import pytest
import torch

from ding_like.config import load_config
from ding_like.data import DequeBuffer
from ding_like.data.buffer.middleware import PriorityExperienceReplay
from ding_like.envs import DingEnvWrapper
from ding_like.framework import middleware as stock
from ding_like.policy import DQNPolicy
from ding_like.recipes import train
from ding_like.reward_model import HerRewardModel
from ding_like.utils import Batch, ConfigError, PipelineError
from dizoo.bitflip import BitFlipEnv
from tests.entry.support import rows_of
from tests.framework.support import run
from tests.reward_model.goal_envs import OneAtATime, Reach, ReadsInfo, Stay

SMALL = ("exp_name=run", "runtime.executor=eager", "runtime.threads=1")
FINAL = {"her_strategy": "final"}


def walk(places, goal, terminated=False, paid=0.0):
    """An episode through `places`, whose observations are (place, goal)."""
    obs, last = np.array([[place, goal] for place in places], np.float32), np.arange(len(places) - 1) == len(places) - 2
    return Batch(
        obs=obs[:-1],
        next_obs=obs[1:].copy(),
        action=np.zeros(len(last), np.int64),
        reward=last * paid,
        terminated=last & terminated,
        truncated=last & (not terminated),
    )


def as_goal_dict(episode, reward):
    def split(obs):
        return {"observation": obs.copy(), "achieved_goal": obs[:, [0, 0]], "desired_goal": obs[:, [1, 1]]}

    arrays = episode.arrays
    return Batch(arrays | {"obs": split(arrays["obs"]), "next_obs": split(arrays["next_obs"]), "reward": reward})


def drawn(episode, her=FINAL, *overrides, env=None):
    cfg = load_config(
        {"version": 1, "policy": {"type": "dqn", "discount_factor": 0.5, "learn": {"batch_size": 120}}}, overrides
    )
    buffer = DequeBuffer(1000)
    for _ in range(120):
        buffer.push(episode)
    batch = run(stock.her_data_enhancer(cfg, buffer, HerRewardModel(her, env=env))).train_data
    assert torch.equal(buffer[0].data.reward, episode[0].reward)
    return batch


def table(batch):
    """Return the distinct rows as (*obs, *next_obs, reward, discount)."""
    return set(map(tuple, torch.column_stack([batch.obs, batch.next_obs, batch.reward, batch.discount]).tolist()))


def test_a_relabelled_success_ends_the_episode_and_a_time_limit_does_not():
    batch = drawn(walk([0, 1, 2], goal=9), FINAL | {"her_replay_k": 3})
    assert table(batch[:90]) == {(0, 2, 1, 2, 0, 0.5), (1, 2, 2, 2, 1, 0)}  # 3 rows in 4 of 120.
    assert table(batch[90:]) == {(0, 9, 1, 9, 0, 0.5), (1, 9, 2, 9, 0, 0.5)}


def test_a_success_that_misses_its_new_goal_bootstraps():
    batch = drawn(walk([0, 1, 2], goal=2, terminated=True, paid=1), {"her_strategy": "episode"})
    assert table(batch[:60]) == {(0, 1, 1, 1, 1, 0), (0, 2, 1, 2, 0, 0.5), (1, 1, 2, 1, 0, 0.5), (1, 2, 2, 2, 1, 0)}
    assert torch.equal(batch.terminated, batch.discount == 0)


def test_a_crash_stays_terminal_under_any_goal():
    assert (1, 1, 2, 1, 0, 0) in table(drawn(walk([0, 1, 2], goal=9, terminated=True), {"her_strategy": "episode"}))


def test_ignore_done_bootstraps_after_a_relabelled_success():
    assert (1, 2, 2, 2, 1, 0.5) in table(drawn(walk([0, 1, 2], 9), FINAL, "policy.learn.ignore_done=true"))


def test_episode_size_and_sample_per_episode_set_the_batch():
    assert len(drawn(walk([0, 1, 2], 9), {"episode_size": 5, "sample_per_episode": 3})) == 15


@pytest.mark.parametrize(
    ("env", "settings", "discount"),
    [(Reach(), {}, 0), (Stay(), {}, 0.5), (DingEnvWrapper(Reach()), {"success_terminates": False}, 0.5)],
)
def test_a_goal_env_pays_by_its_own_rule(env, settings, discount):
    # 0.5 is within 0.1 of the last place on both axes together: sqrt(2) * 0.0625 = 0.088.
    batch = drawn(as_goal_dict(walk([-1, 0, 0.5, 0.5625], 1), np.full(3, -1)), FINAL | settings, env=env)[:60]
    assert batch.obs.desired_goal.unique().tolist() == batch.next_obs.desired_goal.unique().tolist() == [0.5625]
    found = torch.column_stack([batch.next_obs.achieved_goal[:, 0], batch.reward, batch.discount]).tolist()
    assert set(map(tuple, found)) == {(0, -1, 0.5), (0.5, 0, discount), (0.5625, 0, discount)}


@pytest.mark.parametrize(
    ("env", "words"),
    [(None, "needs the env's compute_reward"), (OneAtATime(), r"gave shape \(\)"), (ReadsInfo(), "KeyError: 'paid'")],
)
def test_a_reward_rule_that_cannot_serve_is_refused(env, words):
    with pytest.raises(ConfigError, match=words):
        drawn(as_goal_dict(walk([0, 1], 9), [-1]), env=env)


def test_rewards_that_the_rule_does_not_explain_are_refused():
    with pytest.raises(ConfigError, match="paid -1 for a step that HER values at 0"):
        drawn(walk([0, 1], 9, paid=-1))
    with pytest.raises(ConfigError, match="flattened"):
        drawn(walk([0, 1], 9), env=gymnasium.wrappers.FlattenObservation(Reach()))


def test_a_goal_that_changes_with_each_step_is_refused():
    episode = walk([0, 1, 2], goal=9)
    swapped = Batch(episode.arrays | {key: episode.arrays[key][:, [1, 0]] for key in ("obs", "next_obs")})
    with pytest.raises(ConfigError, match=r"second half of an observation .* changes in 100%"):
        drawn(swapped)
    drawn(as_goal_dict(episode, [-1, -1]), env=Reach())
    with pytest.raises(ConfigError, match="replaces desired_goal"):
        drawn(as_goal_dict(swapped, [-1, -1]), env=Reach())


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["policy.nstep=3"], "policy.nstep=3"),
        (["policy.priority=true"], "policy.priority"),
        (["reward_model.type=rnd"], "do not combine"),
        (["policy.other.her.her_strategy=past"], "'final', 'future' or 'episode'"),
        (["env.n_bits=0"], "env.n_bits"),
    ],
)
def test_a_config_that_her_cannot_serve_is_refused(overrides, words):
    with pytest.raises(Exception, match=words):
        load_config("bitflip_her", overrides)


def test_a_pipeline_that_her_cannot_serve_is_refused():
    cfg, buffer, her = load_config("bitflip_her"), DequeBuffer(500), HerRewardModel({})
    with pytest.raises(PipelineError, match="HERLearner"):
        stock.OffPolicyLearner(cfg, DQNPolicy(cfg.policy), buffer, her)
    with pytest.raises(ConfigError, match="sequences"):
        stock.her_data_enhancer(load_config("r2d2"), DequeBuffer(10_000), her)
    with pytest.raises(PipelineError, match="priorities"):
        stock.her_data_enhancer(cfg, buffer.use(PriorityExperienceReplay(buffer)), her).on_start(None)
    with pytest.raises(ConfigError, match="action_mask"):
        her.estimate(Batch(obs={"observation": np.zeros((1, 2)), "action_mask": np.ones((1, 2))}))
    with pytest.raises(ConfigError, match=r"shape \(3,\)"):
        train(load_config("sac", [*SMALL, "env.env_id=Pendulum-v1", "policy.other.her={}"]))


@pytest.mark.parametrize("own_functions", [False, True])
def test_estimate_returns_k_relabelled_copies(own_functions):
    episode = walk([0, 1, 2], goal=9)
    functions = {
        "merge_func": lambda state, goal: torch.cat([state, goal]),
        "split_func": lambda obs: (obs[:1], obs[1:], obs[:1]),
        "goal_reward_func": lambda achieved, goal: 7.0 * (achieved == goal),
    }
    copies = HerRewardModel(FINAL | {"her_replay_k": 2}).estimate(list(episode), **(functions if own_functions else {}))
    found = [[(*row.obs.tolist(), *row.next_obs.tolist(), row.reward.item(), row.done) for row in c] for c in copies]
    assert found == 2 * [[(0, 2, 1, 2, 0, False), (1, 2, 2, 2, 7 if own_functions else 1, True)]]
    assert episode.obs[:, 1].tolist() == [9, 9] and not episode.terminated.any()


def test_estimate_takes_a_reward_function_alone_for_a_goal_dict():
    her = HerRewardModel(FINAL | {"sample_per_episode": 5}, env=Reach())
    (rows,) = her.estimate(as_goal_dict(walk([0, 1], 9), [-1]), goal_reward_func=lambda achieved, goal: 3.0)
    assert [(row.obs.desired_goal.tolist(), row.reward.item()) for row in rows] == 5 * [([1, 1], 3)]


def test_bit_flipping_pays_for_a_match_and_truncates_after_n_steps():
    env = BitFlipEnv({"n_bits": 4})
    env.seed(0)
    for _ in range(20):
        state, goal = env.reset().reshape(2, 4)
        *before, last = (env.step(bit) for bit in np.flatnonzero(state != goal))
        assert not any(step.done or step.reward for step in before)
        assert (last.reward, last.done, last.info["TimeLimit.truncated"]) == (1, True, False)
    while (np.diff(env.reset().reshape(2, 4), axis=0) != 0).sum() < 2:
        pass
    steps = [env.step(0) for _ in range(4)]
    assert [step.done for step in steps] == [False, False, False, True] and steps[-1].info["TimeLimit.truncated"]


def last_score(source, *overrides):
    train(load_config(source, [*SMALL, *overrides]))
    return rows_of("run", "eval")[-1]["episode_return_mean"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bitflip_her", "bitflip_dqn"])
def test_dqn_learns_twelve_bits_only_with_hindsight(name):
    score = last_score(name, "env.n_bits=12", "max_env_step=25000")
    assert score > 0.8 if name == "bitflip_her" else score < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["sac", "td3"])
def test_a_continuous_policy_learns_a_goal_env(algorithm):
    policy = {
        "type": algorithm,
        "discount_factor": 0.9,
        "random_collect_size": 500,
        "model": {"actor_head_hidden_size": 64, "critic_head_hidden_size": 64},
        "collect": {"n_sample": 8},
        "learn": {"batch_size": 128, "update_per_collect": 4},
        "other": {"her": {"her_replay_k": 4}},
    }
    if algorithm == "sac":
        policy["learn"] |= {"learning_rate_q": 3e-3, "learning_rate_policy": 3e-3, "learning_rate_alpha": 3e-3}
    else:
        policy["learn"] |= {"learning_rate_critic": 3e-3, "learning_rate_actor": 1e-3}
    policy["learn"]["target_theta"] = 0.05
    env = {"env_id": "tests.reward_model.goal_envs:Reach", "collector_env_num": 4, "n_evaluator_episode": 50}
    # Never arriving returns -10, and a straight walk about -2.
    assert last_score({"version": 1, "max_env_step": 7000, "env": env, "policy": policy}) > -4.5
