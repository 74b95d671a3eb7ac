"""The true return of an episode, which wrappers that change rewards or end an episode at each life would hide.

A recorder is a layer that reports it in `info["episode"]["r"]`, such as RecordEpisodeStatistics or SB3's Monitor.
"""

import inspect
import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import vector

from ding_like.envs.faults import as_number
from ding_like.envs.single.adapter import ResetResult, StepResult, every_layer, has_instance_vars, is_stock
from ding_like.envs.single.user_code import texts_in
from ding_like.utils.objects import instance_dict

Info = Mapping[str, Any]
"""What an env returns beside an observation."""

RETURN = "eval_episode_return"
CONTINUES = "episode_continues"
"""True in the last `info` of every part but the last, where an env cuts an episode into parts, such as lives."""
WHOLE_LENGTH = "eval_episode_length"
"""The steps of all parts, beside their return in `eval_episode_return`."""
UNDECIDED = "_may_continue"
"""Takes the place of `CONTINUES` until the next reset has shown whether the episode goes on."""
_RAW_KEY = "unnormalised_episode"
_TRIAL_STEPS = 2000


def reported_return(info: Info, total: float) -> float:
    """Return what to report of an episode whose last step gave `info`, and whose rewards sum to `total`."""
    if RETURN in info:
        return as_number(info[RETURN], RETURN)
    if record := _record(info, "episode") or _record(info, _RAW_KEY):
        recorded = as_number(record["r"], "info['episode']['r']")
        if not math.isclose(recorded, total, rel_tol=1e-5, abs_tol=1e-6):  # Else a recorder has only rounded it.
            return recorded
    return as_number(total, RETURN)


def _record(info: Info, key: str) -> Mapping[str, Any] | None:
    record = info.get(key)
    return record if isinstance(record, Mapping) and "r" in record else None


def is_recorder(layer: object) -> bool:
    kind: type = layer.__class__
    return isinstance(layer, RawReturn) or {"episode", "r"} <= texts_in(kind) or "_stats_key" in instance_dict(layer)


def running_return(recorder: object) -> float | None:
    """Return what a recorder of a known make has counted since its reset."""
    held = instance_dict(recorder)
    if isinstance(total := held.get("episode_returns"), float | int | np.number):
        return float(total)
    is_monitor = any(kind.__name__ == "Monitor" for kind in type(recorder).__mro__)
    return float(np.sum(held["rewards"])) if is_monitor and isinstance(held.get("rewards"), list) else None


class ReturnTracker:
    """Completes the last `info` of a plain env's episode where the env's recorder has not seen the end."""

    def __init__(self, env: object) -> None:
        stack = list(filter(has_instance_vars, every_layer(env)))
        self.recorder = next(filter(is_recorder, reversed(stack)), None)
        self._key = getattr(self.recorder, "_stats_key", "episode")
        outside = stack[: [*map(id, stack)].index(id(self.recorder))] if self.recorder is not None else []
        self.may_have_lives = not all(
            inspect.isfunction(type(each).reset) and is_stock(type(each).reset) for each in outside
        )
        """Whether a wrapper may keep a reset from the recorder, so that the episode goes on."""

    def running_return(self) -> float | None:
        return None if self.recorder is None else running_return(self.recorder)

    def has_record(self, info: Info) -> bool:
        return bool(_record(info, self._key) or _record(info, "episode"))

    def completed(self, info: Info, total: float | None) -> dict[str, Any]:
        """Return `info` with the recorder's account, or else with `total` if that is known."""
        if record := _record(info, "episode") or _record(info, self._key):
            whole = {WHOLE_LENGTH: record["l"]} if self.may_have_lives and "l" in record else {}
            return {"episode": record, **whole, **info}
        return dict(info) if total is None else {"episode": {"r": total}, **info}

    def finish(self, info: Info | None, terminated: bool) -> Info | None:
        """Take the `info` of an episode's last step. If the result is `UNDECIDED`, ask `went_on` after the reset."""
        if self.recorder is None:
            return info
        info = info or {}
        completed = self.completed(info, self.running_return())
        if terminated and self.may_have_lives and not self.has_record(info) and CONTINUES not in info:
            completed[UNDECIDED] = True
            self._await_reset()
        return completed

    def _await_reset(self) -> None:
        recorder = self.recorder

        def reset(*args: object, **kwargs: object) -> object:
            del recorder.reset  # type: ignore[union-attr]
            return recorder.reset(*args, **kwargs)  # type: ignore[union-attr]

        vars(recorder)["reset"] = reset

    def went_on(self) -> bool:
        return vars(self.recorder).pop("reset", None) is not None


def has_lives(probe: gymnasium.Env) -> bool:
    """Play an env to an end that its recorder does not see, and say whether the episode goes on after the reset."""
    tracker = ReturnTracker(probe)
    probe.reset(seed=0)
    probe.action_space.seed(0)
    for _ in range(_TRIAL_STEPS):
        *_, terminated, truncated, info = probe.step(probe.action_space.sample())
        if terminated and not tracker.has_record(info):
            break
        if terminated or truncated:
            probe.reset()
    tracker._await_reset()
    probe.reset()
    return tracker.went_on()


class RawReturn(gymnasium.Wrapper):
    """The recorder that goes beneath a wrapper that normalises rewards, if there is none."""

    episode_returns = 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> ResetResult:
        self.episode_returns = 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: object) -> StepResult:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.episode_returns += reward if type(reward) is float else np.asarray(reward, np.float64).item()
        if terminated or truncated:
            info = {RETURN: self.episode_returns, **info}
        return obs, reward, terminated, truncated, info


class RawReturns(vector.RecordEpisodeStatistics):
    """The same for a vector env."""

    def __init__(self, env: gymnasium.vector.VectorEnv) -> None:
        super().__init__(env, stats_key=_RAW_KEY)


def hides_the_return(stack: list[Any]) -> bool:
    """Whether the first layer normalises rewards by running statistics, and none beneath it records them."""
    if not {"return_rms", "env"} <= instance_dict(stack[0]).keys():
        return False
    return not any(is_recorder(layer) or type(layer).__name__ == "EvalEpisodeReturnWrapper" for layer in stack[1:])


def record_raw_returns(env: object) -> None:
    """Make normalised rewards harmless: they are for learning, and the return is counted beneath them."""
    for layer in reversed(every_layer(env)):
        if isinstance(layer, gymnasium.Wrapper | gymnasium.vector.VectorWrapper) and hides_the_return(
            every_layer(layer)
        ):
            layer.env = RawReturn(layer.env) if isinstance(layer, gymnasium.Wrapper) else RawReturns(layer.env)
