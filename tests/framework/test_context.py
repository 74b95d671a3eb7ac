import copy
import dataclasses
import math
import pickle

import numpy as np
import pytest

from ding_like.framework import Context, OfflineRLContext, OnlineRLContext
from ding_like.framework.context import defer_tensors

KEPT = {"train_iter": 0, "last_eval_iter": -1, "last_eval_value": -math.inf, "wandb_url": ""}
FRESH = {"train_data": None, "train_output": None, "eval_value": -math.inf, "eval_output": {}, "info_for_logging": {}}
COLLECTED = dict.fromkeys(("obs", "action", "inference_output", "trajectories", "episodes"))


@pytest.mark.parametrize(
    ("kind", "kept", "fresh"),
    [
        (Context, {}, {}),
        (
            OnlineRLContext,
            KEPT | {"env_step": 0, "env_episode": 0},
            FRESH | COLLECTED | {"collect_kwargs": {}, "trajectory_end_idx": []},
        ),
        (OfflineRLContext, KEPT | {"trained_env_step": 0, "train_epoch": 0}, FRESH),
    ],
)
def test_defaults_and_what_a_renewal_keeps(kind, kept, fresh):
    ctx = kind()
    assert dataclasses.asdict(ctx).items() >= (kept | fresh | {"total_step": 0}).items()
    for key in kept | fresh:
        setattr(ctx, key, 7)
    later = ctx.renew().renew()
    assert (type(later), later.total_step, ctx.total_step) == (kind, 2, 0)
    assert {key: getattr(later, key) for key in kept | fresh} == dict.fromkeys(kept, 7) | fresh


def test_a_users_kept_key_stays_kept_and_others_go():
    ctx = OnlineRLContext()
    ctx.keep("mine", "set_later")
    ctx.mine, ctx.passing = [1], 2
    ctx = ctx.renew().renew()
    assert (ctx.mine, ctx.has_attr("passing"), ctx.has_attr("set_later")) == ([1], False, False)
    ctx.set_later = 3
    assert ctx.renew().renew().set_later == 3
    assert "mine" not in OnlineRLContext().kept_keys


def test_a_subclass_keeps_its_own_fields_and_the_counters():
    @dataclasses.dataclass
    class Mine(OnlineRLContext):
        wins: int = 0

        def __post_init__(self):
            super().__post_init__()
            self.keep("wins")

    later = Mine(wins=2, env_step=5).renew().renew()
    assert (type(later), later.wins, later.env_step) == (Mine, 2, 5)


def test_access_is_by_attribute_only():
    with pytest.raises(TypeError):
        OnlineRLContext()["env_step"]


def test_deferred_tensors_can_be_read_replaced_and_kept():
    ctx = OnlineRLContext(obs="stale")
    defer_tensors(ctx, {"obs": np.float32([[1]]), "action": np.int64([2])})
    ctx.keep("obs")
    assert ctx.kept_values()["obs"].tolist() == [[1]] and ctx.obs is ctx.obs
    defer_tensors(ctx, {"obs": np.float32([[3]]), "action": np.int64([4])})
    ctx.action = "mine"
    later = ctx.renew()
    assert (later.obs.tolist(), ctx.action, later.action) == ([[3]], "mine", None)


def test_the_run_is_shared_by_all_iterations_and_never_saved():
    ctx = OnlineRLContext()
    ctx.run.limits["env_step"] = 5
    assert ctx.renew().run is ctx.run is copy.deepcopy(ctx).run
    assert pickle.loads(pickle.dumps(ctx)).run.limits == {} and "run" not in ctx.kept_values()
