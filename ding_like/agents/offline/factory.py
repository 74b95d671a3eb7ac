"""Agents by name, and from a config."""

from typing import Any

from ding_like.agents.offline.arguments import count, section
from ding_like.agents.offline.h2o import H2OAgent
from ding_like.agents.offline.imitation import BCAgent, DMILAgent
from ding_like.agents.offline.model_free import CQLAgent, DOGEAgent, IQLAgent, TD3BCAgent
from ding_like.agents.offline.mopp import MOPPAgent
from ding_like.agents.offline.policy_agent import PolicyAgent, read_agent
from ding_like.agents.offline.replay import ReplayBuffer, as_buffer
from ding_like.utils.errors import ConfigError

_AGENTS: dict[str, type[PolicyAgent]] = {
    kind._name: kind for kind in (BCAgent, DMILAgent, MOPPAgent, TD3BCAgent, DOGEAgent, H2OAgent, IQLAgent, CQLAgent)
}
_FROM_TRAIN = ("batch_size", "weight_decays", "update_freq", "update_rate", "discount", "device")


def get_agent(model_name: str) -> type[PolicyAgent]:
    """Return the class for a name: `bc`, `td3_bc`, `iql`, `doge`, `cql`, `dmil`, `h2o` or `mopp`."""
    if model_name not in _AGENTS:
        raise KeyError(f"There is no agent {model_name!r}. Choose from: {', '.join(_AGENTS)}.")
    return _AGENTS[model_name]


def make_agent(config: object, env: object = None, data: object = None, restore_agent: bool = False) -> PolicyAgent:
    """Build an agent from a D2C config, whose sections may be dicts or objects with attributes.

    The `train` section gives `batch_size`, `weight_decays`, `update_freq`, `update_rate`, `discount` and `device`.
    `hyper_params` overrides them.

    Args:
        config: The config, as in the example.
        env: Supplies the spaces. Without it they come from the saved file when restoring, and otherwise from `data`.
        data: The training data. With it, the agent also gets an `empty_dataset` of `train.model_buffer_size` rows, by
            default the capacity of `data`.
        restore_agent: Restore the agent from `train.agent_ckpt_dir`.

    This restores the agent that the first example of the guide "Train in your own loop" saved:

    ```python
    from ding_like.agents.offline import make_agent

    hyper_params = {"model_params": {"q": [[64, 64], 2], "p": [[64, 64]]}, "alpha": 2.5}
    model = {"model_name": "td3_bc", "td3_bc": {"hyper_params": hyper_params}}
    train = {"batch_size": 256, "agent_ckpt_dir": "out/agent"}
    config = {"model_config": {"model": model, "train": train}}
    restored = make_agent(config, restore_agent=True)
    ```
    """
    root = section("model_config", _required(section("config", config), "config", "model_config"))
    model, train = section("model", _required(root, "model_config", "model")), section("train", root.get("train"))
    name = _required(model, "model_config.model", "model_name")
    kind: Any = get_agent(name)
    arguments = {key: train[key] for key in _FROM_TRAIN if train.get(key) is not None}
    arguments |= section("hyper_params", section(f"model.{name}", model.get(name)).get("hyper_params"))
    if data is not None:
        data, size = as_buffer("data", data), train.get("model_buffer_size")
        capacity = data.capacity if size is None else count("train.model_buffer_size", size)
        arguments["empty_dataset"] = ReplayBuffer(data.state_dim, data.action_dim, capacity)
    if not restore_agent:
        return kind(env=env, train_data=data, **arguments)
    stem = _required(train, "model_config.train", "agent_ckpt_dir")
    agent = kind(env=kind._env_for(read_agent(stem), env), train_data=data, **arguments)
    agent.restore(stem)
    return agent


def _required(entries: dict[str, Any], where: str, key: str) -> Any:
    if entries.get(key) is None:
        raise ConfigError(f"{where}.{key} is missing. Set it.")
    return entries[key]
