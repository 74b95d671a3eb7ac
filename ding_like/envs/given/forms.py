"""The forms in which a caller can give envs, and how each becomes a manager."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, VectorEnv

from ding_like import envs
from ding_like.config.files.saving import plain_env
from ding_like.config.schema import PLAIN_MANAGERS, WrapperConfig
from ding_like.envs.array_factory import manager_keys, read_kwargs, vector_manager
from ding_like.envs.batched_env import BatchedEnv
from ding_like.envs.core.loan import Loan
from ding_like.envs.core.settings import read_settings
from ding_like.envs.core.vec_env import VecEnv
from ding_like.envs.factory import create_env_manager, plain_manager
from ding_like.envs.given.naming import Names, names_of_built
from ding_like.envs.given.sb3 import RemoteRule, SB3VectorEnv
from ding_like.envs.gymnasium_ids import parameters_of
from ding_like.envs.single.adapter import episode_limit, every_layer, simulator_of
from ding_like.envs.single.borrowed import Borrowed
from ding_like.envs.single.settings import settings_of
from ding_like.envs.single.sources import Section, Source, env_factories, find_source, make_env
from ding_like.envs.single.wrappers import with_time_limit, wrap_env
from ding_like.envs.vector.returns import members_of
from ding_like.utils.errors import ConfigError
from ding_like.utils.state import State

_NO_COPY = "Give its class, or a function that builds one."
_WRAPPING = (*WrapperConfig.model_fields, "kwargs")


class Form(ABC):
    """The envs of one role. In a `section`, `kwargs` are those that the user has set, and not the ones of `names`."""

    def __init__(self, names: Names, count: int | None = None, held: Sequence[object] = ()) -> None:
        self.names = names
        self.count = count
        """The number of envs, if the form fixes it."""
        self.held = list(held)
        """The caller's objects whose episodes a manager steps. They must be neither closed nor copied."""
        self.loan = Loan() if held else None
        self.twin: Form | None = None
        """A second set of the same envs, if a function has built one."""

    @property
    def takes_kwargs(self) -> bool:
        return False

    def manager(self, section: Section, role: str) -> VecEnv:
        manager = create_env_manager(section, role, self._build)
        manager.section = None  # It was not built from the names, so commands must check them.
        manager.loan = self.loan
        if self.names and not isinstance(self, Vector | Manager):
            manager.find_settings = self.loan.settings if self.loan else lambda: settings_of(manager.env_ref)
        return manager

    @abstractmethod
    def _build(self, section: Section, role: str, count: int) -> VecEnv: ...

    def single(self, section: Section) -> gymnasium.Env:
        """Return one env in this process, which the caller closes and does not step."""
        raise ConfigError("This needs a single env, but the given envs can only be stepped together.")

    def factory(self, section: Section, role: str) -> Callable[[], object]:
        """Return the function that gives one env of a list."""
        raise ConfigError("A list may hold only single envs. Give a vector env or a manager by itself.")


class Factory(Form):
    """A class, a function or a spec, from which any number of envs can be built."""

    def __init__(self, source: Source, names: Names) -> None:
        super().__init__(names)
        self._source = source

    @property
    def takes_kwargs(self) -> bool:
        return parameters_of(self._source) != {}

    def _build(self, section: Section, role: str, count: int) -> VecEnv:
        if (kind := _manager_type(section)) not in (*PLAIN_MANAGERS, "vector"):
            raise ConfigError(f"env.manager.type={kind} finds envs by name. Give an id, or use the type base.")
        return (vector_manager if kind == "vector" else plain_manager)(section, role, count, self._source)

    def single(self, section: Section) -> gymnasium.Env:
        return make_env(section, self._source)

    def factory(self, section: Section, role: str) -> Callable[[], object]:
        return env_factories({**section, f"{role}_env_num": 1}, role, self._source)[0]


class Named(Form):
    """An env that a config builds from `names` alone."""

    @property
    def takes_kwargs(self) -> bool:
        return True

    def _naming(self, section: Section) -> Section:
        kwargs = {**self.names.get("kwargs", {}), **(section.get("kwargs") or {})}
        imports = list(dict.fromkeys([*self.names.get("import_names", ()), *(section.get("import_names") or ())]))
        return {**section, "env_id": None, "type": None, **self.names, "kwargs": kwargs, "import_names": imports}

    def manager(self, section: Section, role: str) -> VecEnv:
        return create_env_manager(self._naming(section), role)

    def _build(self, section: Section, role: str, count: int) -> VecEnv:
        return plain_manager(self._naming(section), role, count)

    def single(self, section: Section) -> gymnasium.Env:
        return make_env(self._naming(section))

    def factory(self, section: Section, role: str) -> Callable[[], object]:
        own = {**self._naming(section), f"{role}_env_num": 1}
        return env_factories(own, role, find_source(own))[0]


