"""Gives vector envs of any autoreset mode and any maker one behaviour: an env that ends is reset at once."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from ding_like.envs.adapter import episode_limit, every_layer
from ding_like.envs.batch_checks import RowFault, checked_observations, checked_rewards, column, same_arrays
from ding_like.envs.env_state import layer_names, load_layers, save_layers
from ding_like.envs.faults import Fault, explain
from ding_like.envs.masks import MASK, mask_method, warn_of_mask_in_vector_env
from ding_like.envs.normalising import normalisers_in, warn_of_normaliser
from ding_like.envs.spaces import ActionLayout, ObservationError, ObservationLayout
from ding_like.envs.vector_shims import MaskedCartPole, with_masked_cartpole
from ding_like.utils.errors import ConfigError
from ding_like.utils.state import has_state_dict
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.tree import Tree, tree_leaves, tree_map

NO_PARTIAL_RESET = (
    "cannot reset some of its envs and leave the others running. Make it and its wrappers honour "
    "reset(options={'reset_mask': mask}), or give VectorEnvManager a factory that takes num_envs. "
    "In place of Gymnasium's vector NormalizeObservation, use policy.obs_norm."
)


class VectorStep(NamedTuple):
    """One step. Where an episode ended, `next_obs` holds its final observation."""

    next_obs: Tree
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    done: np.ndarray
    info: Any


class VectorDriver:
    """Drives one vector env. Under NEXT_STEP a masked reset forestalls the env's own, so no dummy step is taken."""

    def __init__(self, env: Any) -> None:
        if not isinstance(env, VectorEnv):
            raise ConfigError(f"{env!r:.100} is not a vector env. Give a gymnasium.vector.VectorEnv.")
        self.given, self.count = env, int(env.num_envs)
        for name in normalisers_in(env):
            warn_of_normaliser(name)
        self.env: Any = with_masked_cartpole(env)
        self._base: Any = self.env.unwrapped
        self.stack = every_layer(self.env)
        """The layers from the outside in, down to the first env."""
        if isinstance(self._base, AsyncVectorEnv):  # Its workers cannot be seen into, so a spare env stands for them.
            with isolated_randomness(0), closing(self._base.env_fns[0]()) as spare:
                self.stack += every_layer(spare)
        makers = {ancestor.__module__.partition(".")[0] for ancestor in type(self._base).__mro__}
        self.is_pool, self._native = "envpool" in makers, bool(makers & {"envpool", "ale_py"})
        if self._native and getattr(self._base, "is_async", getattr(self._base, "batch_size", 0) != self.count):
            raise ConfigError("The vector env steps only batch_size of its envs at a time. Leave batch_size out.")
        self.observation_layout = ObservationLayout(env.single_observation_space)
        self.action_layout = ActionLayout(env.single_action_space)
        self.max_episode_steps = self._find_limit()
        if type(env) is SyncVectorEnv and env.autoreset_mode is AutoresetMode.SAME_STEP:
            # Its own reset would be repeated with a seed, and spoils the final observation of an env that reuses it.
            env.autoreset_mode = AutoresetMode.DISABLED
        self.resets_itself = self._find_mode() is AutoresetMode.SAME_STEP
        self._holds_envs = isinstance(self._base, SyncVectorEnv | AsyncVectorEnv)
        self._known_base = self._holds_envs or self._native or isinstance(_stack(self.env)[-2:][0], MaskedCartPole)
        self._trusted = self._known_base and (self.env is self._base or isinstance(self.env, MaskedCartPole))
        self.obs: Tree = None
        """The observations that the envs are at."""
        self.resets_some = True
        self.resets_some = self._honours_masks()
        self.seeds_each = self._holds_envs and self.resets_some
        """Whether resets take one seed for each env. ALE's do too, but reload the ROM, which takes 0.1 s."""

    def step(self, actions: np.ndarray) -> VectorStep:
        """Step with a batch on the env's scale. If an env ends, call `reset_ended` before the next step."""
        raw, reward, terminated, truncated, info = self.env.step(actions)
        next_obs = self.obs = checked_observations(self.observation_layout, raw, self.count)
        checked_rewards(reward, self.count)
        terminated = column(terminated, self.count, "terminated").astype(bool)
        truncated = column(truncated, self.count, "truncated").astype(bool)
        done = terminated | truncated
        if self.resets_itself and done.any():
            next_obs = self._with_final_observations(done, info)
        reward = column(reward, self.count, "reward").astype(np.float64)
        return VectorStep(next_obs, reward, terminated, truncated, done, info)

    def reset_ended(self, step: VectorStep, seeds: Sequence[int | None] | None) -> None:
        if seeds is not None or not self.resets_itself:
            self.reset_some(step.done, seeds)

    def reset_all(self, seed: Any) -> None:
        raw, info = self.env.reset(seed=None if self.is_pool else seed)
        has_method = any(map(mask_method, [self._base, *getattr(self._base, "envs", ())[:1]]))
        if (has_method or (isinstance(info, dict) and MASK in info)) and not (isinstance(raw, dict) and MASK in raw):
            warn_of_mask_in_vector_env()
        self.obs = checked_observations(self.observation_layout, raw, self.count)

    def reset_some(self, mask: np.ndarray, seeds: Sequence[int | None] | None) -> None:
        if mask.all():
            self.reset_all(seeds)
            return
        if not self.resets_some:
            raise Fault(NO_PARTIAL_RESET)
        raw = self._masked_reset(mask, seeds)
        if self._native and len(tree_leaves(raw)[0]) != self.count:  # EnvPool returns only the rows that it reset.
            raw = tree_map(lambda leaf: leaf[mask.cumsum() - 1], raw)
        obs = checked_observations(self.observation_layout, raw, self.count)
        self.obs = with_rows(self.obs, mask, obs)
        if not (self._trusted or self.is_pool or same_arrays(self.obs, obs)):
            raise Fault(NO_PARTIAL_RESET)

    def info_of(self, info: Any, index: int) -> dict[str, Any]:
        """Return the `info` of an env whose episode has just ended."""
        row = dict(info[index]) if isinstance(info, list) else _info_row(info or {}, index)
        row.pop("final_obs", None)
        return row.get("final_info", row)

    def save(self) -> Any:
        """Return the env's own state, or None unless that is all there is."""
        if has_state_dict(self.env):
            return copy.deepcopy(self.env.state_dict())
        if type(self.env) is SyncVectorEnv:
            states = [save_layers(env) for env in self.env.envs]
            return states if all(state["whole"] for state in states) else None
        return None

    def load(self, state: Any) -> None:
        if has_state_dict(self.env):
            self.env.load_state_dict(copy.deepcopy(state))
        else:
            for env, saved in zip(self.env.envs, state, strict=True):
                load_layers(env, saved)

    def names(self) -> list[str]:
        """The classes that make up the env. A state fits only the same ones."""
        inner = layer_names(self._base.envs[0]) if isinstance(self._base, SyncVectorEnv) else []
        return [type(layer).__name__ for layer in _stack(self.env)] + inner

    def close(self, abruptly: bool) -> None:
        # A worker that hangs would hold up a polite close for ever.
        self.env.close(**{"terminate": True} if abruptly and isinstance(self._base, AsyncVectorEnv) else {})

    def _masked_reset(self, mask: np.ndarray, seeds: Sequence[int | None] | None) -> Any:
        # The env beneath RecordEpisodeStatistics pops the mask, so that wrapper clears the counts of all envs.
        recorders = [layer for layer in _stack(self.env) if isinstance(layer, RecordEpisodeStatistics)]
        names = ("episode_returns", "episode_lengths", "episode_start_times")
        counts = [(layer, name, getattr(layer, name).copy()) for layer in recorders for name in names]
        raw = self.env.reset(seed=seeds, options={"reset_mask": mask.copy()})[0]
        for layer, name, before in counts:
            getattr(layer, name)[~mask] = before[~mask]
        return raw

    def _with_final_observations(self, done: np.ndarray, info: Any) -> Tree:
        next_obs, layout = tree_map(np.copy, self.obs), self.observation_layout
        for index in done.nonzero()[0].tolist():
            entries = info[index] if isinstance(info, list) else info
            if (final := entries.get("final_obs")) is None:
                raise Fault(
                    "gave no info['final_obs'], though its autoreset mode is SAME_STEP. Give it, or set "
                    "metadata['autoreset_mode'] to the mode that the env really has."
                )
            try:
                layout.write(next_obs, index, _row(final, index) if entries is info else final)
            except ObservationError as error:
                raise RowFault(index, explain(error)) from None
        if found := layout.find_non_finite(next_obs):
            raise RowFault(found[0], explain(ObservationError(found[1])))
        return next_obs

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
            limits = [getattr(spec, "max_episode_steps", None) for spec in base.get_attr("spec")]
        else:
            limits = [base.config["max_episode_steps"] if self.is_pool else getattr(base, "max_episode_steps", None)]
        # EnvPool writes "no limit" as the largest int32.
        known = [int(limit) for limit in limits if isinstance(limit, int | np.integer) and 0 < limit < 2**31 - 1]
        return max(known) if len(known) == len(limits) else None


def with_rows(tree: Tree, mask: np.ndarray, other: Tree) -> Tree:
    """Return a copy of `tree` that has the rows of `other` where `mask` is true."""
    return tree_map(lambda old, new: np.where(mask.reshape(-1, *[1] * (old.ndim - 1)), new, old), tree, other)


def _stack(env: Any) -> list[Any]:
    return [env, *_stack(env.env)] if isinstance(env, VectorWrapper) else [env]


def _row(batch: Any, index: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: _row(part, index) for key, part in batch.items()}
    return tuple(_row(part, index) for part in batch) if isinstance(batch, tuple) else batch[index]


def _info_row(info: Mapping[str, Any], index: int) -> dict[str, Any]:
    """Gymnasium marks the envs that have an entry `key` in the entry `_key`."""
    row = {}
    for key, value in info.items():
        if (str(key).startswith("_") and key[1:] in info) or (f"_{key}" in info and not info[f"_{key}"][index]):
            continue
        if isinstance(value, Mapping):
            row[key] = _info_row(value, index)
        elif isinstance(value, np.ndarray) and value.ndim and len(value) > index:
            row[key] = value[index].copy() if value.ndim > 1 else value[index]
    return row
