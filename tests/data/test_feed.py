"""How a dataset's rows reach a policy."""

import dataclasses

import numpy as np
import pytest
import torch
from gymnasium import spaces

from ding_like.config import load_config
from ding_like.data import Dataset
from ding_like.data.feed import Feed
from ding_like.framework import OfflineRLContext, task
from ding_like.framework.middleware import offline_data_fetcher, trainer
from ding_like.spaces import UnitBox
from ding_like.utils import POLICY_REGISTRY, DataError


def counted(episodes=4, length=5, **columns):
    """Row n observes n, and its action is n too."""
    rows = np.arange(episodes * length, dtype=np.float32)
    ends = rows % length == length - 1
    given = {"obs": rows[:, None], "action": rows[:, None], "next_obs": rows[:, None] + 1, "reward": rows}
    return Dataset.from_columns(given | {"truncated": ends} | columns)


def run_fetcher(dataset, *overrides, name="bc", iterations=4, actions=None):
    settings = ["policy.model.obs_shape=1", "policy.model.action_shape=1", "runtime.executor=eager", *overrides]
    cfg, seen = load_config(name, settings), []
    policy = POLICY_REGISTRY.get(name)(cfg.policy)
    if actions is not None:
        policy.bind(dataset.observation_space, actions)
    with task.start(ctx=OfflineRLContext()):
        task.use(offline_data_fetcher(cfg, dataset)).use(trainer(cfg, policy.learn_mode))
        task.use(lambda ctx: seen.append((ctx.train_data, ctx.train_epoch, ctx.trained_env_step)))
        task.run(iterations)
    return policy, seen


def test_each_epoch_has_every_row_once_in_a_new_order():
    _, seen = run_fetcher(counted(), "policy.learn.batch_size=8", iterations=5)
    first, second = np.concatenate([batch.obs[:, 0] for batch, *_ in seen]).reshape(2, 20).tolist()
    assert (
        sorted(first) == sorted(second) == list(range(20)) and len({tuple(first), tuple(second), tuple(range(20))}) == 3
    )
    assert [counters for _, *counters in seen] == [[0, 8], [0, 16], [1, 24], [1, 32], [2, 40]]


def test_held_out_episodes_reach_neither_the_updates_nor_the_scalers():
    policy, seen = run_fetcher(counted(), "data.holdout=0.5", "policy.learn.batch_size=30")
    rows = np.unique(np.concatenate([batch.obs[:, 0] for batch, *_ in seen]))
    assert len(rows) == 10 and len(set(rows // 5)) == 2
    assert policy.preprocess(torch.tensor([[7.0]])).item() == pytest.approx((7 - rows.mean()) / (rows.std() + 1e-3))


def test_actions_come_on_the_policys_scale_and_time_limits_bootstrap():
    dataset = counted(terminated=np.arange(20) == 4, truncated=np.isin(np.arange(20), [9, 14, 19]))
    options = "policy.nstep=2", "policy.discount_factor=0.5", "policy.learn.batch_size=20"
    ((batch, *_),) = run_fetcher(dataset, *options, name="iql", iterations=1, actions=spaces.Box(0, 40, (1,)))[1]
    batch = batch[batch.obs[:, 0].argsort()]
    assert batch.action[:, 0].tolist() == pytest.approx(np.arange(20) / 20 - 1)
    assert batch.discount[[2, 3, 4, 8, 9]].tolist() == [0.25, 0, 0, 0.25, 0.5]
    assert batch.reward[[3, 4, 9]].tolist() == [3 + 0.5 * 4, 4, 9]


def test_the_next_action_stays_within_the_episode():
    batch = Feed(counted(), action_space=spaces.Box(-20, 20, (1,))).take(np.array([3, 4]), next_action=True)
    assert batch.next_action[0].item() == pytest.approx(4 / 20) and batch.has_next_action.tolist() == [True, False]


def test_under_act_scale_a_file_that_declares_the_true_bounds_is_scaled():
    true = spaces.Box(-20, 20, (1,))
    declared = Dataset.from_columns(counted().columns, spaces.Box(0, 20, (1,)), true)
    assert Feed(declared, action_space=UnitBox(true)).take(np.array([10])).action.item() == 0.5


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (spaces.Box(0, 1, (2,)), None, r"obs of shape \(1,\).*data.columns.obs"),
        (spaces.Discrete(10), None, "Row 10 of the data has obs 10, which is outside Discrete"),
        (None, spaces.Box(0, 40, (2,)), "data.columns.action"),
        (None, spaces.Box(-1, 1, (1,)), "18 of the data's 20 actions lie outside.*units"),
        (None, spaces.Discrete(7), "Row 7 of the data has the action 7"),
    ],
)
def test_data_that_does_not_fit_is_refused(observations, actions, message):
    with pytest.raises(DataError, match=message):
        Feed(counted(), observations, actions)


