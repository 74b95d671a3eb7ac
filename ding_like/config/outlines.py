"""What checking a config needs to know of a stock policy, model or env, without importing it and so torch.

An outline has those attributes of its class that `config` reads, and of `data_spec` only the sources.
Tests hold each against its class.
"""

import ast
import functools
import importlib
import inspect
from pathlib import Path
from typing import Any, ClassVar, Protocol

from ding_like.config.schema import PolicyConfig
from ding_like.utils.data_spec import DataSpec
from ding_like.utils.registry import ENV_REGISTRY, MODEL_REGISTRY, POLICY_REGISTRY, Registry

_ON_POLICY, _OFFLINE = {"data_spec": DataSpec(("rollout",))}, {"data_spec": DataSpec(("dataset",))}
_ALGORITHMS: dict[str, tuple[str, str, dict[str, Any]]] = {
    # The Config within `algorithms`, the default model, and any further attributes.
    "a2c": ("a2c:A2CConfig", "vac", _ON_POLICY),
    "bc": ("bc:BCConfig", "continuous_qac", _OFFLINE | {"for_discrete_actions": "discrete_bc"}),
    "c51": ("distributional:C51Config", "c51dqn", {}),
    "cql": ("cql:CQLConfig", "continuous_qac", _OFFLINE | {"for_discrete_actions": "discrete_cql"}),
    "ddpg": ("ddpg:DDPGConfig", "continuous_qac", {}),
    "discrete_bc": ("bc:DiscreteBCConfig", "discrete_qac", _OFFLINE),
    "discrete_cql": ("cql:DiscreteCQLConfig", "dqn", _OFFLINE),
    "discrete_sac": ("sac:DiscreteSACConfig", "discrete_qac", {}),
    "dmil": ("dmil:DMILConfig", "continuous_qac", {"data_spec": DataSpec(("dataset", "model"))}),
    "doge": ("td3_bc:DOGEConfig", "continuous_qac", _OFFLINE),
    "dqn": ("dqn:DQNConfig", "dqn", {}),
    "h2o": ("h2o:H2OConfig", "continuous_qac", {"data_spec": DataSpec(("dataset", "simulator"))}),
    "impala": ("impala:IMPALAConfig", "vac", {}),
    "iql": ("iql:IQLConfig", "continuous_qac", _OFFLINE),
    "iqn": ("distributional:IQNConfig", "iqn", {}),
    "mopp": ("mopp:MOPPConfig", "mopp", _OFFLINE),
    "ppo": ("ppo:PPOConfig", "vac", _ON_POLICY),
    "qrdqn": ("distributional:QRDQNConfig", "qrdqn", {}),
    "r2d2": ("r2d2:R2D2Config", "drqn", {}),
    "rainbow": ("distributional:RainbowConfig", "rainbowdqn", {}),
    "recurrent_ppo": ("ppo:RecurrentPPOConfig", "recurrent_vac", _ON_POLICY),
    "sac": ("sac:SACConfig", "continuous_qac", {}),
    "td3": ("ddpg:TD3Config", "continuous_qac", {}),
    "td3_bc": ("td3_bc:TD3BCConfig", "continuous_qac", _OFFLINE),
}
_ENV_DEFAULTS = {"bitflip": {"n_bits": 15}}


class PolicyOutline(Protocol):
    Config: ClassVar[type[PolicyConfig]]
    data_spec: ClassVar[DataSpec]
    default_model: ClassVar[str | None]


PolicyClass = type[PolicyOutline]
"""A policy's class, or its outline."""


def resolve_outline(registry: Registry, name: str) -> Any:
    """`Registry.resolve`, but with an outline in place of a stock class that has yet to be imported."""
    if path := registry.pending_path(name):
        if registry is POLICY_REGISTRY and name in _ALGORITHMS:
            return policy_outline(name, path)
        if registry is MODEL_REGISTRY:
            return model_outline(path)
        if registry is ENV_REGISTRY:
            return env_outline(name, path)
    return registry.resolve(name)


def stock_model_name(algorithm: str) -> str:
    return _ALGORITHMS[algorithm][1]


def stock_model_defaults(algorithm: object) -> dict[str, Any]:
    """Return the arguments that a stock algorithm's model has unless they are given. Any other algorithm has none."""
    if not isinstance(algorithm, str) or algorithm not in _ALGORITHMS:
        return {}
    parameters = inspect.signature(resolve_outline(MODEL_REGISTRY, stock_model_name(algorithm))).parameters
    return {name: each.default for name, each in parameters.items() if each.default is not each.empty}


def policy_outline(name: str, path: str) -> type:
    settings, model, more = _ALGORITHMS[name]
    module, _, member = settings.partition(":")
    schema = getattr(importlib.import_module(f"ding_like.config.algorithms.{module}"), member)
    usual = {"Config": schema, "default_model": model, "data_spec": DataSpec(), "for_discrete_actions": None}
    return type(path.partition(":")[2], (), usual | more)


def env_outline(name: str, path: str) -> type:
    module, _, member = path.partition(":")
    return type(member, (), {"__module__": module, "config": _ENV_DEFAULTS.get(name)})


@functools.cache
def model_outline(path: str) -> type:
    """Return a class with the keywords of the model's constructor and their defaults, as its source gives them."""
    module, _, name = path.partition(":")
    source = Path(__file__).parents[2].joinpath(*module.split(".")).with_suffix(".py").read_bytes()
    model = next(node for node in ast.parse(source).body if isinstance(node, ast.ClassDef) and node.name == name)
    init = next(node for node in model.body if isinstance(node, ast.FunctionDef) and node.name == "__init__")
    arguments, parameter = init.args, inspect.Parameter
    required = [None] * (len(arguments.args) - 1 - len(arguments.defaults))
    nodes = (*required, *arguments.defaults, *arguments.kw_defaults)
    keywords = [
        parameter(each.arg, parameter.KEYWORD_ONLY, default=ast.literal_eval(node) if node else parameter.empty)
        for each, node in zip((*arguments.args[1:], *arguments.kwonlyargs), nodes, strict=True)
    ]
    return type(name, (), {"__signature__": inspect.Signature(keywords)})
