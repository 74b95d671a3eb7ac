"""From an agent's arguments to a complete config."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ding_like.config.compile import complete_config
from ding_like.config.files.overrides import listed, override_key
from ding_like.config.files.sources import Given
from ding_like.config.tree import CompleteConfig, SpacePair, copy_tree, merge
from ding_like.recipes.given_envs import GivenEnvs


@dataclass
class Settings:
    """A config's source, the envs that go over it, and the user's overrides that go over both."""

    source: Given
    envs: GivenEnvs
    overrides: Mapping[str, Any]
    _spaces: SpacePair | None = field(default=None, init=False)

    def complete(self, own: Mapping[str, object] | None = None) -> CompleteConfig:
        """`own` are overrides that take the place of the user's, such as the budget."""
        own, main = own or {}, copy_tree(self.source.main)
        main["env"] = with_envs(main.get("env") or {}, self.envs)
        theirs = [each for each in listed(self.overrides) if override_key(each) not in own]
        source = self.source._replace(main=main, choices=copy.deepcopy(self.source.choices))
        cfg = complete_config(source, [*theirs, *listed(own)], self._spaces_of)
        self.envs.refuse_idle_keys(cfg)
        return cfg

    def _spaces_of(self, section: Mapping[str, Any]) -> SpacePair:
        if self._spaces is None:  # An env may be slow to build.
            self._spaces = self.envs.spaces(section)
        return self._spaces


def with_envs(section: Mapping[str, Any], envs: GivenEnvs) -> dict[str, Any]:
    """Return an env section that names `envs`. Its arguments stay only if it named the same env before."""
    names = envs.section
    is_another = any(section.get(key) != names[key] for key in ("env_id", "type") if key in names)
    dropped = ("kwargs", "evaluator_kwargs") if is_another or not envs.takes_kwargs else ()
    return merge({key: value for key, value in section.items() if key not in dropped}, names)
