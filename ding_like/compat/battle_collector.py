"""DI-engine's collector for policies that play one another, with one record for each transition."""

import contextlib
import copy
import logging
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from easydict import EasyDict

from ding_like.compat.battle_log import BattleLog, ScalarWriter
from ding_like.compat.battle_manager import BattleEnvManager
from ding_like.compat.battle_player import SerialPlayer, SerialPolicy, as_tensors
from ding_like.envs import VecEnv
from ding_like.league.players import seat_policy, separate_noise
from ding_like.spaces import ObservationError
from ding_like.utils.errors import ConfigError, PipelineError

Policies = Sequence[SerialPolicy]


class ISerialCollector(ABC):
    """DI-engine's interface for a collector that you call from your own loop."""

    config: ClassVar[dict[str, Any]] = {}

    @classmethod
    def default_config(cls) -> EasyDict:
        """Return a copy of the default settings."""
        return EasyDict(copy.deepcopy(cls.config) | {"cfg_type": f"{cls.__name__}Dict"})

    @abstractmethod
    def reset_env(self, _env: BattleEnvManager | None = None) -> None:
        """Switch to a new env manager, or reset the current one."""

    @abstractmethod
    def reset_policy(self, _policy: Policies | None = None) -> None:
        """Switch to new policies, or reset the current ones."""

    @abstractmethod
    def reset(self, _policy: Policies | None = None, _env: BattleEnvManager | None = None) -> None:
        """Reset the envs, the policies and the counters."""

    @abstractmethod
    def collect(self, n_sample: int | None = None, train_iter: int = 0) -> Any:
        """Play until there are `n_sample` samples, and return them."""

    @abstractmethod
    def close(self) -> None:
        """Close the envs and the logs."""

    @property
    @abstractmethod
    def envstep(self) -> int:
        """The number of env steps so far."""


@dataclass
class _Game:
    """The episode under way in one env. The dicts are by player."""

    number: int
    steps: int = 0
    seconds: float = 0.0
    obs: Sequence[Any] = ()
    outputs: dict[int, Any] = field(default_factory=dict)
    fragments: dict[int, list[Any]] = field(default_factory=lambda: defaultdict(list))
    final_infos: dict[int, Any] = field(default_factory=dict)


