"""The parts that need no running Ray."""

import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

from ding_like.config import load_config
from ding_like.distributed import context_keys, shipping
from ding_like.distributed.failure import Failure
from ding_like.distributed.roles import assign_roles
from ding_like.distributed.weights import Weights
from ding_like.framework import Middleware, OnlineRLContext, Role, ding_init, task
from ding_like.framework.middleware import ContextExchanger, ModelExchanger
from ding_like.policy import PPOPolicy
from ding_like.utils import Batch, ConfigError, PipelineError
from tests.entry.support import TINY, TINY_PPO, refused, write_config


def having(role):
    return type("Stage", (Middleware,), {"role": role})()


def reading(key, role=None):
    return type("Reader", (Middleware,), {"reads": (key,), "role": role})()


def plain(ctx):
    pass


def test_a_middleware_without_a_role_takes_the_nearest_earlier_one():
    evaluator, collector, fetcher = map(having, (Role.EVALUATOR, "collector", Role.FETCHER))
    pipeline = [plain, evaluator, reading("collect_kwargs"), plain, collector, plain, fetcher, plain]
    assert "".join(role[0] for role in assign_roles(pipeline)) == "lececcll"
    assert assign_roles([evaluator, lambda ctx: collector(ctx), plain]) == ["evaluator", "collector", "collector"]
    with pytest.raises(PipelineError, match=r"several roles \(collector, evaluator\)"):
        assign_roles([task.serial(evaluator, collector)])
    with pytest.raises(PipelineError, match="Choose among learner, collector"):
        assign_roles([having("actor")])


def test_only_what_an_iteration_wrote_is_reported(caplog):
    ctx = OnlineRLContext()
    ctx.level, ctx.history, ctx.table = 3, [1], np.zeros(2)
    changes = context_keys.Changes(ctx)
    ctx.history.append(2)
    ctx.level, ctx.env_step, ctx.lock, ctx.obs = 3, 5, threading.Lock(), np.ones(1)
    ctx.info_for_logging["where"] = Path("a")
    assert changes.of(ctx) == {"history": [1, 2], "env_step": 5, "info_for_logging": {"where": "a"}}
    assert "ctx.lock is a lock" in caplog.text


def test_a_round_is_joined_by_rank():
    def report(rewards, **more):
        rows = len(rewards)
        return {"trajectories": Batch(reward=rewards), "trajectory_end_idx": [rows - 1], "env_step": rows, **more}

    first = report([1, 2], bonus=np.array([5, 6]), size=np.array([1]), info_for_logging={"a": 1, "b": "x"})
    second = report([3], bonus=np.array([7]), size=np.array([2]), info_for_logging={"a": 2}, stop_reason="solved")
    keys = context_keys.joined([first, second])
    assert keys["trajectories"].reward.tolist() == [1, 2, 3] and keys["trajectory_end_idx"] == [1, 2]
    assert keys["bonus"].tolist() == [5, 6, 7] and keys["size"].tolist() == [1]
    assert (keys["env_step"], keys["info_for_logging"], keys["stop_reason"]) == (3, {"a": 1.5, "b": "x"}, "solved")


def test_weights_and_normalisers_arrive_in_place_and_leave_the_sent_arrays_alone():
    cfg = load_config(TINY_PPO, ["policy.obs_norm=true"])
    ours, theirs = PPOPolicy(cfg.policy), PPOPolicy(cfg.policy)
    ours.track_observations(Batch(obs=np.float32([[1, 2, 3, 4], [3, 2, 1, 0]])))
    packed, addresses = Weights([ours], [ours.model]).export(), [each.data_ptr() for each in theirs.parameters()]
    for array in (array for state in packed.values() for array in state.values()):
        array.flags.writeable = False
    Weights([theirs], [theirs.model]).load(packed)
    obs = np.float32([[0, 1, 2, 3]])
    np.testing.assert_array_equal(theirs.exploit(obs)["logit"], ours.exploit(obs)["logit"])
    assert theirs.preprocess.leaves[0].moments.mean.tolist() == [2, 2, 2, 2]
    assert addresses == [each.data_ptr() for each in theirs.parameters()]
    assert packed["model of policy 0"] is packed["model 0 of ModelExchanger"]


def test_an_error_that_cannot_be_rebuilt_keeps_its_text():
    class Odd(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    error = Failure.of(Odd(1, 2), "collector 3").error()
    assert str(error) == "Odd: 1 and 2" and "in collector 3" in str(error.__cause__)


def test_code_is_shipped_but_no_run_environment_or_data(monkeypatch):
    kept = ["a.py", "pkg/__init__.py", "pkg/snapshot/b.py", "c.yaml", "robots/arm/d.xml"]
    for name in (*kept, "data.csv", ".secrets.json", ".git/e.py", "venv/pyvenv.cfg", "venv/f.py", "run/result.json"):
        (path := Path("code", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("12345")
    staged = shipping.stage(Path("code"), ["robots"], Path("staged"))
    assert {str(path.relative_to(staged)) for path in staged.rglob("*.*")} == set(kept)
    for pattern in ("*.urdf", "../*", "/etc/*", ""):
        with pytest.raises(ConfigError, match="matches no file inside"):
            shipping.stage(Path("code"), [pattern], Path("staged"))
    monkeypatch.setattr(shipping, "MOST_BYTES", 12)
    with pytest.raises(ConfigError, match="Run from a folder with just your code"):
        shipping.stage(Path("code"), [], Path("staged"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["cartpole_ppo", "runtime.collectors=2", "runtime.free_running=true"], "runtime.policy_lag=1"),
        (["cartpole_recurrent_ppo", "runtime.learners=2"], "cannot split a batch"),
        (["matrix_game_selfplay", "runtime.collectors=2"], "Self-play runs in one process"),
        (["cartpole_ppo", "runtime.collectors=2", "runtime.address=ray://127.0.0.1:1"], "on a machine of the cluster"),
        (["cartpole_ppo", "runtime.resources.collector.cpu=2"], "runtime.resources.collector.cpus"),
        (["cartpole_ppo", "runtime.address=auto"], "Set runtime.collectors"),
    ],
)
def test_what_cannot_be_spread_is_refused_before_anything_starts(arguments, words):
    assert words in refused("train", *arguments)
    assert list(Path().iterdir()) == []


def test_a_missing_ray_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert 'pip install "ding_like[ray]"' in refused("train", write_config(), "runtime.collectors=1")


def test_launch_checks_its_flags():
    Path("script.py").touch()
    assert "Give --collectors N" in refused("launch", "script.py")
    assert "runtime.collectors" in refused("launch", "script.py", "--collectors", -1)
    assert "resources.collector" in refused("launch", "script.py", "--collectors", 1, "--resources", "colector.cpus=1")


def test_a_script_that_asks_for_collectors_is_sent_to_launch():
    with pytest.raises(ConfigError, match="ding-like launch"):
        ding_init(load_config(TINY, ["runtime.collectors=2"]))


def test_the_exchangers_refuse_loaders():
    with pytest.raises(PipelineError, match="Leave out storage_loader"):
        ContextExchanger(storage_loader=object())
    with pytest.raises(PipelineError, match="Leave out model_loader"):
        ModelExchanger(torch.nn.Linear(1, 1), object())
