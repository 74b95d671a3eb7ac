"""Saving, restoring, building from a config, and subclassing."""

import copy
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from easydict import EasyDict
from gymnasium import spaces
from torch import nn

from ding_like.agents.offline import BaseAgent, BaseAgentModule, TD3BCAgent, make_agent
from ding_like.utils.errors import CheckpointError, ConfigError
from tests.agents.offline_support import (
    CASES,
    Drift,
    assert_same,
    buffer_of,
    columns,
    hyper_params,
    make,
    space_of,
    tensors,
    train,
)
from tests.paths import FIXTURES

SEEN = columns()["state"][:6]


def config_of(case, **train_section):
    name = case.split("/")[0]
    model = {"model_name": name, name: {"hyper_params": hyper_params(case)}}
    return {"model_config": {"model": model, "train": {"agent_ckpt_dir": "out/agent.1"} | train_section}}


def as_attributes(tree):
    return SimpleNamespace(**{key: as_attributes(item) for key, item in tree.items()}) if type(tree) is dict else tree


@pytest.mark.parametrize(
    ("case", "changes"),
    [
        *((case, {}) for case in CASES),
        ("bc", {"test_data_ratio": 0.3, "test_freq": 2}),
        ("h2o", {"optimizer": "adamw"}),
        ("dmil", {"optimizer": "rmsprop"}),
        ("dmil", {"train_f_steps": 7}),
        ("mopp", {"env": None}),
    ],
)
def test_a_restored_agent_goes_on_bit_for_bit(case, changes):
    (unbroken := train(make(case, **changes), 5)).save("agent")
    resumed = train(make(case, seed=1, **changes), 3)
    resumed.restore("agent")
    assert resumed.global_step == 5
    assert_same(train(resumed, 5)._policy, train(unbroken, 5)._policy)
    assert resumed._train_info == unbroken._train_info


def test_saving_does_not_change_the_run():
    (saved := train(make("dmil"), 3)).save("agent")
    assert_same(train(saved, 2)._policy, train(make("dmil"), 5)._policy)


@pytest.mark.parametrize("case", CASES)
def test_a_saved_agent_acts_without_its_data(case):
    agent = train(make(case), 4)
    agent.save(Path("out/agent.1"))
    assert Path("out/agent.1.pth").is_file()
    expected = agent.test_policies["main"](SEEN)
    for env in (None, Drift(space_of(case))):
        restored = make_agent(config_of(case), env, restore_agent=True)
        np.testing.assert_array_equal(restored.test_policies["main"](SEEN), expected)


def test_an_agent_keeps_the_bounds_that_it_took_from_data(caplog):
    agent = train(make_agent(config_of("td3_bc"), data=buffer_of(columns())), 2)
    assert "taken from the data" in caplog.text
    agent.save("out/agent.1")
    restored = make_agent(config_of("td3_bc"), Drift(spaces.Box(-9, 9, (2,))), restore_agent=True)
    np.testing.assert_array_equal(restored.test_policies["main"](SEEN), agent.test_policies["main"](SEEN))


