"""The life of a manager's envs: building them, describing them, reporting their faults and closing them."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NoReturn

import gymnasium

from ding_like.config.schema import ManagerConfig
from ding_like.envs.core.action_log import ActionLog
from ding_like.envs.core.settings import read_settings
from ding_like.envs.core.vec_env import VecEnv
from ding_like.envs.core.watchdog import Watchdog
from ding_like.envs.faults import Fault, Hung, explain, not_running, raise_fault
from ding_like.envs.serial.slot import Slot
from ding_like.envs.single.description import Portrait
from ding_like.envs.single.hazards import warn_of_hazard
from ding_like.envs.single.host import Description, LocalHost
from ding_like.spaces import ActionSpec, LiteralBox, ObservationLayout, action_spec
from ding_like.utils.errors import ConfigError

CLOSE_SECONDS = 3.0
logger = logging.getLogger(__name__)


def make_watchdog(settings: ManagerConfig) -> Watchdog:
    slow = dict.fromkeys(("constructor", "reset", "state_dict", "load_state_dict"), settings.reset_timeout)
    return Watchdog({**slow, "step": settings.step_timeout, "close": CLOSE_SECONDS})


class EnvRunner(VecEnv):
    """Owns one env for each factory, in this process. A subclass may put them elsewhere."""

    def __init__(self, env_fn: Sequence[Callable[[], Any]], cfg: Mapping[str, Any] | None = None) -> None:
        if not isinstance(env_fn, Sequence) or not env_fn or not all(callable(fn) for fn in env_fn):
            raise ConfigError("env_fn must be a list of one or more callables, such as [lambda: gymnasium.make(name)].")
        self._env_fn = list(env_fn)
        self.settings, self._episode_num = read_settings(cfg)
        self.env_num = len(env_fn)
        self.closed = True
        self._slots = [Slot(index) for index in range(self.env_num)]
        self._built: list[tuple[Slot, LocalHost]] = []
        self._description: Description | None = None
        self._layers: list[list[str]] = []
        self._env_ref: Any = None
        self._failed = False
        self._watch = make_watchdog(self.settings)

    @property
    def observation_space(self) -> gymnasium.Space:
        return self._describe().observation_space

    @property
    def action_space(self) -> gymnasium.Space:
        return self._describe().action_space

    @property
    def reward_space(self) -> gymnasium.Space:
        return self._describe().reward_space

    @property
    def max_episode_steps(self) -> int | None:
        """The time limit that the envs declare, if they all do."""
        return self._describe().max_episode_steps

    @property
    def _portrait(self) -> Portrait:  # type: ignore[override]
        return self._describe().portrait

    @property
    def env_ref(self) -> Any:
        """An env from the first factory, to read attributes from. Do not step it."""
        if self._env_ref is None:
            self._probe()
        return self._env_ref

    @cached_property
    def observation_layout(self) -> ObservationLayout:
        return ObservationLayout(self.observation_space)

    @cached_property
    def action_layout(self) -> ActionSpec:
        return action_spec(self.action_space)

    def adopt_bounds(self, space: gymnasium.Space) -> None:
        """Scale actions as a stored policy with this action space expects."""
        if isinstance(space, LiteralBox) and space == self.action_space:
            self.action_layout = action_spec(space)

    def held_envs(self) -> list[Any]:
        """Return the objects that this process steps, building them if need be."""
        with self._guard():
            for slot in self._slots[len(self._built) :]:
                self._build(slot)
        return [host.simulator for _, host in self._built]

    def close(self) -> None:
        """Close the envs. This may be called at any time, and more than once."""
        self.closed = True
        self._close_local()

    def _describe(self) -> Description:
        if self._description is None:
            self._probe()
        assert self._description is not None
        return self._description

    def _probe(self) -> None:
        """Build the first env, which `launch` then keeps."""
        with self._guard():
            self._description = self._description or self._build(self._slots[0]).describe()

    def _build(self, slot: Slot) -> LocalHost:
        self._watch.start()
        self._watch.call = slot, "constructor"
        host = LocalHost(self._env_fn[slot.index], slot.seed)
        for other, other_host in self._built:
            if other_host.simulator is host.simulator:
                raise Fault(f"is the same object as env {other.index}. Each factory must build a new env.")
        self._built.append((slot, host))
        if slot.index == 0:
            self._env_ref = host.given
        return host

    def _start_hosts(self) -> None:
        if any(host.depends_on_seed for _, host in self._built):  # It was probed, perhaps before the seed was known.
            self._close_local()
        for slot in self._slots[len(self._built) :]:
            self._build(slot)
        for slot, host in self._built:
            host.seed_spaces(slot.seed)
            slot.host = host

    def _open(self) -> None:
        """Build all envs, without resetting them."""
        with self._guard():
            self._start_hosts()
            described: list[Description] = []
            for slot in self._slots:
                self._watch.call = slot, "constructor"
                described.append(slot.host.describe())
                for ours, theirs in zip(described[-1][:2], (self._description or described[0])[:2], strict=True):
                    if ours != theirs:
                        raise Fault(f"has the space {ours}, where env 0 had {theirs}. All envs must agree.")
            self._watch.call = None
            limits = [description.max_episode_steps or 0 for description in described]
            self._description = described[0]._replace(max_episode_steps=max(limits) if all(limits) else None)
            self._layers = [description.layers for description in described]
            for sentence in self.hazards:
                warn_of_hazard(sentence)
            _ = self.observation_layout  # Refuses an unsupported space.
            for slot in self._slots:
                slot.log = ActionLog(self.action_layout)
        self.closed = self._failed = False

    def _close_local(self) -> None:
        self._watch.thread = threading.get_ident()
        while self._built:
            slot, host = self._built.pop()
            try:
                self._watch.call = slot, "close"
                host.close()
            except (Exception, Hung) as error:  # The other envs must still close, and an earlier error matters more.
                logger.warning("%s %s", slot.where("close"), "hung." if isinstance(error, Hung) else explain(error))
            finally:
                self._watch.call = None
        self._watch.stop()

    def _require_open(self) -> None:
        if self.closed:
            raise not_running(self._failed)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """Blame whatever the block raises on the call that `self._watch.call` names."""
        self._watch.thread = threading.get_ident()
        try:
            yield
            self._watch.call = None
        except BaseException as error:
            self._fail(error)

    def _fail(self, error: BaseException) -> NoReturn:
        """Close the envs, since some have stepped and others have not, and raise what the caller should see."""
        call, self._watch.call = self._watch.call, None
        self._failed = True
        self.close()
        if call is None:
            raise error
        slot, phase = call
        raise_fault(error, slot.where(phase), phase, self._watch.timeouts[phase])
