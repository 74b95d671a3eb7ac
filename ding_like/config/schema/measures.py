"""`env.info_keys`: the entries of `info` that are measured, each with how an episode's values become one."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator

Reduction = Literal["sum", "mean", "max", "min", "last"]

SUCCESS = "is_success"
"""Measured without being asked for, where the `info` of an episode's last step has it."""

EPISODE_FIELDS = ("env_step", "episode_return", "episode_length", "info")
"""What an entry of `ctx.finished_episodes` has beside its measures."""

_TAKEN = (*EPISODE_FIELDS, "kind", "time", "train_iter", "return", "length")


def _check_names(keys: dict[str, Reduction]) -> dict[str, Reduction]:
    for name in keys:
        if not name or name in _TAKEN:
            raise ValueError(
                f"Input should not name '{name}', which the logs use for a figure of their own. Let the env, or a "
                "wrapper, give the entry under another name"
            )
    return keys


def _refuse_bare_names(keys: object) -> object:
    names = [keys] if isinstance(keys, str) else keys
    if names and isinstance(names, list | tuple) and isinstance(names[0], str):
        raise ValueError(
            f"Say how to combine an episode's values, as in { ({names[0]: 'sum'}) }. The choices are sum, mean, max, "
            "min and last"
        )
    return keys


InfoKeys = Annotated[dict[str, Reduction], BeforeValidator(_refuse_bare_names), AfterValidator(_check_names)]
