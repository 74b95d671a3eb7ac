"""DI-engine's `env_setting`: an env class, with a config for each collector env and each evaluator env."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium

from ding_like.config.classes import name_for
from ding_like.config.files.sources import Given
from ding_like.config.problems import show
from ding_like.config.schema import PLAIN_MANAGERS
from ding_like.config.tree import ConfigTree, lookup, put
from ding_like.envs import BaseEnvManagerV2, SubprocessEnvManagerV2
from ding_like.utils.errors import ConfigError
from ding_like.utils.registry import ENV_REGISTRY
from ding_like.utils.streams import isolated_randomness


class EnvSetting:
    """Builds each env as `env_class(cfg=its_config)`, in place of the envs that a config names."""

    def __init__(self, setting: Sequence[Any]) -> None:
        is_triple = isinstance(setting, list | tuple) and len(setting) == 3 and isinstance(setting[0], type)
        if not is_triple or not all(isinstance(part, list | tuple | None) for part in setting[1:]):
            raise ConfigError(
                f"env_setting should be (env_class, collector_cfgs, evaluator_cfgs), a class and two lists, but is "
                f"{show(setting)}."
            )
        self.env_class = setting[0]
        self.configs: dict[str, Sequence[Any]] = {"collector": setting[1] or (), "evaluator": setting[2] or ()}

    def describe_in(self, given: Given) -> None:
        """Make the config name these envs, as far as one section can."""
        given.create.pop("env", None)
        put(given.main, ("env", "type"), name_for(self.env_class, ENV_REGISTRY, "env", None))
        for role, configs in self.configs.items():
            if configs:
                put(given.main, ("env", f"{role}_env_num"), len(configs))

    def factories(self, role: str) -> list[Any]:
        if not self.configs[role]:
            raise ConfigError(f"env_setting has no {role} configs. Give one for each {role} env.")
        return [partial(self.env_class, cfg=config) for config in self.configs[role]]

    def spaces(self, role: str) -> tuple[gymnasium.Space, gymnasium.Space]:
        with isolated_randomness(), closing(BaseEnvManagerV2(self.factories(role)[:1])) as manager:
            manager.seed(0)
            return manager.observation_space, manager.action_space

    def single(self, section: ConfigTree) -> gymnasium.Env:
        return self.factories("collector")[0]()

    def manager(self, section: ConfigTree, role: str) -> BaseEnvManagerV2:
        kind = lookup(section, ("manager", "type"))
        if kind not in PLAIN_MANAGERS:
            raise ConfigError(f"env_setting builds envs one by one, so set env.manager.type to 'base', not '{kind}'.")
        return (BaseEnvManagerV2 if kind == "base" else SubprocessEnvManagerV2)(self.factories(role), section.manager)
