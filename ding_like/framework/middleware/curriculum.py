"""The middleware behind `env.schedule`."""

import numbers

import numpy as np

from ding_like.config.own_keys import without_own_keys
from ding_like.config.schema.env_schedule import EnvSchedule
from ding_like.config.tree import CompleteConfig, copy_tree
from ding_like.envs import VecEnv
from ding_like.envs.core.order_log import is_setter
from ding_like.envs.single.orders import Method, Order
from ding_like.framework.context import OnlineRLContext
from ding_like.framework.declarations import Middleware, Role
from ding_like.framework.middleware.arguments import require_config
from ding_like.utils.errors import ConfigError, PipelineError
from ding_like.utils.router import router


class env_scheduler(Middleware):
    """Gives the training envs the values of `env.schedule`, and logs each change. Put it before the collector.

    A name such as `set_level` is a method, which is called with the value. Any other is an attribute.
    """

    role = Role.COLLECTOR
    reads = ("env_step",)
    writes = ("info_for_logging",)

    def __init__(self, cfg: CompleteConfig, env: VecEnv) -> None:
        require_config(self, cfg)
        if not isinstance(env, VecEnv):
            raise PipelineError(f"env_scheduler takes the collector's env manager, not a {type(env).__name__}.")
        self.envs, self.max_env_step = env, cfg.max_env_step
        listed = without_own_keys(cfg.env).get("schedule", {})
        self.schedules = {name: EnvSchedule(**copy_tree(each)) for name, each in listed.items()}
        self._methods: set[str] = set()
        for name, schedule in self.schedules.items():
            if schedule.stages is None and not (schedule.decay or cfg.max_env_step):
                raise ConfigError(f"env.schedule.{name} has no length. Give it a `decay`, or set max_env_step.")
        if not router.is_active or Role.COLLECTOR in router.roles:
            for name, schedule in self.schedules.items():
                self._check(name, schedule)
            self._follow(0)  # Now, as the first snapshot begins the first episodes.

    def __call__(self, ctx: OnlineRLContext) -> None:
        if self._follow(ctx.env_step) or not ctx.env_step:
            values = self._values(ctx.env_step)
            ctx.info_for_logging.update({f"schedule/{name}": value for name, value in values.items()})

    def _values(self, env_step: int) -> dict[str, object]:
        begun = ((name, each) for name, each in self.schedules.items() if each.has_begun(env_step))
        return {name: schedule.at(env_step, self.max_env_step) for name, schedule in begun}

    def _follow(self, env_step: int) -> bool:
        """Return whether a value has changed. The envs remember what they were given, also across a resume."""
        values = self._values(env_step).items()
        changed = {name: value for name, value in values if not _is_last(value, self.envs.last_set(name))}
        for name, value in changed.items():
            (self.envs.call if name in self._methods else self.envs.set_attr)(name, value)
        return bool(changed)

    def _check(self, name: str, schedule: EnvSchedule) -> None:
        try:
            (value,) = self.envs.get_attr(name, 0)
        except ConfigError as error:
            raise ConfigError(f"env.schedule.{name}: {error}") from None
        if isinstance(value, Method):
            if not is_setter(Order("call", name)):
                raise ConfigError(f"env.schedule.{name} is a method. Name an attribute, or a method called set_...")
            self._methods.add(name)
        elif schedule.stages is None and isinstance(value, str | bool | list | tuple | dict):
            raise ConfigError(f"The env's {name}, {value!r:.60}, is no number. Give env.schedule.{name} `stages`.")
        are_whole = all(isinstance(each, numbers.Integral) for each in (value, schedule.start, schedule.end))
        if are_whole and schedule.whole is None:
            raise ConfigError(
                f"The env's {name} is {value}, so it may take only whole numbers. Set env.schedule.{name}.whole to "
                "true to round its values, or to false."
            )


def _is_last(value: object, last: list[object]) -> bool:
    return bool(last) and not isinstance(last[0], np.ndarray) and last[0] == value
