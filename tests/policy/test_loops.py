"""Many updates in one call give what one update a call gives, bit for bit."""

import copy
import logging
import math

import numpy as np
import pytest
import torch

from ding_like.config import load_config
from ding_like.data import DequeBuffer
from ding_like.data.buffer import native
from ding_like.executor import Executor
from ding_like.executor.eager import Rows
from ding_like.framework import middleware as stock
from ding_like.policy import DQNPolicy, updating
from ding_like.policy.advantages import final_rows
from ding_like.policy.replay import ReplayPolicy
from ding_like.policy.updating import Updating
from ding_like.recipes import train
from ding_like.utils import POLICY_REGISTRY, Batch
from ding_like.utils.errors import TrainingError
from ding_like.utils.tree import tree_map
from tests.entry.support import snapshot_of
from tests.framework import support as pipelines
from tests.policy.runs import ENVS, config
from tests.policy.support import collected, make
from tests.recipes.same_run import differences

ROUNDS = "policy.learn.update_per_collect=9"
COPIES = "policy.learn.target_update_freq=7"
ONLINE = {
    "dqn": (ROUNDS, COPIES, "policy.nstep=3", "policy.reward_norm=true", "policy.obs_norm=true"),
    "c51": (ROUNDS, "policy.learn.target_update_freq=null"),
    "qrdqn": (ROUNDS, "policy.learn.ignore_done=true"),
    "iqn": (ROUNDS, COPIES),
    "rainbow": (ROUNDS, "policy.priority=false", "policy.priority_IS_weight=false"),
    "ddpg": (ROUNDS,),
    "td3": ("policy.learn.update_per_collect=13",),
    "sac": (ROUNDS, "policy.other.replay_buffer.replay_buffer_size=70"),
    "discrete_sac": (ROUNDS,),
    "a2c": ("policy.learn.batch_size=10",),
    "ppo": ("policy.learn.batch_size=24", "policy.recompute_adv=false"),
    "recurrent_ppo": ("policy.learn.batch_size=12", "policy.learn.epoch_per_collect=2"),
}


def counting_scans(patch):
    """Return a list that gets the number of updates in each scan."""
    lengths, unstack = [], updating.unstack
    patch.setattr(updating, "unstack", lambda outputs: lengths.append(len(outputs["total_loss"])) or unstack(outputs))
    run_phases = ReplayPolicy._run_phases
    patch.setattr(ReplayPolicy, "_run_phases", lambda *given: lengths.append(given[2]) or run_phases(*given))
    return lengths


def one_update_a_call(patch):
    patch.setattr(Updating, "can_loop", False)


def seen_in_run(name, folder, *overrides):
    """Return the last snapshot of a run, and what a middleware after the learner saw in each iteration."""
    kind, seen = POLICY_REGISTRY.get(name), []
    source = config(
        name, ENVS[kind.action_kinds[0]], 128 if kind.data_spec.on_policy else 72, {"start": 0.01, "end": 0}
    )
    learner = stock.multistep_trainer if kind.data_spec.on_policy else stock.OffPolicyLearner
    learn = learner.__call__

    def noting(self, ctx):
        learn(self, ctx)
        seen.append(copy.deepcopy((ctx.train_iter, ctx.train_output, ctx.train_data.arrays)))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(learner, "__call__", noting)
        train(load_config(source, [f"exp_name={folder}", *overrides]))
    return snapshot_of(folder) | {"logs": None}, seen


def assert_loops_change_nothing(monkeypatch, name, *overrides):
    lengths = counting_scans(monkeypatch)
    snapshot, seen = seen_in_run(name, "looped", *overrides)
    scanned = list(lengths)
    one_update_a_call(monkeypatch)
    expected_snapshot, expected = seen_in_run(name, "single", *overrides)
    assert max(scanned) > 1 and lengths == scanned
    np.testing.assert_equal(seen, expected)
    assert [list(map(type, each[1][-1].values())) for each in seen] == [
        list(map(type, each[1][-1].values())) for each in expected
    ]
    assert not differences(snapshot, expected_snapshot)
    return lengths


