"""The manager of a Gymnasium `VectorEnv`, which includes ALE's and EnvPool's."""

import inspect
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from ding_like.envs.core.array_manager import ArrayManager
from ding_like.envs.core.checks import same_arrays
from ding_like.envs.core.restore import refuse_new_hazards
from ding_like.envs.core.seeds import episode_seed
from ding_like.envs.core.step import EnvStep, Episode
from ding_like.envs.faults import explain
from ding_like.envs.parts import whole_episodes
from ding_like.envs.single.env_state import LOST_CURE, same_layers
from ding_like.envs.single.hazards import warn_of_hazard
from ding_like.envs.single.masks import LATE_MASK
from ding_like.envs.single.returns import reported_return
from ding_like.envs.vector.driver import VectorDriver, VectorStep, with_rows
from ding_like.envs.vector.replay import Journal, replay
from ding_like.envs.vector.shims import SoleEnv
from ding_like.utils.errors import ConfigError, EnvError
from ding_like.utils.streams import isolated_randomness

logger = logging.getLogger(__name__)


class VectorEnvManager(ArrayManager):
    """Steps a vector env in any autoreset mode. Every row that it returns is a real transition.

    `env` is a vector env or a function that builds one. The function gets `num_envs=env_num` if that is given, and
    `seed` if it has such an argument, which is the only way to seed EnvPool.
    """

    kind = "vector"

    def __init__(
        self,
        env: VectorEnv | Callable[..., VectorEnv],
        env_num: int | None = None,
        cfg: Mapping[str, Any] | None = None,
        use_mask: bool = True,
    ) -> None:
        self._use_mask = use_mask
        self._factory = env if callable(env) and not isinstance(env, VectorEnv) else None
        self._sized = env_num is not None
        self._takes_seed = self._factory is not None and "seed" in inspect.signature(self._factory).parameters
        self._built: VectorDriver | None = None
        if self._factory is None or env_num is None:
            self._built = VectorDriver(env, use_mask) if self._factory is None else self._make(0, None)
            env_num = self._built.count if env_num is None else env_num
        super().__init__(env_num, cfg)
        if self._built:
            self._check_count(self._built, env_num)
        self._returns, self._strayed = np.zeros(env_num), np.zeros(env_num, bool)
        self._episode_seeds = [0] * env_num
        self._run_seed, self._run_steps = 0, 0  # The last full reset's seed, and the steps since; -1 after a cut.
        self._rewind()

    @cached_property
    def observation_space(self) -> Any:  # type: ignore[override]
        return self._driver.observation_layout.space

    @cached_property
    def action_space(self) -> Any:  # type: ignore[override]
        return self._driver.action_layout.space

    @cached_property
    def max_episode_steps(self) -> int | None:  # type: ignore[override]
        return self._driver.max_episode_steps

    @property
    def env_ref(self) -> VectorEnv:
        """The vector env, to read attributes from. Do not step it."""
        return self._driver.given

    @property
    def hazards(self) -> list[str]:
        return super().hazards + [LATE_MASK] * self._driver.has_late_mask

    def held_envs(self) -> list[Any]:
        return self._driver.simulators

    def seed(self, seed: int | Sequence[int] | Mapping[int, int], dynamic_seed: bool | None = None) -> None:
        if dynamic_seed is False and not self._driver.seeds_each:
            raise ConfigError("This vector env cannot seed each episode. Leave out dynamic_seed=False.")
        super().seed(seed, dynamic_seed)

    def advance(self, actions: np.ndarray, active: np.ndarray | None = None) -> EnvStep:
        """Step with actions on the policy's scale.

        A vector env cannot pause. An env that is not `active` seems to stand still but runs on unseen, so it must be
        reset before it is active again.
        """
        scaled = self.action_layout.scale(actions)
        active, driver = self._before_step(scaled, active), self._driver
        if (woken := self._strayed if active is None else self._strayed & active).any():
            raise ValueError(f"Envs {woken.nonzero()[0].tolist()} of a vector env were inactive. Reset them first.")
        with self._guard("step"):
            self._journal.record(scaled)  # Before the step, which may change the actions in place.
            step = driver.step(scaled)
            shown = step if active is None else self._hide(step, active)
            self._returns += shown.reward
            ended = shown.done.nonzero()[0].tolist()
            infos = {index: driver.info_of(step.info, index, step.terminated[index]) for index in ended}
            episodes = whole_episodes([self._episode(index, info) for index, info in infos.items()])
        self._steps, self._run_steps = self._steps + 1, self._run_steps + (self._run_steps >= 0)
        self._lengths = self._lengths + (1 if active is None else active)
        if step.done.any():
            with self._guard("reset"):
                driver.reset_ended(step, self._next_seeds(shown.done))
            self._clear(shown.done)
            self._renumber(shown.done)
        self._observations = driver.obs if active is None else with_rows(self._observations, active, driver.obs)
        return EnvStep(shown.next_obs, shown.reward.astype(np.float32), shown.terminated, shown.truncated, episodes)

    @property
    def _driver(self) -> VectorDriver:
        if self._built is None:
            if self._factory is None:
                raise EnvError("The vector env was closed. To launch it again, give VectorEnvManager a factory.")
            self._watch.start()
            with self._guard("constructor"):
                self._build(self._joint_seed("reset") % 2**31)
        assert self._built is not None
        return self._built

    def _make(self, seed: int, count: int | None) -> VectorDriver:
        assert self._factory is not None
        arguments = ({"num_envs": count} if self._sized else {}) | ({"seed": seed} if self._takes_seed else {})
        with isolated_randomness(seed):
            env = self._factory(**arguments)
            try:
                return VectorDriver(env, self._use_mask)
            except BaseException:
                if isinstance(env, VectorEnv):
                    env.close()
                raise

    def _build(self, seed: int) -> None:
        self._close()
        self._built = driver = self._make(seed, self.env_num)
        self._check_count(driver, self.env_num)
        if self._sized and not driver.resets_some and not driver.resets_itself:
            logger.warning(
                "%s does not honour reset_mask, so %d copies of size 1 run in its place, which is slower.",
                *(type(driver.given).__name__, self.env_num),
            )
            stack = driver.stack
            self._close()
            parts = [lambda: SoleEnv(self._make(seed, 1))] * self.env_num
            self._built = VectorDriver(SyncVectorEnv(parts, copy=False, autoreset_mode=AutoresetMode.DISABLED))
            self._built.stack = stack

    def _check_count(self, driver: VectorDriver, count: int) -> None:
        if driver.count != count:
            raise ConfigError(f"The vector env holds {driver.count} envs, not {count}. Build it with that num_envs.")

    def _episode(self, index: int, info: dict[str, Any]) -> Episode:
        return Episode(index, reported_return(info, self._returns[index]), int(self._lengths[index]) + 1, info)

    def _hide(self, step: VectorStep, active: np.ndarray) -> VectorStep:
        self._strayed |= ~active
        flags = {name: getattr(step, name) & active for name in ("terminated", "truncated", "done")}
        next_obs = with_rows(self._observations, active, step.next_obs)
        return step._replace(next_obs=next_obs, reward=step.reward * active, **flags)

    def _next_seeds(self, mask: np.ndarray) -> list[int | None] | None:
        """Return the seeds of the episodes that begin, if the env takes them. They are those of `EnvManager`."""
        if not self._driver.seeds_each:
            return None
        seeds: list[int | None] = [None] * self.env_num
        for index in mask.nonzero()[0].tolist():
            number = self._episodes[index] if self._dynamic_seed else 0
            seeds[index] = self._episode_seeds[index] = episode_seed(self._seeds[index], number)
            self._episodes[index] += 1
        return seeds

    def _clear(self, mask: np.ndarray) -> None:
        self._lengths = np.where(mask, 0, self._lengths)
        self._returns[mask], self._strayed[mask] = 0.0, False
        if self._driver.seeds_each:
            self._journal.keep(int(self._lengths.max()))

    def _stack(self) -> list[Any]:
        return self._driver.stack

    def _open(self) -> None:
        driver = self._driver
        driver.state.description["kwargs"] = self.description["kwargs"]  # With those of the config.
        self._journal = Journal(self.action_layout, self.env_num, whole_run=not driver.seeds_each)
        _ = self.observation_layout, self.description  # These outlive the env.
        for sentence in self.hazards:
            warn_of_hazard(sentence)

    def _close(self) -> None:
        driver, self._built = self._built, None
        if driver:
            driver.close(abruptly=self._failed)

    def _rewind(self) -> None:
        self._episodes, self._full_resets = [0] * self.env_num, 0

    def _begin_episodes(self, mask: np.ndarray) -> None:
        seeds = self._next_seeds(mask)
        if mask.all():
            self._run_seed, self._run_steps = self._joint_seed("reset", self._full_resets) % 2**31, 0
            self._full_resets += 1
            self._reset_all(seeds)
            self._observations = self._driver.obs
        else:
            self._run_steps = -1
            self._driver.reset_some(mask, seeds)
            self._observations = with_rows(self._observations, mask, self._driver.obs)
        self._clear(mask)

    def _reset_all(self, seeds: Sequence[int | None] | None) -> None:
        if self._driver.is_pool and self._takes_seed:
            self._build(self._run_seed)
        self._journal.keep(0)
        self._driver.reset_all(seeds or self._run_seed)

    def _return_of(self, index: int) -> float:
        recorded = self._driver.tally.running_return(index)
        return float(self._returns[index]) if recorded is None else recorded

    def _save(self) -> dict[str, Any]:
        driver = self._driver
        kept, needed = driver.state.save(), int(self._lengths.max()) if driver.seeds_each else self._run_steps
        return {
            "names": driver.state.names,
            "kept": kept,
            "actions": self._journal.last(needed) if needed >= 0 and not kept["whole"] else None,
            "returns": self._returns.copy(),
            "strayed": self._strayed.copy(),
            "counters": [list(self._episodes), list(self._episode_seeds), self._full_resets],
            "run": [self._run_seed, self._run_steps],
        }

    def _load(self, state: Mapping[str, Any]) -> str | None:
        self._returns, self._strayed = np.array(state["returns"]), np.array(state["strayed"])
        episodes, seeds, self._full_resets = state["counters"]
        self._episodes, self._episode_seeds = list(episodes), list(seeds)
        ours = self._driver.state
        refuse_new_hazards(self, state["names"], ours.names)
        kept = state["kept"] if "kept" in state else ours.from_older(state["env"])
        if kept["whole"] and same_layers(state["names"], ours.names):
            self._driver.obs, reason = self._observations, None
            self._journal.keep(0)
        elif kept["whole"]:
            reason = f"it was saved as {' around '.join(state['names'])}, and is now built differently"
        else:
            reason = self._replay(state)
        self._watch.call = self, "load_state_dict"
        why_reset, lost = ours.load(kept)
        reason = why_reset or reason
        if lost:
            self.inexact.append(f"The vector env {lost}. {LOST_CURE}")
        self._run_seed, self._run_steps = state["run"]
        return reason and (
            f"The vector env was reset, because {reason}. "
            "For an exact resume, give it state_dict() and load_state_dict(), or use plain envs."
        )

    def _replay(self, state: Mapping[str, Any]) -> str | None:
        if state["actions"] is None:
            return "the actions that a replay needs were too many to keep, or an episode was cut"
        seeds = self._episode_seeds if self._driver.seeds_each else None
        self._run_seed = state["run"][0]
        try:
            # A pool that cannot be built again can only go on from the reset that launched it.
            if self._takes_seed or not self._driver.is_pool:
                self._reset_all(seeds)
            actions = self._journal.load(state["actions"])
            returns, lengths = replay(self._driver, self._watched(actions), len(actions), self._lengths, seeds)
        except Exception as error:  # Once an env has strayed, the old actions may be illegal.
            return f"in a replay it {explain(error).rstrip('.')}"
        if not same_arrays(self._driver.obs, self._observations) or (lengths != self._lengths).any():
            return "a replay of its seeds and actions led to other observations"
        return None if (returns == self._returns).all() else "a replay of its seeds and actions paid other rewards"

    def _watched(self, actions: np.ndarray) -> Iterator[np.ndarray]:
        """Time each step of a replay, and not the whole."""
        for batch in actions:
            self._watch.call = self, "step"
            yield batch


def as_env_manager(env: Any) -> Any:
    """Return a manager for a bare vector env, and anything else as it is."""
    return VectorEnvManager(env) if isinstance(env, VectorEnv) else env