def test_a_few_actions_out_of_bounds_are_clipped_with_a_warning(caplog):
    assert Feed(counted(), action_space=spaces.Box(0, 17, (1,))).take(np.array([19])).action.item() == 1
    assert "2 of the data's 20 actions" in caplog.text


def test_an_action_that_the_logged_mask_forbids_is_refused():
    obs = {"observation": np.zeros((2, 1), np.float32), "action_mask": np.int8([[1, 1], [1, 0]])}
    dataset = Dataset.from_columns({"obs": obs, "next_obs": obs, "action": [1, 1], "terminated": [True, True]})
    with pytest.raises(DataError, match=r"Row 1 .* forbids"):
        Feed(dataset, action_space=spaces.Discrete(2))


def test_a_file_of_di_engines_that_may_hold_scaled_actions_is_refused(caplog):
    dataset = dataclasses.replace(counted(action=np.linspace(-1, 1, 20)[:, None]), from_collector=True)
    true = spaces.Box(-2, 2, (1,))
    assert Feed(dataset, action_space=UnitBox(true)).take(np.array([0])).action.item() == -1 and not caplog.text
    with pytest.raises(DataError, match=r"data\.action_units=unit"):
        Feed(dataset, action_space=true)


def test_ignore_done_needs_the_observations_after_terminal_steps():
    dataset = Dataset.from_columns({"obs": [[0.0], [1.0]], "action": [[0.5], [0.2]], "terminated": [False, True]})
    assert Feed(dataset).take(np.array([0, 1])).has_next_obs.tolist() == [True, False]
    with pytest.raises(DataError, match="ignore_done"):
        run_fetcher(dataset, "policy.learn.ignore_done=true")


def test_columns_are_in_the_envs_units_under_act_scale_too():
    dataset = counted(action=np.full((20, 1), 0.7))
    assert Feed(dataset, action_space=UnitBox(spaces.Box(-2, 2, (1,)))).take(
        np.array([0])
    ).action.item() == pytest.approx(0.35)


def test_bounds_that_were_only_guessed_do_not_clip_other_data():
    assert (
        Feed(counted(), None, spaces.Box(-1, 1, (1,)), {"bounds_guessed": True}).take(np.array([9])).action.item() == 9
    )


def test_batches_that_no_trainer_takes_get_a_warning(caplog):
    with task.start(ctx=OfflineRLContext()):
        task.use(offline_data_fetcher(load_config("bc"), counted())).run(2)
    assert caplog.text.count("fetcher.serve(policy)") == 1


def test_each_trainer_is_fitted_to_the_fetcher_before_it():
    cfg = load_config("bc", ["policy.model.obs_shape=1", "policy.model.action_shape=1", "runtime.executor=eager"])
    first, second, third = (POLICY_REGISTRY.get("bc")(cfg.policy) for _ in range(3))
    with task.start(ctx=OfflineRLContext()):
        task.use(offline_data_fetcher(cfg, counted())).use(trainer(cfg, first.learn_mode))
        task.use(offline_data_fetcher(cfg, counted(episodes=8))).use(trainer(cfg, second.learn_mode))
        task.use(trainer(cfg, third.learn_mode)).run(1)
    means = {first: 9.5, second: 19.5, third: 19.5}
    assert [each.preprocess(torch.tensor([[mean]])).item() for each, mean in means.items()] == [0, 0, 0]
