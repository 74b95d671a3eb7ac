"""What every registered algorithm must do. A new one joins by being registered."""

import pytest
from gymnasium import spaces
from torch import nn

from ding_like.config import load_config
from ding_like.config.keys import SchemaKeys
from ding_like.config.tree import put
from ding_like.policy.parts import own_attributes
from ding_like.policy.q_learning import QLearningPolicy
from ding_like.policy.recurrent import RecurrentPolicy
from ding_like.recipes import train
from ding_like.utils import POLICY_REGISTRY
from ding_like.utils.errors import ConfigError
from tests.entry.support import snapshot_of
from tests.executor.stand_ins import DEVICES
from tests.executor.test_parity import TRACING, assert_parity
from tests.policy.runs import ENVS, NAMES, budget, cases, config
from tests.policy.support import bound
from tests.recipes.same_run import differences


@pytest.mark.parametrize("name", NAMES)
def test_it_declares_its_attributes_and_the_role_of_each_network(name):
    policy = bound(name)
    assert own_attributes(policy).keys() == {"update_count"}
    networks = {key for key, part in policy.named_children() if list(part.parameters())}
    assert networks <= policy.parts_for("acting", "warm_start", "training").keys()
    assert not any(weight.requires_grad for weight in nn.ModuleDict(policy.parts_for("training")).parameters())


@pytest.mark.parametrize("name", [name for name in NAMES if name != "recurrent_ppo"])  # That is PPO's loss.
def test_its_loss_is_in_its_own_file(name):
    kind = POLICY_REGISTRY.get(name)
    loss = kind.td_loss if issubclass(kind, QLearningPolicy) else kind.update
    assert loss.__module__ == kind.__module__


@pytest.mark.quick_cases("ppo-", "dqn-", "sac-", "r2d2-", "td3-", "iql-", "impala-")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "kind"), cases())
def test_it_resumes_exactly(name, kind, device):
    settings = config(name, ENVS[kind], 192, {"start": 1e-3, "end": 0, "decay": 500})
    # The run is broken off after its warm-up, between two copies of the target, and while DOGE's distance learns.
    shorter = {"batch_size": 16, "epoch_per_collect": 2, "target_update_freq": 5, "train_d_steps": 19}
    learn = settings["policy"]["learn"]
    learn |= {key: value for key, value in shorter.items() if key in learn}
    if device == "cuda":
        settings["policy"]["cuda"], settings["runtime"]["executor"] = True, "cuda_graph"
    for key in SchemaKeys(POLICY_REGISTRY.get(name).Config).schedules:
        is_idle = key[:2] == ("policy", "collect") and POLICY_REGISTRY.get(name).data_spec.offline
        if key[0] == "policy" and not key[-1].startswith("learning_rate") and not is_idle:
            put(settings, key, {"start": 0.3, "end": 0.1, "decay": 300})
    train(load_config(settings, ["exp_name=alone"]))
    train(load_config(settings | budget(name, 120)))
    train(load_config(settings, ["runtime.resume=true"]))
    alone, resumed = snapshot_of("alone"), snapshot_of("run")
    assert alone["context"]["ctx.train_iter"] >= 6
    assert differences(*({key: each[key] for key in ("context", "state")} for each in (alone, resumed))) == []


@pytest.mark.slow  # `make test` compares a few compiled steps of each, in tests/executor/test_algorithms.py.
@pytest.mark.parametrize("executor", TRACING)
@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("dqn", "ppo", "sac")])
def test_traced_equals_eager(name, executor, monkeypatch):
    kind = POLICY_REGISTRY.get(name)
    settings = config(name, ENVS[kind.action_kinds[0]], 128, {"start": 3e-4, "end": 1e-4, "decay": 2000})
    # A new cell's outputs are so small that rounding decides on which side of a ReLU's kink they fall.
    own = ["policy.model.activation=tanh"] if issubclass(kind, RecurrentPolicy) else []
    own += ["policy.learn.train_f_steps=0"] if name == "dmil" else []  # The batches are learned from twice.
    assert_parity(monkeypatch, settings, executor, ["policy.learn.batch_size=16", *own], steps=400)


@pytest.mark.parametrize("executor", TRACING)
@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_traced_equals_eager_with_a_mask(name, executor, monkeypatch):
    settings = config(name, "tests.policy.tasks:Doors", 128, 3e-4)
    assert_parity(monkeypatch, settings, executor, ["policy.learn.batch_size=16"], steps=400)


@pytest.mark.parametrize("name", NAMES)
def test_it_refuses_spaces_that_do_not_fit(name):
    kind, vector = POLICY_REGISTRY.get(name), spaces.Box(-1, 1, (3,))
    unfit = {"discrete": spaces.Discrete(2), "continuous": spaces.Box(-1, 1, (1,)), "text": spaces.Text(3)}
    unfit["multi_discrete"] = spaces.MultiDiscrete([2, 3])
    for label, actions in unfit.items():
        if label not in kind.action_kinds:
            with pytest.raises(ConfigError, match=type(actions).__name__):
                kind.complete_model_config({}, vector, actions)
    if "discrete" in kind.action_kinds:
        with pytest.raises(ConfigError, match=r"MultiBinary\(2\)"):
            masked = spaces.Dict(observation=vector, action_mask=spaces.MultiBinary(3))
            kind.complete_model_config({}, masked, spaces.Discrete(2))
