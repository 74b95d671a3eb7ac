"""The updates of R2D2, recurrent PPO and IMPALA, and who remembers what. `Adder` makes each state a plain sum."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from ding_like.data import DequeBuffer
from ding_like.envs import BaseEnvTimestep, create_env_manager
from ding_like.executor.eager import at_step
from ding_like.framework import middleware as stock
from ding_like.policy import IMPALAPolicy, R2D2Policy, RecurrentPPOPolicy
from ding_like.utils import Batch
from ding_like.utils.errors import ConfigError, PipelineError
from tests.framework.support import Watch, collecting, config, counters, policy_for, run
from tests.policy.test_variants import bound

NUMBER = spaces.Box(-np.inf, np.inf, (1,), np.float32)


class Adder(nn.Module):
    """The state is the sum of the episode's observations. The actions are worth once and twice that."""

    state_size = 1

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(()))

    def encode(self, obs):
        return self.gain * obs

    def step(self, encoded, state):
        return state + encoded, state + encoded

    def decode(self, features):
        return {"logit": torch.cat([features, 2 * features], 1), "value": features}


def steps(obs, end="truncated", **columns):
    """One episode's rows, which pay 1 for action 0. Each observation is followed by the next number."""
    obs, ended = np.float32(obs)[:, None], np.arange(len(obs)) == len(obs) - 1
    flags = {name: ended & (name == end) for name in ("terminated", "truncated")}
    given = {"action": np.zeros(len(obs), int), "reward": np.ones(len(obs)), "prev_state": np.zeros_like(obs)}
    return Batch(given | columns, obs=obs, next_obs=obs + 1, **flags)


def r2d2(model=None, observations=NUMBER, value_rescale=False, **cfg):
    given = {"discount_factor": 0.5, "nstep": 2, "burnin_step": 1, "learn_unroll_len": 2} | cfg
    return bound(R2D2Policy, given | {"learn": {"value_rescale": value_rescale}}, model or Adder(), observations)


@pytest.mark.parametrize("burn_in", [1, 3])
@pytest.mark.parametrize(("end", "errors"), [("truncated", (3.5, 5)), ("terminated", (-1.5, -5))])
def test_r2d2_burns_in_from_the_stored_state_and_learns_nstep_targets(burn_in, end, errors):
    # The stored 1 and the observations 0, 2, 3, 4 make the states 1, 3, 6, 10. The later stored ones are stale.
    sequence = steps([0, 2, 3], end, prev_state=np.float32([[1], [100], [100]]))
    policy = r2d2(burnin_step=burn_in)
    output = policy.learn_mode.forward([sequence])
    # Truncated: 1 + 0.5 + 0.25 * 20 - 3, and 1 + 0.5 * 20 - 6. Terminated: 1.5 - 3, and 1 - 6.
    first, second = errors
    assert output["total_loss"] == pytest.approx((first**2 + second**2) / 2)
    assert output["priority"] == pytest.approx([0.9 * 5 + 0.1 * (abs(first) + 5) / 2])


def test_r2d2_learns_from_the_observations_as_a_middleware_left_them():
    sequence = steps([1, 2])
    sequence.arrays["obs"][1] = 5
    # The states are 1, 6 and, with the final 3, 9: 1 + 0.5 + 0.25 * 18 - 1, and 1 + 0.5 * 18 - 6.
    assert r2d2().learn_mode.forward([sequence])["total_loss"] == pytest.approx((5**2 + 4**2) / 2)


def test_rows_that_were_reordered_within_a_long_episode_are_refused():
    policy, buffer = r2d2(nstep=1, burnin_step=0), DequeBuffer(8, sliced=True)
    buffer.push(steps(range(8), episode_step=np.arange(8), env_data_id=np.zeros(8, int)))
    drawn = buffer.draw_sequences(3, np.random.default_rng(0), policy.window)
    assert drawn.in_loss.all()
    with pytest.raises(PipelineError, match="nor reorder"):
        policy.learn(drawn[np.array([1, 0, 2, 3, 4, 5])])


