"""Gives vector envs of any autoreset mode and any maker one behaviour: an env that ends is reset at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers.vector import NormalizeReward, RecordEpisodeStatistics

from ding_like.envs.core.checks import (
    checked_observations,
    checked_rewards,
    column,
    require_finite,
    same_arrays,
    with_rows,
)
from ding_like.envs.faults import Fault, invalid_observation
from ding_like.envs.single.adapter import ResetResult, StepResult, episode_limit, layers, simulator_of
from ding_like.envs.single.description import describe_env
from ding_like.envs.single.masks import masked_space
from ding_like.envs.vector.cartpole import MaskedCartPole, with_masked_cartpole
from ding_like.envs.vector.infos import info_row
from ding_like.envs.vector.masks import VectorInfo, VectorMask, row_of
from ding_like.envs.vector.returns import VectorReturnTracker, members_of
from ding_like.envs.vector.state import VectorState
from ding_like.spaces import MASK, ObservationError, ObservationLayout, array_spec
from ding_like.utils.errors import ConfigError
from ding_like.utils.tree import ArrayTree, tree_leaves, tree_map

NO_PARTIAL_RESET = (
    "cannot reset some of its envs and leave the others running. Make it and its wrappers honour "
    "reset(options={'reset_mask': mask}), or give VectorEnvManager a factory that takes num_envs. "
    "In place of Gymnasium's vector NormalizeObservation, use policy.obs_norm."
)
SEEDS_EACH = "takes_a_seed_for_each_env"
"""A key of `metadata`, by which a vector env of ours says so."""
_COUNTS = {
    RecordEpisodeStatistics: ("episode_returns", "episode_lengths", "episode_start_times"),
    NormalizeReward: ("accumulated_reward",),
}


class VectorStep(NamedTuple):
    """One step. Where an episode ended, `next_obs` holds its final observation."""

    next_obs: ArrayTree
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    done: np.ndarray
    info: VectorInfo


class VectorDriver:
    """Drives one vector env. Under NEXT_STEP a masked reset forestalls the env's own, so no dummy step is taken."""

    def __init__(self, env: object, use_mask: bool = True) -> None:
        if not isinstance(env, VectorEnv):
            raise ConfigError(f"{env!r:.100} is not a vector env. Give a gymnasium.vector.VectorEnv.")
        self.given, self.count = env, int(env.num_envs)
        self.env: Any = with_masked_cartpole(env)
        self._base: Any = self.env.unwrapped
        self.tracker = VectorReturnTracker(self.env)
        self.stack = self.tracker.stack
        """The layers from the outside in, down to the first env."""
        self.simulators = list(map(simulator_of, members_of(self._base))) or [simulator_of(self._base)]
        if len({*map(id, self.simulators)}) < len(self.simulators):
            raise ConfigError("The vector env holds the same object twice. Each factory must build a new env.")
        makers = {ancestor.__module__.partition(".")[0] for ancestor in type(self._base).__mro__}
        self.is_pool, self._native = "envpool" in makers, bool(makers & {"envpool", "ale_py"})
        if self._native and getattr(self._base, "is_async", getattr(self._base, "batch_size", 0) != self.count):
            raise ConfigError("The vector env steps only batch_size of its envs at a time. Leave batch_size out.")
        self._mask, space = VectorMask(self.env, self.stack, use_mask), env.single_observation_space
        self.has_late_mask = self._mask.source is not None and self._mask.source.place == "late"
        self._joins = self._mask.source is not None and not self.has_late_mask
        self.observation_layout = ObservationLayout(
            masked_space(space, env.single_action_space) if self._joins else space
        )
        self.action_layout = array_spec(env.single_action_space, "A vector env")
        self.max_episode_steps = self._find_limit()
        if type(env) is SyncVectorEnv and env.autoreset_mode is AutoresetMode.SAME_STEP:
            # Its own reset would be repeated with a seed, and spoils the final observation of an env that reuses it.
            env.autoreset_mode = AutoresetMode.DISABLED
        self.resets_itself = self._find_mode() is AutoresetMode.SAME_STEP
        self._holds_envs = isinstance(self._base, SyncVectorEnv | AsyncVectorEnv)
        self._known_base = self._holds_envs or self._native or isinstance(layers(self.env)[-2:][0], MaskedCartPole)
        self._trusted = self._known_base and (self.env is self._base or isinstance(self.env, MaskedCartPole))
        self.state = VectorState(self.env, describe_env(self.stack, self.max_episode_steps).plain)
        self.obs: Any = None
        """The observations that the envs are at."""
        self.resets_some = True
        self.resets_some = self._honours_masks()
        self.seeds_each = (self._holds_envs or self.env.metadata.get(SEEDS_EACH, False)) and self.resets_some
        """Whether resets take one seed for each env. ALE's do too, but reload the ROM, which takes 0.1 s."""

    def step(self, actions: np.ndarray) -> VectorStep:
        """Step with a batch on the env's scale. If an env ends, call `reset_ended` before the next step."""
        raw, reward, terminated, truncated, info = self.env.step(actions)
        if self._joins:  # Nothing is chosen after the end, and many envs cannot say.
            raw = self._joined(raw, info, (column(terminated, self.count, "terminated") == 0) | self.resets_itself)
        next_obs = self.obs = checked_observations(self.observation_layout, raw, self.count)
        reward = checked_rewards(reward, self.count, np.float64)
        terminated = column(terminated, self.count, "terminated").astype(bool)
        truncated = column(truncated, self.count, "truncated").astype(bool)
        done = terminated | truncated
        if self.resets_itself and done.any():
            next_obs = self._with_final_observations(done, terminated, info)
        return VectorStep(next_obs, reward, terminated, truncated, done, info)

    def reset_ended(self, step: VectorStep, seeds: Sequence[int | None] | None) -> None:
        if seeds is not None or not self.resets_itself:
            self.reset_some(step.done, seeds)

    def reset_all(self, seed: int | Sequence[int | None] | None) -> None:
        raw, info = self.env.reset(seed=None if self.is_pool else seed)
        self._mask.refuse_unseen(info)
        if self._joins:
            raw = self._joined(raw, info, np.ones(self.count, bool))
        self.obs = checked_observations(self.observation_layout, raw, self.count)

    def reset_some(self, mask: np.ndarray, seeds: Sequence[int | None] | None) -> None:
        if mask.all():
            self.reset_all(seeds)
            return
        if not self.resets_some:
            raise Fault(NO_PARTIAL_RESET)
        raw, info = self._masked_reset(mask, seeds)
        if self._native and len(tree_leaves(raw)[0]) != self.count:  # EnvPool returns only the rows that it reset.
            raw = tree_map(lambda leaf: leaf[mask.cumsum() - 1], raw)
        if self._joins:
            raw = self._joined(raw, info, mask)
            raw[MASK][~mask] = self.obs[MASK][~mask]
        obs = checked_observations(self.observation_layout, raw, self.count)
        self.obs = with_rows(self.obs, mask, obs)
        if not (self._trusted or self.is_pool or same_arrays(self.obs, obs)):
            raise Fault(NO_PARTIAL_RESET)

    def info_of(self, info: VectorInfo, index: int, terminated: bool) -> dict[str, Any]:
        """Return the `info` of an env whose episode has just ended."""
        row = info_row(info, index)
        row.pop("final_obs", None)
        if "final_info" in row:  # The rest is from the reset, but for what a vector wrapper has recorded.
            row = {key: part for key, part in row.items() if isinstance(part, dict) and "r" in part} | row["final_info"]
        return self.tracker.finish(index, row, terminated, is_reset=self.resets_itself)

    def close(self, abruptly: bool) -> None:
        # A worker that hangs would hold up a polite close for ever.
        self.env.close(**{"terminate": True} if abruptly and isinstance(self._base, AsyncVectorEnv) else {})

    def _masked_reset(self, mask: np.ndarray, seeds: Sequence[int | None] | None) -> Any:
        # These wrappers clear the counts of all envs, as the env beneath them pops the mask.
        counts = [
            (layer, name, getattr(layer, name).copy())
            for layer in layers(self.env)
            for kind, names in _COUNTS.items()
            if isinstance(layer, kind)
            for name in names
        ]
        result = self.env.reset(seed=seeds, options={"reset_mask": mask.copy()})
        for layer, name, before in counts:
            getattr(layer, name)[~mask] = before[~mask]
        return result

    def _joined(self, raw: object, info: VectorInfo, rows: np.ndarray) -> dict[str, Any]:
        return {"observation": raw, MASK: self._mask.read(raw, info, rows)}

    def _with_final_observations(self, done: np.ndarray, terminated: np.ndarray, info: Any) -> ArrayTree:
        next_obs, layout = tree_map(np.copy, self.obs), self.observation_layout
        for index in done.nonzero()[0].tolist():
            entries = info[index] if isinstance(info, list) else info
            if (final := entries.get("final_obs")) is None:
                raise Fault(
                    "gave no info['final_obs'], though its autoreset mode is SAME_STEP. Give it, or set "
                    "metadata['autoreset_mode'] to the mode that the env really has."
                )
            final = row_of(final, index) if entries is info else final
            if self._joins:
                last = (info_row(info, index) if entries is info else entries).get("final_info", {})
                final = {"observation": final, MASK: self._mask.final(final, last, index, terminated[index])}
            try:
                layout.write(next_obs, index, final)
            except ObservationError as error:
                raise invalid_observation(index, error) from None
        return require_finite(layout, next_obs)

    def _honours_masks(self) -> bool:
        if self.count == 1:
            return True
        if isinstance(self._base, AsyncVectorEnv) and not self._base.shared_memory and not self.resets_itself:
            raise ConfigError(
                "An AsyncVectorEnv without shared memory resets an env again after a masked reset. "
                "Build it with shared_memory=True, or with autoreset_mode=SAME_STEP."
            )
        if self._trusted:
            return True
        self.reset_all(None if self._native else 0)
        if not self._known_base:  # Without a step, a reset of all envs could look like none.
            actions = self.action_layout.sample(np.random.default_rng(0), self.count)
            self.step(self.action_layout.scale(actions))
        try:
            self.reset_some(np.arange(self.count) == 0, None)
        except Exception:
            return False
        return True

    def _find_mode(self) -> AutoresetMode:
        # Some envs write their mode into a dict that a whole class shares, so their attribute is the safer source.
        own = getattr(self._base, "autoreset_mode", None) if self.env.metadata is self._base.metadata else None
        return AutoresetMode(own or self.env.metadata.get("autoreset_mode") or AutoresetMode.NEXT_STEP)

    def _find_limit(self) -> int | None:
        base = self._base
        if isinstance(base, SyncVectorEnv):
            limits = [episode_limit(env) for env in base.envs]
        elif isinstance(base, AsyncVectorEnv):
            limits = [spec and spec.max_episode_steps for spec in base.get_attr("spec")]
        else:
            limits = [base.config["max_episode_steps"] if self.is_pool else getattr(base, "max_episode_steps", None)]
        # EnvPool writes "no limit" as the largest int32.
        known = [int(limit) for limit in limits if isinstance(limit, int | np.integer) and 0 < limit < 2**31 - 1]
        return max(known) if len(known) == len(limits) else None


class SoleEnv(gymnasium.Env):
    """A vector env of size 1 as a plain env. A full reset of it disturbs no other."""

    def __init__(self, driver: VectorDriver) -> None:
        self._driver, self._max_episode_steps = driver, driver.max_episode_steps
        self.observation_space, self.action_space = driver.observation_layout.space, driver.action_layout.space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> ResetResult:
        self._driver.reset_all(seed)
        return row_of(self._driver.obs, 0), {}

    def step(self, action: object) -> StepResult:
        step = self._driver.step(np.asarray(action)[None])
        info = self._driver.info_of(step.info, 0, step.terminated[0]) if step.done[0] else info_row(step.info, 0)
        return row_of(step.next_obs, 0), step.reward[0], step.terminated[0], step.truncated[0], info

    def close(self) -> None:
        self._driver.close(abruptly=False)
