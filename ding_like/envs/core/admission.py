"""What a collector or an evaluator checks of its manager before the first step."""

import itertools
import logging
from collections.abc import Sequence

import gymnasium

from ding_like.envs.core.vec_env import VecEnv
from ding_like.envs.single.hazards import warn_of_hazard
from ding_like.spaces import literally, stands_for_infinity
from ding_like.spaces.text import left_out
from ding_like.utils.errors import ConfigError, PipelineError


def admit_to_new_run(manager: VecEnv) -> None:
    """Refuse wrappers under which training would go wrong."""
    if manager.hazards:
        raise ConfigError(str(manager.hazards[0]))
    for name in manager.text_entries:
        warn_of_hazard(f"{left_out(name)} If the policy needs it, wrap the env to encode the text as numbers.")
    space = manager.action_space
    if not isinstance(space, gymnasium.spaces.Box) or literally(space) is space:
        return
    if not any(side.any() for side in stands_for_infinity(space)):
        logging.getLogger("ding_like").warning(
            "The action bounds %s are so large that they are treated as infinite. If they are real, set "
            "env.act_scale=true.",
            space,
        )


def bounds_as_begun(manager: VecEnv) -> gymnasium.Space:
    """Return the action space of a stored run that squashes its actions, and so took even huge bounds as real."""
    if (space := literally(manager.action_space)) is not manager.action_space:
        warn_of_hazard(
            f"This run still scales its actions onto {space}, but bounds this large usually mean infinity. Give the "
            "env its real bounds, and start a new run."
        )
    return space


def refuse_shared_envs(managers: Sequence[VecEnv]) -> None:
    """Refuse an env object that two managers would step. This builds their envs."""
    holders: dict[int, VecEnv] = {}
    for manager in managers if len(managers) > 1 else ():
        for env in manager.held_envs():
            if holders.setdefault(id(env), manager) is not manager:
                raise PipelineError(
                    f"Two env managers step the same {type(env).__name__} object, so each would reset and move the "
                    "other's episodes. Build a new env inside each factory, as in `lambda: gymnasium.make(name)`."
                )
    # A batched env holds no episode, so managers may share one, for as long as none changes it.
    for first, second in itertools.permutations((each for each in managers if each.pure_step is not None), 2):
        if first.env_ref is second.env_ref:
            first.refuse_steering(
                f"would also change the other manager's envs, which are the same {type(first.env_ref).__name__} "
                "object. Build one for each."
            )