@pytest.mark.quick_cases(4)
@pytest.mark.parametrize("name", ONLINE)
def test_a_run_is_the_same_as_with_one_update_a_call(monkeypatch, name):
    assert_loops_change_nothing(monkeypatch, name, *ONLINE[name])


@pytest.mark.parametrize(
    "name", ["dqn", "ppo", *(pytest.param(name, marks=pytest.mark.slow) for name in ("td3", "recurrent_ppo"))]
)
def test_so_is_a_compiled_run(monkeypatch, caplog, name):
    assert_loops_change_nothing(monkeypatch, name, *ONLINE[name], "runtime.executor=compiled")
    assert "eagerly" not in caplog.text


@pytest.mark.slow
def test_a_compiled_loop_gathers_from_the_ring_itself_and_resumes_exactly(monkeypatch):
    monkeypatch.setattr(native, "_MOST_BYTES", 0)  # As for large observations.
    overrides = *ONLINE["dqn"], "runtime.executor=compiled", "policy.learn.learning_rate=0.01"
    seen_in_run("dqn", "broken", *overrides, "max_env_step=64")
    resumed, _ = seen_in_run("dqn", "broken", *overrides, "runtime.resume=true")
    assert_loops_change_nothing(monkeypatch, "dqn", *overrides)
    assert not differences(resumed, snapshot_of("single") | {"logs": None})


def test_target_kl_ends_the_one_call_and_later_epochs_draw_nothing(monkeypatch):
    overrides = *ONLINE["ppo"], "policy.learn.target_kl=1e-3"
    lengths = assert_loops_change_nothing(monkeypatch, "ppo", *overrides)
    assert len(lengths) == 2 and 1 < lengths[0] <= 9  # Of four epochs of three.


def replaying(policy_class=DQNPolicy, rounds=6, *overrides):
    cfg = pipelines.config(f"policy.learn.update_per_collect={rounds}", *overrides)
    torch.manual_seed(0)
    policy, buffer = policy_class(cfg.policy), DequeBuffer(100)
    stages = *pipelines.collecting(cfg, policy, pipelines.counters()), stock.data_pusher(cfg, buffer)
    return policy, buffer, stages, stock.OffPolicyLearner(cfg, policy.learn_mode, buffer, log_freq=4)


def test_a_call_ends_only_where_the_target_is_copied_and_each_due_line_is_logged(monkeypatch, caplog):
    lengths = counting_scans(monkeypatch)
    _, _, stages, learner = replaying(DQNPolicy, 14, "policy.learn.target_update_freq=20")
    with caplog.at_level(logging.INFO, "ding_like"):
        pipelines.run(*stages, learner, max_step=2)
    assert lengths == [14, 6, 8]
    lines = [line.split(":")[0] for line in caplog.messages if "loss" in line]
    assert lines == [f"Update {count}" for count in range(4, 29, 4)]


def test_a_users_subclass_sees_each_update_with_its_count():
    class Counting(DQNPolicy):
        def update(self, batch):
            counts.append(self.update_count)
            return super().update(batch)

    counts = []
    _, _, stages, learner = replaying(Counting)
    pipelines.run(*stages, learner)
    assert counts == list(range(6))


def test_hindsight_relabels_every_batch_of_an_iteration(monkeypatch):
    relabelled, fetch = [], stock.her_data_enhancer.fetch
    monkeypatch.setattr(stock.her_data_enhancer, "fetch", lambda *given: relabelled.append(1) or fetch(*given))
    sizes = ["policy.random_collect_size=128", "max_env_step=128", "policy.learn.batch_size=8"]
    policy = train(
        load_config("bitflip_her", [*sizes, "policy.learn.update_per_collect=9", "env.n_evaluator_episode=0"])
    )
    assert len(relabelled) == policy.update_count == 9


