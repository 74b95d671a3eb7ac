"""DI-engine's manager API, with one record for each env, on top of the columnar one."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from easydict import EasyDict

from ding_like.config.schema import ManagerConfig
from ding_like.envs.base_env import NO_VIDEO, BaseEnvTimestep
from ding_like.envs.serial.manager import EnvManager
from ding_like.envs.single.returns import UNDECIDED
from ding_like.spaces import DiscreteSpec
from ding_like.utils.errors import ConfigError
from ding_like.utils.objects import has_methods
from ding_like.utils.tree import ArrayTree, tree_map, tree_value_class


class Timestep(NamedTuple):
    """A `BaseEnvTimestep` that knows its env."""

    obs: Any
    reward: np.ndarray
    done: bool
    info: dict[str, Any]
    env_id: int


class _RecordManager(EnvManager):
    """Actions here are on the envs' own scale, and observations are the caller's to change."""

    @classmethod
    def default_config(cls) -> EasyDict:
        return EasyDict(ManagerConfig().model_dump(exclude={"type"}))

    @property
    def ready_obs_id(self) -> list[int]:
        """The envs that have not yet finished `episode_num` episodes."""
        return [slot.index for slot in self._slots if slot.finished < self._episode_num]

    @property
    def done(self) -> bool:
        """Whether every env has finished `episode_num` episodes."""
        return not self.ready_obs_id

    def enable_save_replay(self, replay_path: str | Sequence[str] | None) -> None:
        """Call each env's own `enable_save_replay` when it is built, with this folder or with its own from a list."""
        paths = list(replay_path) if isinstance(replay_path, list | tuple) else [replay_path] * self.env_num
        if len(paths) != self.env_num:
            raise ValueError(f"Give one replay_path, or one for each of the {self.env_num} envs.")
        if not self.closed:
            raise ConfigError("The envs are running. Call enable_save_replay before launch(), or after close().")
        self.close()  # The first env may have been built already, to read its spaces.
        self._env_fn = [partial(_recording, build, path) for build, path in zip(self._env_fn, paths, strict=True)]

    def _sample_actions(self) -> dict[int, np.ndarray]:
        return {index: np.atleast_1d(self.action_space.sample()) for index in self.ready_obs_id}

    def _step_records(self, actions: Mapping[int, Any]) -> dict[int, BaseEnvTimestep]:
        self._require_open()
        if idle := actions.keys() - self.ready_obs_id:
            raise ValueError(f"Envs {sorted(idle)} take no action: the ready ones are {self.ready_obs_id}.")
        active = np.array([index in actions for index in range(self.env_num)])
        listed = [self._env_action(actions[index]) if moves else None for index, moves in enumerate(active)]
        self._infos = infos = dict[int, dict[str, Any]]()
        try:
            step = self._advance(listed, active)
        finally:
            self._infos = None
        for episode in step.episodes:
            self._slots[episode.env].finished += 1
            infos[episode.env].pop(UNDECIDED, None)
            infos[episode.env]["eval_episode_return"] = episode.return_
            infos[episode.env]["TimeLimit.truncated"] = not step.terminated[episode.env]
        if step.abandoned:  # DI-engine's collectors skip a step that is marked so.
            cut = (index for index in step.abandoned if index in actions)
            infos |= {index: {"abnormal": True, "TimeLimit.truncated": True} for index in cut}
            infos = dict(sorted(infos.items()))
        done = (step.terminated | step.truncated).tolist()
        return {
            index: BaseEnvTimestep(_take(step.next_obs, index), step.reward[[index]], done[index], info)
            for index, info in infos.items()
        }

    def _env_action(self, action: object) -> object:
        spec, value = self.action_layout, np.asarray(action)
        fits = value.size == spec.entries
        if fits and isinstance(spec, DiscreteSpec):  # Any other action is for the env to clip or to refuse.
            fits = value.dtype.kind in "iu" and 0 <= value.item() - spec.start < spec.size
        if not fits:
            raise ValueError(f"The action {action!r} does not fit {spec.space}.")
        return spec.unstack(np.array(value, spec.dtype, order="C").reshape(1, *spec.shape))[0]


class BaseEnvManager(_RecordManager):
    """Like `BaseEnvManagerV2`, but DI-engine's methods take and return dicts keyed by env index."""

    @property
    def ready_obs(self) -> dict[int, Any]:
        return {index: _take(self.observations, index) for index in self.ready_obs_id}

    def step(self, actions: Mapping[int, Any]) -> dict[int, BaseEnvTimestep]:
        """Step the envs that `actions` names. A timestep that is `done` holds the final observation."""
        return self._step_records(actions)

    def random_action(self) -> dict[int, np.ndarray]:
        return self._sample_actions()


class BaseEnvManagerV2(_RecordManager):
    """Steps envs one after another, in this process.

    Besides `advance`, it has DI-engine's methods: `ready_obs`, `ready_obs_id`, `step`, `random_action` and `done`.
    These are slower, take actions in the env's units, and list envs in the order of `ready_obs_id`. With `step`, the
    setting `episode_num` stops each env after that many episodes. DI-engine's retries and `auto_reset=False` are not
    supported.

    Args:
        env_fn: A list of functions, each of which builds one env.
        cfg: The config's `env.manager` section.
    """

    @property
    def ready_obs(self) -> Any:
        """The observations stacked on axis 0; a treevalue if they are nested."""
        return _as_tree_value(_take(self.observations, self.ready_obs_id))

    def step(self, actions: Sequence[Any] | np.ndarray) -> list[Timestep]:
        """Step the ready envs. A timestep that is `done` holds the final observation."""
        ready = self.ready_obs_id
        if isinstance(actions, Mapping) or len(actions) != len(ready):
            raise ValueError(f"Give a list with one action for each of the {len(ready)} ready envs.")
        records = self._step_records(dict(zip(ready, actions, strict=True)))
        return [Timestep(_as_tree_value(record.obs), *record[1:], index) for index, record in records.items()]

    def random_action(self) -> list[np.ndarray]:
        return list(self._sample_actions().values())


def _recording(build: Callable[[], Any], replay_path: object) -> object:
    env = build()
    if not has_methods(env, "enable_save_replay"):
        raise ConfigError(f"{type(env).__name__} {NO_VIDEO}")
    env.enable_save_replay(replay_path)
    return env


def _take(observations: ArrayTree, rows: int | list[int]) -> Any:
    return tree_map(lambda leaf: np.array(leaf[rows]), observations)


def _as_tree_value(tree: ArrayTree) -> Any:
    return tree_value_class()(tree) if isinstance(tree, dict) else tree
