"""Envs of any API, and managers that step many of them together."""

from typing import TYPE_CHECKING

from ding_like.envs.gymnasium_ids import register_aliases as _register_aliases
from ding_like.lazy import lazy_exports

if TYPE_CHECKING:
    from ding_like.compat.battle_manager import BattleEnvManager
    from ding_like.envs.base_env import BaseEnv, BaseEnvTimestep
    from ding_like.envs.batched.manager import BatchedEnvManager
    from ding_like.envs.batched_env import BatchedEnv
    from ding_like.envs.core.step import EnvStep, Episode
    from ding_like.envs.core.vec_env import VecEnv
    from ding_like.envs.factory import create_env_manager
    from ding_like.envs.games.factory import create_game_manager
    from ding_like.envs.games.manager import GameManager
    from ding_like.envs.serial.ding_api import BaseEnvManager, BaseEnvManagerV2
    from ding_like.envs.single.description import EnvInfo
    from ding_like.envs.single.ding_env_wrapper import DingEnvWrapper
    from ding_like.envs.single.sources import make_env
    from ding_like.envs.single.wrappers import EvalEpisodeReturnWrapper
    from ding_like.envs.vector.manager import VectorEnvManager, as_env_manager
    from ding_like.envs.workers.manager import SubprocessEnvManagerV2
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "BaseEnv",
    "BaseEnvManager",
    "BaseEnvManagerV2",
    "BaseEnvTimestep",
    "BatchedEnv",
    "BatchedEnvManager",
    "BattleEnvManager",
    "DingEnvWrapper",
    "EnvInfo",
    "EnvStep",
    "Episode",
    "EvalEpisodeReturnWrapper",
    "GameManager",
    "SubprocessEnvManagerV2",
    "VecEnv",
    "VectorEnvManager",
    "as_env_manager",
    "create_env_manager",
    "create_game_manager",
    "make_env",
]

_register_aliases()
