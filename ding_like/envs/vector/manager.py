"""The manager of a Gymnasium `VectorEnv`, which includes ALE's and EnvPool's."""

import inspect
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from ding_like.envs.core.checks import active_flags, as_mask, with_rows
from ding_like.envs.core.order_log import Moment
from ding_like.envs.core.restore import Replayed, ReplayError
from ding_like.envs.core.seeds import Seed
from ding_like.envs.core.step import EnvStep
from ding_like.envs.core.vec_env import VecEnv
from ding_like.envs.single.description import EnvInfo, describe_env
from ding_like.envs.single.env_state import same_layers
from ding_like.envs.single.hazards import LATE_MASK
from ding_like.envs.single.orders import Order
from ding_like.envs.vector import steering
from ding_like.envs.vector.driver import SoleEnv, VectorDriver
from ding_like.envs.vector.infos import keep_fractions, write_running
from ding_like.envs.vector.replay import BatchLog, replay
from ding_like.utils.errors import ConfigError, EnvError
from ding_like.utils.state import State
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.tree import ArrayTree

T = TypeVar("T")
logger = logging.getLogger(__name__)


class VectorEnvManager(VecEnv[np.ndarray]):
    """Steps a Gymnasium vector env, including ALE's and EnvPool's.

    In a config, `env.manager.type=vector` calls `gymnasium.make_vec` with `env.kwargs`, which may include
    `vectorization_mode` and `vector_kwargs`. `env.manager.type=envpool` calls `envpool.make_gymnasium`.

    ALE's vector env clips rewards by default. The options `episodic_life`, `reward_clipping` and `reward_clip` of ALE
    and EnvPool apply only to training, and affect its logged returns. Evaluation reports whole games' true scores.

    **Autoreset modes**

    Every row that the manager returns is a real transition, in any mode. Under `SAME_STEP`, the final observation comes
    from `info["final_obs"]`. Under `NEXT_STEP` and `DISABLED`, envs that end are reset at once with
    `reset(options={"reset_mask": mask})`. That call must also cancel the env's own pending reset.

    The manager adds `reset_mask` to Gymnasium's NumPy CartPole, and tests it on any class or wrapper that it does not
    know. If the test fails and you gave a function that takes `num_envs`, N vector envs of size 1 run instead, with a
    warning. Without such a function, the first episode that ends before the others is an `EnvError`.

    **Seeding and resuming**

    - `SyncVectorEnv` and `AsyncVectorEnv` are seeded for each episode, so their transitions equal those of
      `BaseEnvManagerV2`. They resume by replaying the current episodes. An unwrapped `SyncVectorEnv` uses its envs'
      `state_dict` instead, if they all have one.
    - Gymnasium's NumPy CartPole, and any class with `state_dict` and `load_state_dict`, are seeded at each full reset.
      They resume from their state, if no wrapper is around them.
    - ALE and other classes are seeded at each full reset, and resume by replaying the whole run. After 1,000,000
      transitions or a `cut`, they are reset instead.
    - EnvPool resumes like ALE, and is seeded by building it again. A pool that you built keeps its own seed, so its
      evaluations play different episodes each time.

    A replay must reach the saved observations and returns. Otherwise all envs are reset, and `inexact` says why.

    **Limits**

    - A vector env cannot pause. An env whose `active` flag is false appears to wait, but keeps running. It must be
      reset before it is active again, which evaluation does.
    - Under `SAME_STEP`, an `AsyncVectorEnv` or a wrapped `SyncVectorEnv` is reset twice per episode, the second time
      with the seed. It loses the final observation of an env that reuses one array. At a time limit it also loses a
      final mask that comes from a method, so every action is treated as legal there.
    - `batch_size` below `num_envs` is not supported. `AsyncVectorEnv(shared_memory=False)` needs `SAME_STEP`.
    - An error or a hang is reported with its step, but not with the env that caused it.
    - The workers of an `AsyncVectorEnv` are Gymnasium's. They stop at Ctrl-C, before the run can save their state.

    Args:
        env: A vector env, or a function that builds one. The function gets `seed` if it has that argument, which is
            the only way to seed EnvPool.
        env_num: If given, the function also gets `num_envs=env_num`.
        cfg: The config's `env.manager` section.
        use_mask: False ignores an action mask that is not in the observation.
    """

    kind, _saved_counters = "vector", ("lengths",)

    def __init__(
        self,
        env: VectorEnv | Callable[..., VectorEnv],
        env_num: int | None = None,
        cfg: Mapping[str, object] | None = None,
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
        if self.faults.limit and isinstance(env, VectorEnv) and isinstance(env.unwrapped, AsyncVectorEnv):
            raise ConfigError(
                "An AsyncVectorEnv is unusable after a fault, so env.manager.max_faults needs to build a new one. "
                "Give a function that builds it, or that builds one of its envs."
            )
        self._ran_unseen = np.zeros(env_num, bool)  # The envs that have run on unseen.
        self._run_seed, self._run_steps = 0, 0  # The last full reset's seed, and the steps since; -1 after a cut.
        self._full_resets = 0

    @property
    def env_ref(self) -> VectorEnv:
        return self._driver.given

    def held_envs(self) -> list[object]:
        return self._driver.simulators

    def seed(self, seed: Seed, dynamic_seed: bool | None = None) -> None:
        if dynamic_seed is False and not self._driver.seeds_each:
            raise ConfigError("This vector env cannot seed each episode. Leave out dynamic_seed=False.")
        super().seed(seed, dynamic_seed)

    def _advance(self, actions: np.ndarray, active: np.ndarray | None) -> EnvStep:
        """A vector env cannot pause. An env that is not `active` seems to stand still but runs on unseen."""
        self._require_open()
        moving = None if active is None else active_flags(active, self.env_num)
        if (woken := self._ran_unseen if moving is None else self._ran_unseen & moving).any():
            raise ValueError(f"Envs {woken.nonzero()[0].tolist()} of a vector env were inactive. Reset them first.")
        return super()._advance(actions, moving)

    def _step(self, actions: np.ndarray, active: np.ndarray | None) -> EnvStep:
        driver = self._driver
        self._log.record(actions)  # Before the step, which may change the actions in place.
        if self._meter is not None:
            keep_fractions(driver.env.unwrapped)
        raw = driver.step(actions)
        ended = (raw.done if active is None else raw.done & active).nonzero()[0].tolist()
        infos = {index: driver.info_of(raw.info, index, raw.terminated[index]) for index in ended}
        if self._meter is not None:
            write_running(self._meter, raw.info, ~raw.done)
        step = self._count(raw.next_obs, raw.reward, raw.terminated, raw.truncated, active, infos)
        self._run_steps += self._run_steps >= 0
        if active is not None:
            self._ran_unseen |= ~active
        if raw.done.any():  # Also where an env that runs on unseen has ended.
            self._watch.begin(None, "reset")
            try:
                driver.reset_ended(raw, self._next_seeds(ended))
            except BaseException as error:  # The step was sound.
                self._tolerate(error)
                self.seeds.begun[ended] -= driver.seeds_each
        return step

    def _rebuild(self, group: list[int]) -> None:
        """A vector env that was given as an object is only reset."""
        if self._factory is not None:
            super()._rebuild(group)

    def _checked(self, observations: object) -> ArrayTree:
        assert isinstance(observations, np.ndarray | dict)  # The driver has checked them.
        return observations

    def _reset_ended(self, step: EnvStep, indices: list[int]) -> ArrayTree:
        return self._after_reset(indices)

    def _after_reset(self, indices: list[int]) -> ArrayTree:
        """Return the observations after a reset that the driver has made."""
        self._ran_unseen[indices] = False
        if self._driver.seeds_each:
            self._log.keep(int(self._lengths.max()))
        obs = self._driver.obs
        return with_rows(obs, self._ran_unseen, self._observations) if self._ran_unseen.any() else obs

    def _reset(self, indices: list[int]) -> ArrayTree:
        seeds = self._next_seeds(indices)
        if len(indices) == self.env_num:
            self._run_seed, self._run_steps = self.seeds.joint("reset", self._full_resets) % 2**31, 0
            self._full_resets += 1
            self._reset_all(seeds)
        else:
            self._run_steps = -1
            self._driver.reset_some(as_mask(indices, self.env_num), seeds)
        return self._after_reset(indices)

    def _describe(self) -> EnvInfo:
        driver = self._driver
        description = describe_env(driver.stack, driver.max_episode_steps, self._arguments)
        description.hazards.extend([LATE_MASK] * driver.has_late_mask)
        return EnvInfo(
            driver.observation_layout.space, driver.action_layout.space, driver.max_episode_steps, description
        )

    @property
    def _driver(self) -> VectorDriver:
        if self._built is None:
            if self._factory is None:
                self._watch.call = None  # The env is not at fault.
                raise EnvError("The vector env was closed. To launch it again, give VectorEnvManager a factory.")
            with self._guard("constructor"):
                self._retrying(self._build_anew)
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

    def _build_anew(self, failures: int) -> None:
        self._watch.begin(None, "constructor")
        self._build((self.seeds.joint("reset") + failures) % 2**31)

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

    def _next_seeds(self, indices: list[int]) -> list[int | None] | None:
        """Return the seeds of the episodes that begin, if the env takes them. They are those of `EnvManager`."""
        if not self._driver.seeds_each:
            return None
        seeds = {index: self.seeds.next(index) for index in indices}
        return [seeds.get(index) for index in range(self.env_num)]

    def _open(self) -> None:
        driver = self._driver
        driver.state.description["kwargs"] = self.description["kwargs"]  # With those of the config.
        self._log = BatchLog(self.action_layout, self.env_num, whole_run=not driver.seeds_each)

    def _close(self) -> None:
        driver, self._built = self._built, None
        if driver:
            driver.close(abruptly=self._failed or bool(self.faults.broken))

    def _rewind(self) -> None:
        self.seeds.rewind()
        self._full_resets = 0

    def _reset_all(self, seeds: Sequence[int | None] | None) -> None:
        if self._driver.is_pool and self._takes_seed:
            self._build(self._run_seed)
        self._log.keep(0)
        self._driver.reset_all(seeds or self._run_seed)

    def _recorded_return(self, index: int) -> float | None:
        return self._driver.tracker.running_return(index)

    @property
    def _is_one_object(self) -> bool:
        return not steering.holds_envs(self._driver)

    def _deliver_order(self, order: Order, indices: list[int]) -> Mapping[int, object]:
        return {index: steering.deliver(self._driver, order, index) for index in indices}

    def _moment(self, index: int) -> Moment:
        if self._driver.seeds_each:
            return super()._moment(index)
        return Moment(self._steps - self._run_steps, self._run_steps)  # A replay begins at the last full reset.

    def _save(self) -> State:
        driver = self._driver
        kept, needed = driver.state.save(), int(self._lengths.max()) if driver.seeds_each else self._run_steps
        return {
            "names": driver.state.names,
            "kept": kept,
            "actions": self._log.last(needed) if needed >= 0 and not kept["whole"] else None,
            "returns": self._returns.copy(),
            "strayed": self._ran_unseen.copy(),
            "counters": [self.seeds.begun.tolist(), self.seeds.of_episodes.tolist(), self._full_resets],
            "run": [self._run_seed, self._run_steps],
        }

    def _load(self, state: State) -> str | None:
        return self._restoring(list(range(self.env_num)), partial(self._load_all, state))

    def _load_all(self, state: State) -> str | None:
        self._returns[:], self._ran_unseen[:] = state["returns"], state["strayed"]
        self.seeds.begun[:], self.seeds.of_episodes[:], self._full_resets = state["counters"]
        self._run_seed, self._run_steps = state["run"]
        ours = self._driver.state
        self._refuse_new_hazards(state["names"], ours.names)
        kept = state["kept"] if "kept" in state else ours.from_older(state["env"])
        if is_whole := kept["whole"] and same_layers(state["names"], ours.names):
            self._driver.obs = self._observations
            self._log.keep(0)
        return self._restore(None, ours, kept, None if is_whole else partial(self._replay, state, kept["whole"]))

    def _replay(self, state: State, was_whole: bool) -> Replayed:
        if was_whole:  # So no actions were kept.
            raise ReplayError(f"it was saved as {' around '.join(state['names'])}, and is now built differently")
        if state["actions"] is None:
            raise ReplayError("the actions that a replay needs were too many to keep, or an episode was cut")
        seeds = self.seeds.of_episodes.tolist() if self._driver.seeds_each else None
        orders = {index: self._replaying(index) for index in range(self.env_num)}
        # A pool that cannot be built again can only go on from the reset that launched it.
        if self._takes_seed or not self._driver.is_pool:
            self._reset_all(seeds)
        actions = self._log.load(state["actions"])
        returns, lengths = replay(self._driver, self._watched(actions, orders), len(actions), self._lengths, seeds)
        if (lengths != self._lengths).any():
            raise ReplayError("a replay of its seeds and actions ended episodes at other steps")
        return Replayed(self._driver.obs, bool((returns == self._returns).all()))

    def _watched(self, actions: np.ndarray, orders: dict[int, dict[int, list[Order]]]) -> Iterator[np.ndarray]:
        """Time each step of a replay, and not the whole. Between the steps, repeat each env's `orders`."""
        starts = {index: len(actions) - self._moment(index).step for index in orders if orders[index]}
        for time in range(len(actions) + 1):
            for index, start in starts.items():
                self._repeat_orders(orders[index].get(time - start, ()), index)
            if time < len(actions):
                self._watch.begin(None, "step")
                yield actions[time]


def as_env_manager(env: VectorEnv | T) -> VectorEnvManager | T:
    """Wrap a Gymnasium vector env in a `VectorEnvManager`. Anything else is returned unchanged.

    ```python
    import gymnasium
    import numpy as np

    from ding_like.envs import as_env_manager

    envs = as_env_manager(gymnasium.make_vec("CartPole-v1", 4))
    envs.launch()
    assert envs.advance(np.ones(4, np.int64)).reward.tolist() == [1, 1, 1, 1]
    envs.close()
    ```
    """
    return VectorEnvManager(env) if isinstance(env, VectorEnv) else env