def test_the_stored_state_survives_a_caller_who_reuses_its_array():
    state = np.float32([[2]])
    output = r2d2().explore(np.float32([[1]]), state=state, eps=0)
    state[:] = output["next_state"]
    assert (output["prev_state"].item(), state.item()) == (2, 3)


def test_r2d2s_gradient_stops_at_the_burn_in_and_weighs_each_sequence():
    policy, buffer = r2d2(), DequeBuffer(9, sliced=True)
    buffer.push(steps([1, 2, 3], episode_step=[1, 2, 3], env_data_id=[0, 0, 0]))
    drawn = buffer.draw_sequences(20, np.random.default_rng(0), policy.window, 0.5)
    start = 4 * int(drawn.arrays["episode_step"][1::4].argmax())
    policy.learn(Batch(drawn[start : start + 4].arrays, priority_IS=np.full(4, 0.5, np.float32)))
    # The errors are 3.5 and 5 again, and the values' slopes 2 and 2 + 3; through the burn-in they would be 3 and 6.
    assert policy.optimizer.first_moment.item() == pytest.approx(0.1 * 0.5 * -(3.5 * 2 + 5 * 5))


def test_r2d2_rescales_and_lets_the_online_network_choose():
    policy = r2d2(value_rescale=True)
    policy.target_model.gain.fill_(-1.003 / 6)
    # Online, action 1 is best. The target network's state is -(1 + 2) * 1.003 / 6, so it values that at -1.003, which
    # stands for -3. The target is 5.5 - 0.5 * 3 = 4, and rescaled sqrt(5) - 1 + 0.004.
    output = policy.learn_mode.forward([steps([1], reward=[5.5])])
    assert output["priority"] == pytest.approx([math.sqrt(5) - 1 + 0.004 - 1], abs=1e-5)


@pytest.mark.parametrize(("mask", "error"), [([1, 1], 3), ([1, 0], 1.5), ([0, 0], 0)])
def test_r2d2_bootstraps_from_a_legal_action(mask, error):
    policy, row = r2d2(observations=spaces.Dict(observation=NUMBER, action_mask=spaces.MultiBinary(2))), steps([1])
    for key, legal in (("obs", [1, 1]), ("next_obs", mask)):
        row[key] = {"observation": row.arrays[key], "action_mask": np.int8([legal])}
    # 1 + 0.5 * 6 - 1, then 1 + 0.5 * 3 - 1, and with no legal action 1 - 1.
    assert policy.learn_mode.forward([row])["priority"] == pytest.approx([error])


def test_impala_corrects_for_the_policy_that_acted_and_ignores_padding():
    class Uniform(Adder):
        def forward(self, obs):
            return torch.zeros(len(obs), 2), self.encode(obs)

    cfg = {"discount_factor": 0.5, "unroll_len": 4, "learn": {"lambda_": 1.0}}
    policy = bound(IMPALAPolicy, cfg, Uniform(), NUMBER)
    output = policy.learn_mode.forward([steps([0, 1], logp=np.log([1, 0.25], dtype=np.float32))])
    # The ratios are 0.5 and, clipped, 1. The TD errors are 1 + 0.5 - 0 and, from the final 2, 1 + 1 - 1. So the
    # targets lie 0.5 * 1.5 + 0.5 * 0.5 * 1 and 1 above the values, and the advantages are 0.5 * (1.5 + 0.5) and 1.
    assert (output["value_loss"], output["policy_loss"]) == pytest.approx((1, math.log(2)))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (steps([1, 2, 3, 4]), "sequences of 4 rows"),
        ([steps([1, 2, 3, 4])], "1 to 3 successive steps"),
        ([Batch.concatenate([steps([1]), steps([2])])], "of one episode"),
        (list(steps([1, 2])), "list of sequences"),
        ([steps([1], prev_state=np.zeros((1, 5)))], "prev_state, of 1 numbers"),
        ([], "no transitions"),
    ],
)
def test_data_that_is_not_in_sequences_is_refused(data, message):
    with pytest.raises(PipelineError, match=message):
        r2d2().learn_mode.forward(data)