class Instance(Form):
    def __init__(self, env: object) -> None:
        super().__init__(names_of_env(Borrowed(env)), 1, [simulator_of(Borrowed(env))])
        self._env, self.loan = env, Loan(self.held)
        self._wrapped: dict[str, gymnasium.Env] = {}

    def _build(self, section: Section, role: str, count: int) -> VecEnv:
        return _plain_manager([self.factory(section, role)], section)

    def single(self, section: Section) -> gymnasium.Env:
        """The section's wrappers are built once, as they must live on with the env."""
        if (keys := repr(plain_env([section.get(key) for key in _WRAPPING]))) not in self._wrapped:
            self._wrapped = {keys: Borrowed(wrap_env(with_time_limit(Borrowed(self._env), section), section))}
        return self._wrapped[keys]

    def factory(self, section: Section, role: str) -> Callable[[], object]:
        if _manager_type(section) != "base":
            raise ConfigError(
                f"env.manager.type={_manager_type(section)} needs to build the envs, but this "
                f"{type(self.held[0]).__name__} is built already. {_NO_COPY}"
            )
        return partial(self.single, section)


class Several(Form):
    """One env for each member of a list."""

    def __init__(self, members: Sequence[Form]) -> None:
        first = members[0].names
        names = first if all(plain_env(each.names) == plain_env(first) for each in members) else {}
        super().__init__(names, len(members), [env for each in members for env in each.held])
        self._members, self.loan = members, Loan(self.held) if self.held else None
        if self.held and not all(each.held for each in members):
            raise ConfigError("The list has envs that are built already, and others that are not. Give one kind.")
        if len({*map(id, self.held)}) < len(self.held):
            raise ConfigError(f"The list holds one env twice, so each would move the other's episodes. {_NO_COPY}")

    @property
    def takes_kwargs(self) -> bool:
        return all(each.takes_kwargs for each in self._members)

    def _build(self, section: Section, role: str, count: int) -> VecEnv:
        return _plain_manager([each.factory(section, role) for each in self._members], section)

    def single(self, section: Section) -> gymnasium.Env:
        return self._members[0].single(section)


class Vector(Form):
    def __init__(self, env: VectorEnv, owner: object = None) -> None:
        """`owner` is the caller's object, if `env` is only a view of it."""
        members = members_of(env.unwrapped)
        names = names_of_env(members[0]) if members else _names_of_vector(env)
        super().__init__(names, env.num_envs, [*map(simulator_of, members), owner or env.unwrapped])
        self._env = env

    def _build(self, section: Section, role: str, count: int) -> VecEnv:
        read_kwargs(section, "A vector env", ("base", "vector"))
        return _LentVectorManager(self._env, None, *manager_keys(section))

    def single(self, section: Section) -> gymnasium.Env:
        if isinstance(base := self._env.unwrapped, AsyncVectorEnv):
            return base.env_fns[0]()
        if isinstance(base, SB3VectorEnv) and base.has("compute_reward"):
            return RemoteRule(base.venv)
        return Borrowed(members[0]) if (members := members_of(base)) else super().single(section)


class _LentVectorManager(envs.VectorEnvManager):
    def _close(self) -> None:
        """Leave that to the env's owner."""

    def _load(self, state: State) -> str | None:
        # An env that saves itself keeps no actions for a replay, and has said what its state is.
        self._lives_on &= not state["kept"]["whole"]
        return super()._load(state)


class Batched(Form):
    """It holds no episode, so one object serves any number of envs in both roles."""

    def __init__(self, env: BatchedEnv[Any, Any]) -> None:
        super().__init__(names_of_built(env, None))
        self._env = env

    def _build(self, section: Section, role: str, count: int) -> VecEnv:
        read_kwargs(section, "A batched env", ("base",))
        return envs.BatchedEnvManager(self._env, count, *manager_keys(section))


class Manager(Form):
    def __init__(self, manager: VecEnv) -> None:
        section = manager.section or {}
        names = {key: section[key] for key in ("env_id", "type", "kwargs", "import_names") if section.get(key)}
        super().__init__(names, manager.env_num, [manager])
        self._manager, self.loan = manager, Loan(with_manager=True)

    def _build(self, section: Section, role: str, count: int) -> VecEnv:
        read_kwargs(section, "A manager that is built already", ("base", self._manager.manager_type or "base"))
        return self._manager

    def single(self, section: Section) -> gymnasium.Env:
        return Borrowed(self._manager.env_ref)


def names_of_env(env: gymnasium.Env) -> Names:
    return names_of_built(every_layer(env)[-1], episode_limit(env))


def _names_of_vector(env: VectorEnv) -> Names:
    """`gymnasium.make_vec` leaves the id here."""
    spec = env.unwrapped.spec
    if spec is None or spec.id not in gymnasium.registry:
        return {}
    return {"env_id": spec.id}


def _plain_manager(factories: Sequence[Callable[[], object]], section: Section) -> VecEnv:
    if (kind := _manager_type(section)) not in PLAIN_MANAGERS:
        raise ConfigError(f"A list of envs does not run under env.manager.type={kind}. Use base or subprocess.")
    return (envs.BaseEnvManagerV2 if kind == "base" else envs.SubprocessEnvManagerV2)(factories, section.get("manager"))


def _manager_type(section: Section) -> str:
    return read_settings(section.get("manager"))[0].type
