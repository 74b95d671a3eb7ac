"""Arguments that Stable-Baselines3's `learn`, `predict` and `evaluate_policy` have, and an agent's methods lack."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from ding_like.config.spellings.table import Unsupported
from ding_like.utils.errors import ConfigError

P = ParamSpec("P")
R = TypeVar("R")

LEARN = {
    "progress_bar": Unsupported("Progress is shown unless the agent has progress=False.", (True, False)),
    "reset_num_timesteps": Unsupported("Each call continues the run. To start again, build a new agent.", (False,)),
    "log_interval": Unsupported("Every episode is logged. Leave it out."),
    "tb_log_name": Unsupported("TensorBoard's files are in agent.folder. Choose that folder with exp_name=."),
}
PREDICT = {"state": Unsupported("A recurrent agent keeps its own state. Call reset(), or give episode_start.")}
EVALUATE = {
    "n_eval_episodes": Unsupported("Use episodes."),
    "return_episode_rewards": Unsupported("The result always has `returns` and `lengths`.", (False,)),
    "render": Unsupported('To record the episodes, give video="episodes.mp4".', (False,)),
}


def explaining(arguments: dict[str, Unsupported]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Have a method refuse these arguments with advice, unless their value asks for what happens anyway."""

    def decorate(method: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(method)
        def checked(*positional: Any, **keywords: Any) -> R:
            for name in [name for name in keywords if name in arguments]:
                value, (advice, harmless) = keywords.pop(name), arguments[name]
                if value is not None and not any(value is each for each in harmless):
                    raise ConfigError(f"{method.__name__}() does not take {name}. {advice}")
            return method(*positional, **keywords)

        return checked

    return decorate