def pipeline(kind, *overrides):
    samples = "policy.collect.n_sample=" + ("2" if kind == "r2d2" else "12")
    shape = ["policy.burnin_step=2", "policy.learn_unroll_len=4"] if kind == "r2d2" else ["policy.unroll_len=4"]
    cfg = config(f"policy.type={kind}", samples, *shape, *overrides, kind="dqn" if kind == "r2d2" else "ppo")
    return cfg, policy_for(cfg, Adder())


STATES = [0, 0, 1, 0, 0, 1, 0, 0, 1, 3, 6, 10]  # Sums of a counter's 0, 1, 2, ...: the first env ends every 3 steps.


@pytest.mark.parametrize(("kind", "warm_up"), [("r2d2", 0), ("r2d2", 12), ("recurrent_ppo", 0)])
def test_only_the_env_that_ends_is_cleared_and_evaluation_disturbs_none(kind, warm_up):
    cfg, policy = pipeline(kind, "policy.eval.evaluator.eval_freq=1")
    watch = Watch(lambda ctx: ctx.trajectories.prev_state.flatten().tolist())
    run(
        stock.interaction_evaluator(cfg, policy.eval_mode, counters({}, {})),
        *collecting(cfg, policy, counters({"length": 3}, {"length": 99}), random_collect_size=warm_up),
        watch,
        lambda ctx: setattr(ctx, "train_iter", ctx.train_iter + 1),
        max_step=2,
    )
    assert watch.seen == [STATES, [*STATES[:6], 15, 21, 28, 36, 45, 55]]


def only_minibatch(policy, batch, size):
    columns = policy.training_columns(batch, batch.arrays, is_new=False)
    order = policy.shuffled(batch, columns, size)
    assert len(order) == 1
    return {key: at_step(0, leaf) for key, leaf in policy.minibatches(batch, columns, order).items()}


def test_recurrent_ppo_trains_and_bootstraps_with_each_episodes_own_memory():
    cfg, policy = pipeline("recurrent_ppo", "policy.discount_factor=0.5", "policy.collect.gae_lambda=0")
    env = counters({"length": 3, "ending": "truncated"}, {"length": 99})
    batch = run(*collecting(cfg, policy, env), stock.gae_estimator(cfg, policy.collect_mode)).train_data
    values, next_values = [0, 1, 3, 0, 1, 3, 0, 1, 3, 6, 10, 15], [1, 3, 6, 1, 3, 6, 1, 3, 6, 10, 15, 21]
    assert batch.value.tolist() == values
    assert batch.adv.tolist() == [1 + 0.5 * after - now for now, after in zip(values, next_values, strict=True)]
    batch.arrays["prev_state"][[1, 2, 5, 7, 9, 10, 11]] = 99  # Within a stretch of 4, the state is computed anew.
    minibatch = only_minibatch(policy, batch, 12)
    _, value = policy.actor_and_critic({key: torch.as_tensor(column) for key, column in minibatch.items()})
    assert sorted(value.view(4, 3).T.tolist()) == sorted([values[:4], values[4:8], values[8:]])


@pytest.mark.parametrize("overrides", [(), ("policy.model.share_encoder=false",), ("env.env_id=Pendulum-v1",)])
def test_recurrent_ppos_first_ratio_is_one_also_in_mid_episode(overrides):
    sizes = "policy.collect.n_sample=42", "policy.learn.batch_size=45", "policy.unroll_len=5", "env.collector_env_num=3"
    cfg = config("policy.type=recurrent_ppo", "policy.learn.ppo_param_init=false", *sizes, *overrides, kind="ppo")
    policy = policy_for(cfg)
    collector = collecting(cfg, policy, create_env_manager(cfg.env, "collector"))
    batch = run(*collector, stock.gae_estimator(cfg, policy.collect_mode), max_step=2).train_data
    minibatch = only_minibatch(policy, batch, 45)
    assert set(minibatch["logp"]) == set(batch.arrays["logp"])
    assert abs(policy.learn(batch)[0]["approx_kl"]) < 1e-7