class BattleSampleSerialCollector(ISerialCollector):
    """DI-engine's collector for two or more policies that move simultaneously, for use in your own loop.

    It is registered as `sample_1v1` in `SERIAL_COLLECTOR_REGISTRY`.

    ```python
    from ding_like.config import load_config
    from ding_like.envs import BattleEnvManager
    from ding_like.league import BattleSampleSerialCollector
    from ding_like.policy import PPOPolicy
    from dizoo.games import MatrixGame

    settings = load_config("matrix_game_selfplay").policy | {"learn": {}}
    policies = [PPOPolicy(settings) for _ in range(2)]
    players = [policy.collect_mode for policy in policies]
    collector = BattleSampleSerialCollector({}, BattleEnvManager([MatrixGame] * 4), players)
    data, infos = collector.collect(n_sample=64)
    for policy, samples in zip(policies, data):
        policy.learn_mode.forward(samples)
    collector.close()
    ```

    | Key of `cfg` | Default | Effect |
    |---|---|---|
    | `deepcopy_obs` | false | Copies the observations. Built-in policies always get copies |
    | `transform_obs` | false | Gives `forward` float32 tensors |
    | `collect_print_freq` | 100 | The number of updates between reports |
    | `on_policy` | Each policy's own | Drops unfinished fragments left from the previous `collect` |

    A report is written only if an episode has ended. It goes to TensorBoard as `<instance_name>_iter/<key>` and
    `<instance_name>_step/<key>`, and as text to `<exp_name>/log/<instance_name>`. Its keys are:

    - `episode_count`, `envstep_count` and `collect_time`, since the last report;
    - `avg_envstep_per_episode`, `avg_envstep_per_sec` and `avg_episode_per_sec`;
    - `total_envstep_count`, `total_episode_count` and `total_duration`;
    - `reward<i>_mean`, `_std`, `_max` and `_min`, for each player `i`.

    Args:
        cfg: The settings in the table above.
        env: A `BattleEnvManager`, or any object with its `env_num`, `launch`, `reset`, `close`, `ready_obs` and `step`.
        policy: One policy for each player. Each is a `collect_mode`, or an object with `forward`, `reset`,
            `get_attribute`, `process_transition` and `get_train_sample`. An `eval_mode`, or an object with
            `collect_data = False`, plays without collecting samples.
        tb_logger: A TensorBoard writer. By default the collector opens its own.
    """

    config: ClassVar = {"deepcopy_obs": False, "transform_obs": False, "collect_print_freq": 100}

    def __init__(
        self,
        cfg: Mapping[str, Any],
        env: BattleEnvManager | None = None,
        policy: Policies | None = None,
        tb_logger: ScalarWriter | None = None,
        exp_name: str = "default_experiment",
        instance_name: str = "collector",
    ) -> None:
        self._env: Any = None
        self._players: list[SerialPlayer] = []
        self._cfg = EasyDict(self.config | dict(cfg or {}))
        self._log = BattleLog(exp_name, instance_name, tb_logger, self._cfg.collect_print_freq)
        self._games: dict[int, _Game] = {}
        self._begun, self._envstep, self._has_warned = 0, 0, False
        self.reset(policy, env)

    @property
    def envstep(self) -> int:
        """The number of joint moves so far, in all envs. You may set it."""
        return self._envstep

    @envstep.setter
    def envstep(self, value: int) -> None:
        self._envstep = value

    def reset_env(self, _env: BattleEnvManager | None = None) -> None:
        """Launch a new manager, or reset the current one. Unfinished fragments are dropped."""
        if isinstance(_env, VecEnv):
            use = "is for the BattleCollector" if _env.kind == "game" else "steps envs with one player"
            raise ConfigError(f"A {type(_env).__name__} {use}. Use BattleEnvManager(env_fn).")
        if _env is not None:
            self._env = _env
            _env.launch()
        elif self._env is not None:
            self._env.reset()
        self._games = {}
        for player in self._players:  # Their episodes are over.
            player.policy.reset()

    def reset_policy(self, _policy: Policies | None = None) -> None:
        """Take a new list of policies, if one is given, and reset them all. Unfinished fragments are dropped."""
        if self._env is None:
            raise PipelineError("reset_policy needs an env. Call reset_env(env) first, or reset(policy, env).")
        self._set_players(_policy)
        self._reset_players()

    def reset(self, _policy: Policies | None = None, _env: BattleEnvManager | None = None) -> None:
        """Reset the envs, the policies and the counters. If new policies or a new manager are given, switch to them."""
        self._set_players(_policy)
        players, self._players = self._players, []
        try:
            self.reset_env(_env)
        finally:
            self._players = players
        if self._env is not None:
            self._reset_players()
        self._envstep = 0
        self._log.clear()

    def _set_players(self, policies: Policies | None) -> None:
        if policies is None:
            return
        if not isinstance(policies, Sequence) or len(policies) < 2:
            raise ConfigError("A battle needs a list of two or more policies. Give one for each player.")
        players = [SerialPlayer(policy, self._cfg.get("on_policy")) for policy in policies]
        ours = [player.ours for player in players if player.ours is not None]
        if any(policy.state_size and ours.count(policy) > 1 for policy in ours):
            raise ConfigError("This collector cannot give one recurrent policy several seats. Use the BattleCollector.")
        separate_noise(ours)
        self._players = players

    def _reset_players(self) -> None:
        if self._players:
            self._require_fit()
        for game in self._games.values():
            game.fragments.clear()
        for player in self._players:
            player.policy.reset()

    def _require_fit(self) -> None:
        for obs in self._env.ready_obs.values():
            if len(obs) != len(self._players):
                raise ConfigError(
                    f"The game has {len(obs)} players, but {len(self._players)} policies were given. Give one for each."
                )
        seats = self._env.seats if isinstance(self._env, BattleEnvManager) else None
        for index, seat in enumerate(seats or ()):
            if (policy := self._players[index].ours) is not None:
                seat_policy(policy, f"Policy {index}", seat)

    def collect(
        self,
        n_sample: int | None = None,
        train_iter: int = 0,
        drop_extra: bool = True,
        policy_kwargs: Mapping[str, Any] | None = None,
    ) -> tuple[list[list[Any]], list[list[Any]]]:
        """Play until every player that collects has `n_sample` samples.

        Transitions go to `get_train_sample` in fragments. A fragment ends with its episode, or when its length reaches
        the larger of `unroll_len` and `n_sample / env_num`.

        Args:
            n_sample: By default, the first policy's `collect.n_sample`.
            train_iter: The number of updates so far, for the reports.
            drop_extra: Cut each player's samples to exactly `n_sample`.
            policy_kwargs: Arguments for each policy's `forward`, such as `eps`.

        Returns:
            Each player's samples, and each player's final infos from the episodes that ended during this call.
        """
        n_sample = self._checked_size(n_sample)
        fragment_length = max(self._players[0].unroll_len, -(-n_sample // self._env.env_num))
        data, infos = [list[Any]() for _ in self._players], [list[Any]() for _ in self._players]
        for game in self._games.values():
            for index in [index for index in game.fragments if self._players[index].on_policy]:
                del game.fragments[index]
        while any(player.records and len(own) < n_sample for player, own in zip(self._players, data, strict=True)):
            start = time.perf_counter()
            timesteps = self._env.step(self._actions(policy_kwargs or {}))
            seconds = (time.perf_counter() - start) / max(len(timesteps), 1)
            for env_id, timestep in timesteps.items():
                game = self._games[env_id]
                self._record(game, timestep, train_iter, fragment_length, data)
                game.steps, game.seconds, self._envstep = game.steps + 1, game.seconds + seconds, self._envstep + 1
                if len(game.final_infos) == len(self._players):
                    self._end(env_id, infos)
        self._log.report(train_iter, self._envstep)
        return [own[:n_sample] for own in data] if drop_extra else data, infos

    def _checked_size(self, n_sample: int | None) -> int:
        if self._env is None or not self._players:
            raise PipelineError("The collector needs an env and policies. Give both to reset(policy, env).")
        self._require_fit()
        if not any(player.records for player in self._players):
            raise PipelineError("No policy records, so there is nothing to collect. Set collect_data on one to True.")
        if (size := self._players[0].n_sample if n_sample is None else n_sample) is None:
            raise PipelineError("No n_sample is known. Pass it to collect, or set the first policy's collect.n_sample.")
        if not isinstance(size, Integral) or size < 1:
            raise ConfigError(f"n_sample must be a whole number from 1, not {size!r}.")
        if size % self._env.env_num and not self._has_warned:
            self._has_warned = True
            logging.getLogger("ding_like").warning(
                "n_sample (%d) is not a multiple of the %d envs, so extra steps are played.", size, self._env.env_num
            )
        return int(size)

    def _actions(self, kwargs: Mapping[str, Any]) -> dict[int, list[Any]]:
        ready = self._env.ready_obs
        # Our policies read an observation only after the step, which may have changed it in place.
        copies = self._cfg.deepcopy_obs or any(player.records and player.ours for player in self._players)
        for env_id, obs in ready.items():
            if env_id not in self._games:
                self._games[env_id], self._begun = _Game(self._begun), self._begun + 1
            self._games[env_id].obs = copy.deepcopy(obs) if copies else obs
        actions: dict[int, list[Any]] = {env_id: [None] * len(self._players) for env_id in ready}
        for index, player in enumerate(self._players):
            own = {env_id: obs[index] for env_id, obs in ready.items() if obs[index] is not None}
            if self._cfg.transform_obs:
                own = as_tensors(own, as_float=True)
            try:
                outputs = player.forward(own, kwargs) if own else {}
            except ObservationError as error:
                raise ConfigError(f"Policy {index} does not fit what player {index} observes: {error}.") from None
            for env_id, output in outputs.items():
                self._games[env_id].outputs[index], actions[env_id][index] = output, player.env_action(output)
        return actions

    def _record(
        self, game: _Game, timestep: Sequence[Any], train_iter: int, fragment_length: int, data: list[list[Any]]
    ) -> None:
        kind: Callable[..., object] = type(timestep)  # The env's own named tuple.
        obs, reward, done, info = timestep[:4]
        obs = copy.deepcopy(obs) if self._cfg.deepcopy_obs else obs
        flags = np.broadcast_to(np.asarray(done, bool).reshape(-1), len(self._players)).tolist()
        for index, (player, has_left) in enumerate(zip(self._players, flags, strict=True)):
            if index in game.final_infos:
                continue
            if has_left:
                game.final_infos[index] = info[index]
            if not player.records or game.obs[index] is None:
                continue
            seen = game.obs[index] if obs[index] is None else obs[index]
            own = kind(seen, reward[index], has_left, info[index], *timestep[4:])
            transition = player.policy.process_transition(game.obs[index], game.outputs[index], own)
            transition["collect_iter"] = train_iter
            if player.ours is not None:  # So that a buffer joins the fragments of one episode, and no others.
                transition |= {"env_data_id": game.number * len(flags) + index, "episode_step": game.steps}
            game.fragments[index].append(transition)
            if has_left or len(game.fragments[index]) >= fragment_length:
                data[index] += player.policy.get_train_sample(as_tensors(game.fragments.pop(index)))

    def _end(self, env_id: int, infos: list[list[Any]]) -> None:
        game = self._games.pop(env_id)
        self._log.add_episode(game.steps, game.seconds, [game.final_infos[index] for index in range(len(infos))])
        for index, player in enumerate(self._players):
            infos[index].append(game.final_infos[index])
            player.policy.reset([env_id])

    def close(self) -> None:
        """Close the envs and flush the writer. A writer that the caller gave stays open."""
        env, self._env = self._env, None
        if env is not None:
            env.close()
        self._log.close()

    def __del__(self) -> None:
        with contextlib.suppress(Exception):  # It may be half built, or the interpreter half gone.
            self.close()
