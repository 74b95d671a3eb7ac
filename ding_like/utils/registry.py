"""Names for classes, resolved at first use so that a lower layer can name what a higher one defines."""

import importlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from ding_like.paths import anchored
from ding_like.utils.errors import ConfigError, did_you_mean

T = TypeVar("T")

CONFIG_MODULE = "_ding_like_config_file"
"""The name under which a .py config runs."""
RUN_AS_A_FILE = {"__main__", "__mp_main__", CONFIG_MODULE}


def import_module(name: str) -> ModuleType:
    """Import a module, looking in the working directory too: a console script leaves it off the path."""
    places = [anchored(os.curdir)]
    with suppress(OSError):  # An env or a module may have changed directory, even to one that it has since deleted.
        places.append(Path.cwd())
    sys.path += [place for place in dict.fromkeys(map(str, places)) if place not in sys.path]
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            hint = did_you_mean(name, (file.stem for file in anchored(os.curdir).glob("*.py")))
            raise ConfigError(
                f"There is no module '{name}'. Run from the folder that holds it, or install it.{hint}"
            ) from error
        raise ConfigError(f"Importing '{name}' failed with {type(error).__name__}: {error}") from error


def import_object(path: str) -> Any:
    """Return the object that `module:name` names."""
    module, _, name = path.partition(":")
    if not module or not name:
        raise ConfigError(f"'{path}' is not an import path. Write it as module:name, such as my_module:MyClass.")
    found: Any = import_module(module)
    for part in name.split("."):
        if not hasattr(found, part):
            hint = did_you_mean(part, (member for member in dir(found) if not member.startswith("_")))
            raise ConfigError(f"'{module}' has no '{name}'.{hint}")
        found = getattr(found, part)
    return found


def is_stock(kind: type) -> bool:
    """Whether a class is this library's or torch's, and not a user's, so that all it does is known."""
    return kind.__module__.startswith(("ding_like.", "torch."))


def _definition(entry: object) -> tuple[str | None, str | None]:
    """Return the module and the name of a class or a function. An instance has neither."""
    qualname = getattr(entry, "__qualname__", None)
    return qualname and entry.__module__, qualname


class Registry:
    """A table from names to classes. Add to it with the decorator `register(name)`."""

    def __init__(self, kind: str, **import_paths: str) -> None:
        self.kind = kind
        self._entries: dict[str, Any] = dict(import_paths)
        self._stock = frozenset(import_paths)

    def register(self, name: str, force_overwrite: bool = False) -> Callable[[T], T]:
        def add(entry: T) -> T:
            if name in self and not force_overwrite and not self._is_defined_again(name, entry):
                raise ConfigError(
                    f"The {self.kind} name '{name}' is taken. Pick another, or pass force_overwrite=True."
                )
            self._entries[name] = entry
            return entry

        return add

    def _is_defined_again(self, name: str, entry: object) -> bool:
        """A notebook's cell may run twice, and a file may run as a script or a config and then as a module."""
        known = self._entries[name]
        module, qualname = _definition(entry)
        if qualname is None:
            return entry is known
        if isinstance(known, str):  # Its path may name the package that exports the class.
            home, _, member = known.partition(":")
            return qualname == member and f"{module}.".startswith(f"{home}.")
        known_module, known_qualname = _definition(known)
        may_be_one_file = name not in self._stock and bool({module, known_module} & RUN_AS_A_FILE)
        return qualname == known_qualname and (module == known_module or may_be_one_file)

    def get(self, name: str) -> Any:
        """Return a registered class. This never imports a module that `name` chooses."""
        if name not in self:
            raise ConfigError(f"Unknown {self.kind} '{name}'.{did_you_mean(name, self)}")
        if isinstance(self._entries[name], str):
            module, _, member = self._entries[name].partition(":")
            self._entries[name] = getattr(importlib.import_module(module), member)
        return self._entries[name]

    def resolve(self, name: str) -> Any:
        """Return the class behind a registered name or an import path. For configs, which are trusted."""
        return import_object(name) if ":" in name else self.get(name)

    def name_of(self, entry: type) -> str | None:
        # A path that ends in another name cannot be this class, and need not be imported to see that.
        ending = f":{entry.__name__}"
        names = (name for name in self if (self.pending_path(name) or ending).endswith(ending))
        return next((name for name in names if self.get(name) is entry), None)

    def pending_path(self, name: str) -> str | None:
        """Return the import path behind a name, if its module has yet to be imported."""
        path = self._entries.get(name)
        return path if isinstance(path, str) and path.partition(":")[0] not in sys.modules else None

    def loaded(self, name: object) -> dict[str, Any]:
        """Return the entry of this name if its class is at hand, for a process that may not have registered it."""
        return {key: entry for key, entry in self._entries.items() if key == name and not isinstance(entry, str)}

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._entries))


