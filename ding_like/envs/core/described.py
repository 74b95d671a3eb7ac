"""A manager's spaces, time limit and description. All can be read before the launch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from ding_like.envs.core.settings import section_for
from ding_like.envs.single.description import Description, EnvInfo, SpacePair, bare_description
from ding_like.envs.single.hazards import Hazard
from ding_like.envs.single.settings import Settings
from ding_like.spaces import ActionSpec, LiteralBox, ObservationLayout, action_spec, without_text


class Described(ABC):
    section: dict[str, Any] | None = None
    """The `env` section that the manager was built from, or None if a script built it."""
    role = "collector"
    """What the manager was built from that section for."""
    find_settings: Callable[[], Settings] | None = None
    """Set if the config only guesses at these envs, so that commands can tell whether it has guessed right."""
    _known: EnvInfo | None = None

    @abstractmethod
    def _describe(self) -> EnvInfo:
        """Return the spaces and the time limit of one env. This is asked once, perhaps before `_open`."""

    @property
    def observation_space(self) -> gymnasium.Space:
        """The observation space of one env, without text entries. Reading it before `launch` builds the first env."""
        return without_text(self._info.observation_space)

    @property
    def action_space(self) -> gymnasium.Space:
        """The action space of one env. Like the other spaces, it can be read before `launch`."""
        return self._info.action_space

    @property
    def reward_space(self) -> gymnasium.Space:
        """The reward space that the env declares, or else an unbounded Box."""
        given = self._info.reward_space
        return gymnasium.spaces.Box(-np.inf, np.inf, (1,)) if given is None else given

    @property
    def max_episode_steps(self) -> int | None:
        """The time limit that the envs declare, if they all do."""
        return self._info.max_episode_steps

    @property
    def env_ref(self) -> object:
        """The user's own object, or the first of them, to read attributes from. Do not step it."""
        return self

    @property
    def description(self) -> dict[str, Any]:
        """Plain data on the first env: class, `id`, `kwargs`, time limit, and `wrappers` with what each `changes`."""
        return self._description.plain

    @property
    def raw_spaces(self) -> SpacePair | None:
        """The observation and action spaces inside all wrappers that change either and are not the env's own."""
        return self._description.raw_spaces

    @property
    def hazards(self) -> list[Hazard]:
        """Problems that prevent a new run on this env, such as a wrapper that normalises observations."""
        return self._description.hazards

    @property
    def text_entries(self) -> Sequence[str]:
        """The entries of the env's observations that are left out."""
        return self._description.text_entries

    @cached_property
    def observation_layout(self) -> ObservationLayout:
        """How observations are checked and stored."""
        return ObservationLayout(self.observation_space)

    @cached_property
    def action_layout(self) -> ActionSpec:
        """How actions are sampled, checked and converted to the env's units."""
        return action_spec(self.action_space)

    def adopt_bounds(self, space: gymnasium.Space) -> None:
        """Scale actions as a stored policy with this action space expects."""
        if isinstance(space, LiteralBox) and space == self.action_space:
            self.action_layout = action_spec(space)

    @property
    def _info(self) -> EnvInfo:
        self._known = self._known or self._describe()
        return self._known

    @property
    def _description(self) -> Description:
        return self._info.description or bare_description(type(self), self.max_episode_steps, self._arguments)

    @property
    def _arguments(self) -> dict[str, object]:
        return section_for(self.section or {}, self.role).get("kwargs") or {}
