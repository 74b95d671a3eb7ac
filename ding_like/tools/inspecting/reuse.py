"""What the managers hide: arrays that an env rewrites."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import gymnasium
from gymnasium.wrappers import DelayObservation, FrameStackObservation

from ding_like.config.tree import CompleteConfig
from ding_like.envs import BaseEnvManagerV2, make_env
from ding_like.envs.core.checks import same_arrays
from ding_like.envs.single.adapter import layers
from ding_like.spaces import ObservationLayout
from ding_like.tools.inspecting.findings import Finding
from ding_like.tools.inspecting.player import Player
from ding_like.utils.streams import isolated_randomness

_KEEPERS = (FrameStackObservation, DelayObservation)
_COPY = "Return a new array each time, as with self.state.copy()."


class _RewriteDetector(gymnasium.Wrapper):
    """Notices when the last observation changes in the next call. `keeper` names the wrapper that holds on to it."""

    def __init__(self, env: gymnasium.Env, keeper: str | None) -> None:
        super().__init__(env)
        self.keeper, self.rewrites = keeper, False
        self._layout = ObservationLayout(env.observation_space)
        self._last: tuple[Any, Any] | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._watch(self.env.reset(seed=seed, options=options))

    def step(self, action: object) -> Any:
        return self._watch(self.env.step(action))

    def _watch(self, result: tuple[Any, ...]) -> Any:
        if self._last is not None:
            self.rewrites |= not same_arrays(self._layout.stack([self._last[0]]), self._last[1])
        self._last = result[0], self._layout.stack([result[0]])
        return result


def check_plain_env(cfg: CompleteConfig, steps: int) -> Iterator[Finding]:
    detectors: list[_RewriteDetector] = []

    def build() -> gymnasium.Env:
        env = make_env(cfg.env)
        for layer in layers(env):
            if isinstance(layer, _KEEPERS):
                detectors.append(_RewriteDetector(layer.env, type(layer).__name__))
                layer.env = detectors[-1]
        detectors.append(_RewriteDetector(env, None))
        return detectors[-1]

    with isolated_randomness(0), closing(BaseEnvManagerV2([build], cfg.env.manager)) as envs:
        player = Player(envs, cfg.seed)
        for _ in range(steps):
            player.step()
    culprit = next((each for each in detectors if each.rewrites), None)
    if culprit is None:
        yield Finding("arrays", "ok", "No observation changed after it was returned.")
    elif culprit.keeper:
        message = f"The env rewrites an observation that it has returned, so {culprit.keeper} holds only the newest."
        yield Finding("arrays", "fault", message, _COPY)
    else:
        message = (
            "The env rewrites an observation that it has returned. The managers copy it in time, but a wrapper or a "
            "loop that keeps one will see it change."
        )
        yield Finding("arrays", "warning", message, _COPY)