POLICY_REGISTRY = Registry(
    "algorithm",
    a2c="ding_like.policy.a2c:A2CPolicy",
    bc="ding_like.policy.offline.bc:BCPolicy",
    c51="ding_like.policy.c51:C51Policy",
    cql="ding_like.policy.offline.cql:CQLPolicy",
    ddpg="ding_like.policy.ddpg:DDPGPolicy",
    discrete_bc="ding_like.policy.offline.bc:DiscreteBCPolicy",
    discrete_cql="ding_like.policy.offline.cql:DiscreteCQLPolicy",
    discrete_sac="ding_like.policy.discrete_sac:DiscreteSACPolicy",
    dmil="ding_like.policy.offline.dmil:DMILPolicy",
    doge="ding_like.policy.offline.doge:DOGEPolicy",
    dqn="ding_like.policy.dqn:DQNPolicy",
    h2o="ding_like.policy.offline.h2o:H2OPolicy",
    impala="ding_like.policy.impala:IMPALAPolicy",
    iql="ding_like.policy.offline.iql:IQLPolicy",
    iqn="ding_like.policy.iqn:IQNPolicy",
    mopp="ding_like.policy.offline.mopp:MOPPPolicy",
    ppo="ding_like.policy.ppo:PPOPolicy",
    qrdqn="ding_like.policy.qrdqn:QRDQNPolicy",
    r2d2="ding_like.policy.r2d2:R2D2Policy",
    rainbow="ding_like.policy.rainbow:RainbowDQNPolicy",
    recurrent_ppo="ding_like.policy.recurrent_ppo:RecurrentPPOPolicy",
    sac="ding_like.policy.sac:SACPolicy",
    td3="ding_like.policy.td3:TD3Policy",
    td3_bc="ding_like.policy.offline.td3_bc:TD3BCPolicy",
)
"""The algorithms that `policy.type` can name. Add a class with `@POLICY_REGISTRY.register("name")`."""
LANGUAGE_ALGORITHMS = Registry(
    "language-model algorithm",
    dpo="ding_like.llm:DPO",
    grpo="ding_like.llm:GRPO",
    ipo="ding_like.llm:IPO",
    llm_ppo="ding_like.llm:PPO",
)
MODEL_REGISTRY = Registry(
    "model",
    dqn="ding_like.model.template.q_learning:DQN",
    c51dqn="ding_like.model.template.q_learning:C51DQN",
    rainbowdqn="ding_like.model.template.q_learning:RainbowDQN",
    qrdqn="ding_like.model.template.q_learning:QRDQN",
    iqn="ding_like.model.template.q_learning:IQN",
    drqn="ding_like.model.template.recurrent:DRQN",
    recurrent_vac="ding_like.model.template.recurrent:RecurrentVAC",
    vac="ding_like.model.template.vac:VAC",
    board_vac="ding_like.model.template.board:BoardVAC",
    continuous_qac="ding_like.model.template.qac:ContinuousQAC",
    discrete_qac="ding_like.model.template.qac:DiscreteQAC",
    mopp="ding_like.model.template.planning:MOPPModel",
)
"""The networks that `policy.model.type` can name. Add a class with `@MODEL_REGISTRY.register("name")`."""
ENCODER_REGISTRY = Registry(
    "encoder",
    mlp="ding_like.model.named_encoders:MLPEncoder",
    cnn="ding_like.model.named_encoders:CNNEncoder",
    impala_cnn="ding_like.model.named_encoders:ImpalaEncoder",
    conv1d="ding_like.model.named_encoders:WindowEncoder",
)
"""The encoders that `policy.model.encoder` can name. Add a class with `@ENCODER_REGISTRY.register("name")`."""
ENV_REGISTRY = Registry(
    "env type",
    cartpole="dizoo.classic_control:CartPoleEnv",
    hidden_velocity_cartpole="dizoo.classic_control:HiddenVelocityCartPoleEnv",
    pendulum="dizoo.classic_control:PendulumEnv",
    batched_cartpole="dizoo.classic_control:BatchedCartPole",
    batched_acrobot="dizoo.classic_control:BatchedAcrobot",
    batched_mountain_car="dizoo.classic_control:BatchedMountainCar",
    batched_pendulum="dizoo.classic_control:BatchedPendulum",
    lunarlander="dizoo.box2d:LunarLanderEnv",
    atari="dizoo.atari:AtariEnv",
    bitflip="dizoo.bitflip:BitFlipEnv",
    matrix_game="dizoo.games:MatrixGame",
    three_player_nim="dizoo.games:ThreePlayerNim",
)
"""The envs that `env.type` can name. Add a class with `@ENV_REGISTRY.register("name")`."""
ENV_MANAGER_REGISTRY = Registry(
    "env manager",
    base="ding_like.envs.factory:plain_manager",
    subprocess="ding_like.envs.factory:plain_manager",
    vector="ding_like.envs.array_factory:vector_manager",
    envpool="ding_like.envs.array_factory:pool_manager",
)
"""The env managers that `env.manager.type` can name.

Each is called with the `env` section, the role and the number of envs, and returns a `VecEnv`.
"""
SERIAL_COLLECTOR_REGISTRY = Registry(
    "collector", sample_1v1="ding_like.compat.battle_collector:BattleSampleSerialCollector"
)
# What `config` needs from `envs` and `data`, which it may not import.
ENV_TOOLS = Registry(
    "env tool",
    probe_spaces="ding_like.envs.factory:probe_spaces",
    is_batched="ding_like.envs.factory:is_batched",
    probe_game_spaces="ding_like.envs.games.factory:probe_game_spaces",
    load_dataset="ding_like.data.datasets:load_dataset",
)
# What `compile_config`, `ding_init` and the task need of policies and middleware, which they may not import.
RUN_TOOLS = Registry(
    "run tool",
    prepare_config="ding_like.framework.settings.run:prepare_config",
    following_config="ding_like.framework.settings.run:following_config",
)