def test_a_learn_that_was_put_on_the_policy_is_still_called():
    policy, _, stages, learner = replaying()
    sizes, learn = [], policy.learn
    policy.learn = lambda batch: sizes.append(len(batch)) or learn(batch)
    pipelines.run(*stages, learner)
    assert sizes == [4] * 6


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_loss_that_is_not_finite_ends_the_loop_at_its_update(bad):
    policy = make("dqn")
    batch = collected(policy)
    batch.arrays["reward"][5] = bad
    updates = policy.learn_each(batch, 6, 2)
    assert math.isfinite(next(updates)["total_loss"] + next(updates)["total_loss"])
    with pytest.raises(TrainingError, match="The loss of update 3 is"):
        next(updates)
    assert policy.optimizer.step_count == 3


@pytest.mark.parametrize("seed", range(6))
def test_many_draws_are_successive_single_ones(seed):
    rng, buffer = np.random.default_rng(seed), DequeBuffer(20)
    obs = {"a": rng.random((27, 2)), "b": {"c": rng.integers(9, size=27)}}
    rows = {"obs": obs, "next_obs": obs, "action": np.arange(27), "reward": rng.random(27)}
    buffer.push(Batch(rows, terminated=rng.random(27) < 0.2))
    buffer.delete(range(7, 7 + 3 * seed))
    options, ours, theirs = (1 + seed % 3, 0.9, seed == 4), copy.deepcopy(rng), rng
    many, last = buffer.draw_many(3, 5, ours, *options)
    singles = [buffer.draw(5, theirs, *options) for _ in range(3)]
    np.testing.assert_equal(last.arrays, singles[-1].arrays)
    expected = Batch.concatenate(singles).arrays
    gathered = tree_map(lambda leaf: leaf.table[leaf.index] if isinstance(leaf, Rows) else leaf, many.arrays)
    np.testing.assert_equal(gathered, expected)
    assert ours.random() == theirs.random()


class NotingShapes(Executor):
    """Runs eagerly, but asks for fixed shapes as a tracing executor does."""

    traces = True

    def __init__(self):
        super().__init__()
        self.shapes = set()

    def run(self, owner, method, inputs, constants, training):
        self.shapes.add((len(inputs[0]["obs"]), len(inputs[0]["final_obs"])))
        return super().run(owner, method, inputs, constants, training)


@pytest.mark.parametrize("ignore_done", [False, True])
def test_advantages_in_fixed_shapes_are_the_plain_ones_for_any_number_of_rows(ignore_done):
    policy = make("ppo", collect={"n_sample": 64}, learn={"ignore_done": ignore_done})
    noting, rng = NotingShapes(), np.random.default_rng(0)
    for rows in (1, 2, 32, 33, 63, 64, 65, 80, 81, 127, 128, 129, *rng.integers(1, 200, 12).tolist()):
        policy.executor = Executor()
        batch = collected(policy, rows, seed=rows)
        goes_on = np.flatnonzero(~batch.done.numpy()[:-1])
        batch.arrays["next_obs"][goes_on] = batch.arrays["obs"][goes_on + 1]
        expected = policy.estimate_advantages(batch)
        policy.executor = noting
        found = policy.estimate_advantages(batch)
        for key in ("value", "adv"):
            np.testing.assert_allclose(found[key], expected[key], atol=1e-5)
    assert {rows for rows, _ in noting.shapes} == {64, 80, 128} and len(noting.shapes) <= 4


def test_each_row_finds_its_next_value():
    final, successor = final_rows(np.array([False, True, False, False, True]), fixed=False)
    assert final.tolist() == [1, 4] and successor.tolist() == [1, 5, 3, 4, 6]
    widths = [len(final_rows(np.arange(1024) < count, fixed=True)[0]) for count in (0, 64, 65, 257, 1024)]
    assert widths == [64, 64, 256, 1024, 1024]
