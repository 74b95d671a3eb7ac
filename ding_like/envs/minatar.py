"""MinAtar's games (Young and Tian, 2019), made repeatable."""

import dataclasses
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, WrapperSpec


class ForgetLastAction(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """MinAtar's sticky action outlives a reset, so an episode would not follow from its seed and actions alone."""

    def __init__(self, env: gymnasium.Env) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        gymnasium.Wrapper.__init__(self, env)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.unwrapped.game.last_action = 0  # type: ignore[attr-defined]
        return self.env.reset(seed=seed, options=options)


def repeatable(spec: EnvSpec) -> EnvSpec:
    wrapper = WrapperSpec(ForgetLastAction.__name__, f"{__name__}:{ForgetLastAction.__name__}", {})
    return dataclasses.replace(spec, additional_wrappers=(*spec.additional_wrappers, wrapper))