@pytest.mark.parametrize("stock_learner", [True, False])
def test_a_script_in_di_engines_order_draws_sequences_and_stores_their_priorities(stock_learner):
    cfg, policy = pipeline("r2d2", "policy.learn.batch_size=1", "policy.other.replay_buffer.sliced=true")
    buffer, learn = DequeBuffer(50), policy.learn_mode
    learning = [stock.offpolicy_data_fetcher(cfg, buffer), stock.trainer(cfg, learn)]
    ctx = run(
        *collecting(cfg, policy, counters({"length": 99})),
        stock.nstep_reward_enhancer(cfg),
        stock.data_pusher(cfg, buffer, group_by_env=True),
        *([stock.OffPolicyLearner(cfg, learn, buffer)] if stock_learner else learning),
    )
    first, (priority,) = (
        int(ctx.train_data.index[2]),
        (ctx.train_output[0] if stock_learner else ctx.train_output)["priority"],
    )
    assert first % 4 == 0 and priority != 1
    expected = [priority if first <= row < first + 4 else 1 for row in range(12)]
    assert [item.meta["priority"] for item in buffer] == pytest.approx(expected, rel=1e-5)


def test_each_view_remembers_by_env_id_until_it_is_reset():
    policy = r2d2()

    def states(view, obs, **kwargs):
        output = view.forward({env_id: np.float32([value]) for env_id, value in obs.items()}, **kwargs)
        return {env_id: row["next_state"].item() for env_id, row in output.items()}

    assert states(policy.eval_mode, {7: 1, 3: 10}) == {7: 1, 3: 10}
    assert states(policy.collect_mode, {7: 5}, eps=0) == {7: 5}
    assert states(policy.eval_mode, {3: 10, 0: 2}) == {3: 20, 0: 2}
    policy.eval_mode.reset(torch.tensor([3]))
    policy, earlier = r2d2(), policy
    policy.load_state_dict(earlier.state_dict())
    assert states(policy.eval_mode, {7: 1, 3: 10}) == {7: 2, 3: 10}
    policy.eval_mode.reset()
    assert (states(policy.eval_mode, {7: 1}), states(policy.collect_mode, {7: 5}, eps=0)) == ({7: 1}, {7: 10})


def test_a_loop_of_ones_own_gets_sequences_that_it_can_learn_from():
    policy, transitions = r2d2(), []
    for time in (1, 2, 3, 1):
        obs = np.float32([time])
        output = policy.collect_mode.forward({0: obs}, eps=0)[0]
        transitions.append(
            policy.collect_mode.process_transition(obs, output, BaseEnvTimestep(obs + 1, 1, time == 3, {}))
        )
        if time == 3:
            policy.collect_mode.reset([0])
    sequences = policy.collect_mode.get_train_sample(transitions)
    assert [each.prev_state.flatten().tolist() for each in sequences] == [[0, 1], [3], [0]]
    # The last rows are worth 2 * 6, where 1 is paid; and 2 * 1, where 1 + 0.5 * 2 * 3 is.
    assert policy.learn_mode.forward([*sequences[1:], list(sequences[2])])["priority"] == pytest.approx([11, 2, 2])


@pytest.mark.parametrize("kind", [R2D2Policy, RecurrentPPOPolicy])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"state_size": None, "step": None}, "lacks state_size, step"),
        ({"state_size": 3, "step": lambda self, encoded, state: (encoded, encoded)}, r"next state .* \(3, 3\)"),
        ({"step": lambda self, encoded, state: state + encoded}, "the pair"),
        ({"step": lambda self, encoded, state: (encoded, state.add_(encoded))}, "in place"),
        ({"decode": lambda self, features: {"logit": features, "value": features}}, r"shape \(3, 2\)"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_before_training(kind, fault, message):
    with pytest.raises(ConfigError, match=message + r".*decode\(features\) giving"):
        bound(kind, {}, type("Faulty", (Adder,), fault)(), NUMBER)