@pytest.mark.parametrize(
    ("case", "changes", "message"),
    [
        ("doge", {}, "holds a td3_bc agent"),
        ("td3_bc", {"model_params": {"q": [[9, 8], 3], "p": [[8]]}}, r"has \[7, 3\] as policy.model.actor"),
        ("td3_bc", {"optimizer": "sgd"}, "other optimisers"),
        ("td3_bc", {"env": Drift(spaces.Box(0, 1, (2,))), "train_data": None}, "is for Box"),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(case, changes, message):
    train(make("td3_bc"), 2).save("agent")
    agent = make(case, **changes)
    before = tensors(agent._policy)
    with pytest.raises(CheckpointError, match=message):
        agent.restore("agent")
    torch.testing.assert_close(tensors(agent._policy), before, rtol=0, atol=0)


def test_a_file_that_holds_objects_is_refused():
    torch.save(SimpleNamespace(), "agent.pth")
    with pytest.raises(CheckpointError, match="could run code"):
        make("bc").restore("agent")


@pytest.mark.parametrize("name", ["td3_bc", "dmil"])
def test_a_stored_agent_acts_and_goes_on_as_it_did(name):
    stored = json.loads((FIXTURES / "agent_v1/expected.json").read_text())[name]
    stored["config"]["model_config"]["train"]["agent_ckpt_dir"] = FIXTURES / "agent_v1" / name
    data = buffer_of({key: np.array(column) for key, column in stored["data"].items()})
    agent, states = make_agent(stored["config"], data=data, restore_agent=True), stored["data"]["state"]
    np.testing.assert_allclose(agent.test_policies["main"](states), stored["actions"], atol=1e-5)
    np.testing.assert_allclose(train(agent, 4).test_policies["main"](states), stored["later_actions"], atol=1e-4)


@pytest.mark.parametrize("form", [dict, EasyDict, as_attributes])
def test_hyper_params_override_the_train_section(form):
    config = config_of("dmil", batch_size=5, discount=0.5, device="cpu", total_train_steps=9)
    del config["model_config"]["model"]["dmil"]["hyper_params"]["batch_size"]
    data = buffer_of(columns())
    agent = make_agent(form(config), Drift(), SimpleNamespace(data=data))
    assert (agent._batch_size, agent._discount, agent._empty_dataset.capacity) == (5, 0.9, 200)
    assert agent._train_data is data and agent._policy.settings.dynamics_hidden_size_list == [6]
    config["model_config"]["train"]["model_buffer_size"] = 30
    assert make_agent(form(config), Drift(), data)._empty_dataset.capacity == 30
    with pytest.raises(ConfigError, match=r"model_config\.model is missing"):
        make_agent(form({"model_config": {"train": {}}}))


class OwnModule(BaseAgentModule):
    def _build_modules(self):
        self.actor = self._net_modules["actor"]()
        self.average = copy.deepcopy(self.actor)


class OwnAgent(BaseAgent):
    def __init__(self, *given, **more):
        self.calls = []
        super().__init__(*given, **more)

    def _get_modules(self):
        self.calls.append("modules")
        return {"actor": lambda: nn.Linear(self._s_dim, self._a_dim * self._model_params.p[1])}

    def _build_fns(self):
        self.calls.append("fns")
        self.nets = OwnModule(self._modules)

    def _init_vars(self):
        self.calls.append("vars")

    def _build_optimizers(self):
        self.calls.append("optimizers")
        self.optimizer = self._make_optimizer("p", self.nets.actor.parameters())

    def _build_test_policies(self):
        self.calls.append("policies")
        self._test_policies["main"] = self.nets.average

    def _get_train_batch(self):
        self.calls.append("batch")
        return super()._get_train_batch()

    def _optimize_step(self, batch):
        self.calls.append("step")
        errors = (self.nets.actor(batch["s1"]) - batch["a1"]).square()
        self.optimizer.zero_grad()
        errors.mean().backward()
        self.optimizer.step()
        self._update_target_fns(self.nets.actor, self.nets.average)
        return {"loss": errors.mean(), "errors": errors}

    def save(self, ckpt_name): ...

    def restore(self, ckpt_name): ...


def test_a_users_agent_learns_through_the_hooks():
    given = columns()
    given["state"] = (given["state"] - 5) / 3
    given["action"] = 0.1 * given["state"][:, :2] + 0.5
    torch.manual_seed(0)
    sizes = SimpleNamespace(p=[[], 1])
    agent = train(OwnAgent(Drift(), sizes, {"p": ["sgd", 0.3]}, buffer_of(given), 32, 0.0, 2, 0.5), 1)
    assert agent.calls == ["modules", "fns", "vars", "optimizers", "policies", "batch", "step"]
    after_one = tensors(agent.nets.average)
    torch.testing.assert_close(tensors(train(agent, 1).nets.average), after_one, rtol=0, atol=0)
    actions = train(agent, 98).test_policies["main"](torch.tensor(given["state"]).float())
    np.testing.assert_allclose(actions.detach(), given["action"], atol=1e-3)
    assert agent.global_step == 100 and list(agent._train_info) == ["loss"]
    with pytest.raises(TypeError, match="abstract"):
        BaseAgent(Drift(), {}, {}, None)
    with pytest.raises(TypeError, match="abstract"):
        BaseAgentModule({})


class Shaped(TD3BCAgent):
    def _get_train_batch(self):
        batch = self._train_data.sample_batch(self._batch_size)
        return batch | {"reward": batch["reward"] - 1}

    def _optimize_step(self, batch):
        return super()._optimize_step(batch) | {"reward": batch["reward"].mean()}


def test_a_stock_agents_subclass_changes_the_batch_and_resumes_exactly():
    data = [buffer_of(columns() | {"reward": np.full(200, reward)}) for reward in (3.0, 2.0, 3.0)]
    shaped, plain = make("td3_bc", kind=Shaped, train_data=data[0]), make("td3_bc", train_data=data[1])
    plain._rng = copy.deepcopy(data[0]._rng)
    assert_same(train(shaped, 4)._policy, train(plain, 4)._policy)
    assert shaped._train_info["reward"] == 2

    shaped.save("agent")
    resumed = make("td3_bc", seed=1, kind=Shaped, train_data=data[2])
    resumed.restore("agent")
    assert_same(train(resumed, 3)._policy, train(shaped, 3)._policy)
