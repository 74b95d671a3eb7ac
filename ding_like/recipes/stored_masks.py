"""A stored policy that learned without its env's action mask goes on without it."""

from collections.abc import Mapping
from typing import Any

from ding_like.config.offline import names_an_env
from ding_like.paths import anchored
from ding_like.policy.checkpoint import read_checkpoint
from ding_like.spaces import choice_counts, holds_mask, space_from_dict
from ding_like.utils.errors import CheckpointError
from ding_like.utils.registry import ENV_TOOLS


def keep_unmasked(env_cfg: Any, content: Mapping[str, Any]) -> None:
    """Set `use_mask` to false in an env section, if it would give a mask that the checkpoint's policy has never had."""
    # A checkpoint that records its envs was trained with whatever mask there is.
    if "envs" in content or "use_mask" in env_cfg or not content.get("spaces") or not names_an_env(env_cfg):
        return
    observed, actions = (space_from_dict(content["spaces"][name]) for name in ("observation", "action"))
    if choice_counts(actions) and not holds_mask(observed):
        probe = ENV_TOOLS.get("probe_game_spaces" if content.get("league") else "probe_spaces")
        if holds_mask(probe(env_cfg)[0]):
            env_cfg["use_mask"] = False


def keep_run_unmasked(cfg: Any) -> None:
    """The same for the config of a run that is to be resumed."""
    for path in sorted(anchored(cfg.exp_name).glob("ckpt/*.pth.tar")):
        try:
            content = read_checkpoint(path)
        except CheckpointError:  # A resume needs only the snapshot.
            continue
        return keep_unmasked(cfg.env, content)
