"""The life of a manager's plain envs: building them, describing them and closing them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from ding_like.envs.core.action_log import ActionLog
from ding_like.envs.core.seeds import Seed
from ding_like.envs.core.vec_env import VecEnv
from ding_like.envs.faults import Fault
from ding_like.envs.single.description import EnvInfo
from ding_like.envs.single.host import Host, LocalHost
from ding_like.envs.single.orders import Order, carry_out, layers_to_steer
from ding_like.utils.errors import ConfigError


class Slot:
    """One env, and what a replay of its episode needs beside the seed."""

    __slots__ = ("episode_options", "finished", "host", "index", "log", "options")
    host: Host
    log: ActionLog

    def __init__(self, index: int) -> None:
        self.index = index
        self.finished = 0  # The episodes that count towards DI-engine's `episode_num`.
        self.options: dict[str, object] | None = None
        self.episode_options: dict[str, object] | None = None


class HostedEnvs(VecEnv[list[object]]):
    """Owns one env for each factory, in this process. A subclass may put them elsewhere."""

    kind, manager_type = "single", "base"
    _is_one_object = False

    def __init__(self, env_fn: Sequence[Callable[[], object]], cfg: Mapping[str, object] | None = None) -> None:
        if not isinstance(env_fn, Sequence) or not env_fn or not all(map(callable, env_fn)):
            raise ConfigError("env_fn must be a list of one or more callables, such as [lambda: gymnasium.make(name)].")
        super().__init__(len(env_fn), cfg)
        self._env_fn = list(env_fn)
        self._slots = [Slot(index) for index in range(self.env_num)]
        self._local: list[LocalHost] = []
        self._layers: list[Sequence[str]] = []
        self._first_env: object = None

    @property
    def env_ref(self) -> object:
        if self._first_env is None:
            self._describe()
        return self._first_env

    def held_envs(self) -> list[object]:
        with self._guard("constructor"):
            return [host.simulator for host in self._build(self.env_num)]

    def seed(self, seed: Seed, dynamic_seed: bool | None = None) -> None:
        before = list(self.seeds.of_envs)
        super().seed(seed, dynamic_seed)
        if self.closed and self._is_built and self.seeds.of_envs != before:  # Their constructors may draw.
            self.close()

    def _deliver_order(self, order: Order, indices: list[int]) -> Mapping[int, object]:
        results = {}
        for index in indices:
            self._watch.call = index, order.verb
            results[index] = carry_out(order, layers_to_steer(self._local[index].env))
        return results

    def _describe(self) -> EnvInfo:
        """Build the first env, which `launch` then keeps."""
        with self._guard("constructor", 0):
            return self._build(1)[0].describe()

    def _build(self, count: int) -> list[LocalHost]:
        """Build in this process those of the first `count` envs that are not there yet."""
        self._watch.start()
        for index in range(len(self._local), count):
            self._local.append(self._retrying(partial(self._new_host, index)))
        self._first_env = self._local[0].given
        return self._local

    def _new_host(self, index: int, failures: int) -> LocalHost:
        self._watch.call = index, "constructor"
        others = {place: host for place, host in enumerate(self._local) if place != index}
        # After a failure it draws differently, as it may have drawn a port that is taken.
        return LocalHost(self._env_fn[index], self.seeds.of_envs[index] + failures, others)

    def _group_of(self, index: int) -> list[int]:
        return [index]

    def _rebuild(self, group: list[int]) -> None:
        for index in group:
            # First, as a simulator may hold a licence or a port.
            self._watch.close(self._local[index].close, self._name(index), index)
            self._slots[index].host = self._local[index] = self._retrying(partial(self._new_host, index))
        self._first_env = self._local[0].given

    def _start_hosts(self) -> Sequence[Host]:
        if any(host.depends_on_seed for host in self._local):  # It was built early, perhaps before the seed was known.
            self._close()
        for host, seed in zip(self._build(self.env_num), self.seeds.of_envs, strict=True):
            host.seed_spaces(seed)
        return self._local

    def _open(self) -> None:
        described: list[EnvInfo] = []
        for slot, host in zip(self._slots, self._start_hosts(), strict=True):
            slot.host, self._watch.call = host, (slot.index, "constructor")
            described.append(host.describe())
            for ours, theirs in zip(described[-1][:2], (self._known or described[0])[:2], strict=True):
                if ours != theirs:
                    raise Fault(f"has the space {ours}, where env 0 had {theirs}. All envs must agree.")
        limits = [info.max_episode_steps or 0 for info in described]
        self._known = described[0]._replace(max_episode_steps=max(limits) if all(limits) else None)
        self._layers = [info.layers for info in described]
        _ = self.observation_layout  # Refuses an unsupported space.
        for slot in self._slots:
            slot.log = ActionLog(self.action_layout)

    def _close(self) -> None:
        while self._local:
            index = len(self._local) - 1
            self._watch.close(self._local.pop().close, self._name(index), index)
