"""The attributes that say how an env is set up, which its arguments alone do not if a caller has set some later."""

from ding_like.envs.single.adapter import simulator_of
from ding_like.envs.single.attributes import GENERATORS, SCALARS, attributes_of, checksums, package_of
from ding_like.envs.single.user_code import assigned_in_episodes
from ding_like.utils.objects import instance_dict

Settings = dict[str, int | None]
"""A checksum for each attribute, so that no value is given away. None for one that cannot be looked into."""

_INCIDENTAL = {"spec", "render_mode", "metadata", "_np_random", "_np_random_seed"}


def settings_of(env: object, only_scalars: bool = False) -> Settings:
    """Leave out what an episode assigns. What it changes in place is not known, and so still counts."""
    inner = simulator_of(env)
    kind: type = type(inner)
    left_out = _INCIDENTAL | assigned_in_episodes(kind)
    held = {name: each for name, each in instance_dict(inner).items() if callable(each)} | attributes_of(inner)
    kept = {name: each for name, each in held.items() if name not in left_out and type(each) not in GENERATORS}
    if only_scalars:
        kept = {name: each for name, each in kept.items() if type(each) in SCALARS}
    return dict.fromkeys(kept) | checksums(kept, package_of(kind))
