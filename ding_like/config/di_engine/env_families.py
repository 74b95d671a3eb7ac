"""DI-engine's env types that only stand for a family of Gymnasium's envs, and its spelling of Atari games."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ding_like.config.di_engine.ignored import Only, Rules, drop_ignored
from ding_like.config.keys import SchemaKeys
from ding_like.config.problems import Problems
from ding_like.config.tree import ABSENT, lookup, put, settle, take
from ding_like.utils.errors import ConfigError
from ding_like.utils.registry import ENV_REGISTRY


class Family(NamedTuple):
    env_id: str | None = None
    """The env of a config that gives no id."""
    arguments: tuple[str, ...] = ()
    """The keys under `env` that are arguments of that env."""
    time_limit: int | None = None
    """DI-engine's default, where Gymnasium's env has none."""


FAMILIES = {
    "mujoco": Family(),
    "acrobot": Family("Acrobot-v1"),
    "mountain_car": Family("MountainCar-v0"),
    "bipedalwalker": Family("BipedalWalker-v3"),
    "frozen_lake": Family("FrozenLake-v1", ("desc", "map_name", "is_slippery")),
    "cliffwalking": Family("CliffWalking", ("max_episode_steps",), 300),
}
_BY_A_WRAPPER = "Remove the key, and list a wrapper that does this in env.env_wrapper."
IGNORED: Rules = {
    "env.action_clip": None,  # Actions always keep to their bounds here.
    **dict.fromkeys(("env.save_replay_gif", "env.replay_path_gif", "env.render_mode")),
    "env.delay_reward_step": Only((0, 1), _BY_A_WRAPPER),
    "env.action_bins_per_branch": Only((None,), _BY_A_WRAPPER),
}
_RETIRED_ROBOT = re.compile(
    r"(Ant|HalfCheetah|Hopper|Humanoid|HumanoidStandup|Inverted(?:Double)?Pendulum|Reacher|Swimmer|Walker2d)-v[23]"
)
_ATARI_ID = re.compile(r"(\w+)NoFrameskip-v4")


def is_family(env_type: object) -> bool:
    """A user's own class that is registered under such a name stays what the name means."""
    return isinstance(env_type, str) and env_type in FAMILIES and env_type not in ENV_REGISTRY


def translate_env(tree: dict[str, Any], keys: SchemaKeys, problems: Problems) -> tuple[list[str], str | None]:
    """Rewrite the env section of a merged tree. Return the keys that do nothing, and a notice if the env is another."""
    env = tree.get("env")
    if not isinstance(env, dict) or not is_family(kind := env.get("type")):
        return [], None
    family = FAMILIES[str(kind)]
    env["type"], env["env_id"] = None, env.get("env_id") or family.env_id
    if env["env_id"] is None:
        raise ConfigError(f"env.type is '{kind}', which is a family of envs. Name one of them in env.env_id.")
    _move_arguments(tree, family.arguments)
    if family.time_limit is not None:
        _default_arguments(tree, {"max_episode_steps": family.time_limit})
    return drop_ignored(tree, IGNORED, keys, problems, ()), _replace_retired_robot(tree)


def _replace_retired_robot(tree: dict[str, Any]) -> str | None:
    """Version 4 has the observations and rewards of the retired ones, which version 5 changes."""
    if not (retired := _RETIRED_ROBOT.fullmatch(str(tree["env"]["env_id"]))):
        return None
    tree["env"]["env_id"] = successor = f"{retired[1]}-v4"
    if retired[1] == "Ant":
        _default_arguments(tree, {"use_contact_forces": True})
    return f"Gymnasium has retired {retired[0]}, so this runs {successor}: the same task on today's MuJoCo."


def translate_atari(tree: dict[str, Any]) -> None:
    """Rewrite the env section of a merged tree, if it names a game of our `atari` type by DI-engine's keys."""
    env = tree.get("env")
    if lookup(env, ("type",)) != "atari" or not (found := _ATARI_ID.fullmatch(str(lookup(env, ("env_id",))))):
        return
    if lookup(env, ("kwargs", "game")) is ABSENT:
        game = re.sub(r"(?<=[a-zA-Z])(?=[A-Z])", "_", found[1]).lower()
        _default_arguments(tree, {"game": game, "end_on_life_loss": True})
        _move_arguments(tree, ("frame_stack",))


def _move_arguments(tree: dict[str, Any], names: tuple[str, ...]) -> None:
    for name in names:
        if (value := take(tree, ("env", name))) is not ABSENT:
            settle(tree, ("env", "kwargs", name), value, f"env.{name}")


def _default_arguments(tree: dict[str, Any], arguments: Mapping[str, object]) -> None:
    for name, value in arguments.items():
        if lookup(tree, key := ("env", "kwargs", name)) is ABSENT:
            put(tree, key, value)
