"""`init_from`: a new run that begins with another's networks and scalers."""

import logging
from pathlib import Path
from typing import Any

from ding_like.config.activations import with_activations
from ding_like.config.tree import copy_tree, lookup
from ding_like.config.validate import stock_model
from ding_like.entry.loading import checkpoint_in, run_config
from ding_like.envs.spaces import ObservationLayout, space_from_dict, true_bounds
from ding_like.policy import Policy
from ding_like.policy.checkpoint import read_checkpoint
from ding_like.policy.optim import move_target
from ding_like.policy.preprocessing import encoding_of
from ding_like.policy.views import ACTING_PARTS, warn_of_dropped_scales
from ding_like.utils.errors import CheckpointError
from ding_like.utils.registry import POLICY_REGISTRY
from ding_like.utils.state import load_module

_CONTINUED_BY = {
    **dict.fromkeys(("bc", "cql", "dmil", "h2o", "iql"), "sac"),
    **dict.fromkeys(("doge", "td3_bc"), "td3"),
    "discrete_bc": "discrete_sac",
    "discrete_cql": "dqn",
}
_SCALERS = tuple(name for name in ACTING_PARTS if name != "model")
_SWITCHES = ("obs_norm", "reward_norm")


def recall_warm_start(cfg: Any) -> None:
    """For a resume from the run's first config, write into `cfg` what `WarmStart` did when the run began.

    That is read from the run's own config, as the checkpoint may since have changed or gone.
    """
    if not (cfg.runtime.resume and cfg.get("init_from")):
        return
    saved = run_config(Path(cfg.exp_name))
    if not saved.get("init_from") or lookup(saved, ("policy", "type")) != cfg.policy.type:
        return
    kind = POLICY_REGISTRY.resolve(cfg.policy.type)
    if stock_model(kind, cfg) and stock_model(kind, saved):
        cfg.policy.model = with_activations(saved["policy"]["model"])
    cfg.policy.update({key: saved["policy"][key] for key in _SWITCHES})


class WarmStart:
    """Reads `cfg.init_from`, and writes its model's shape and its scalers' switches into `cfg`."""

    def __init__(self, cfg: Any) -> None:
        self.path = checkpoint_in(Path(cfg.init_from).expanduser())
        self.content = content = read_checkpoint(self.path)
        theirs, ours = copy_tree(content["policy"]["model"], keep_tuples=False), cfg.policy.model
        kind, default = theirs.pop("type"), getattr(POLICY_REGISTRY.resolve(cfg.policy.type), "default_model", None)
        for key in ("obs_shape", "action_shape"):
            if key in ours and key in theirs and ours[key] != theirs[key]:
                self._refuse(f"its {key} is {theirs[key]}, not {ours[key]}. Use the env that its data is from.")
        if ours.get("type", default) == default:  # A model of the user's own is built as the config says.
            if kind is None or ":" in kind:
                self._refuse(f"it holds your own {content['model_class']}. Name it as policy.model.type=module:Class.")
            if kind != default or theirs.get("action_space") != ours.get("action_space"):
                source = content["policy"]["type"]
                self._refuse(
                    f"the networks of {source} do not fit {cfg.policy.type}. Train {_CONTINUED_BY.get(source, source)}."
                )
            if theirs.get("critic_num") == 0 or ours.get("critic_num") == 0:  # Imitation has no critics.
                theirs |= {key: ours.get(key, unset) for key, unset in (("critic_num", None), ("twin_critic", False))}
            cfg.policy.model = with_activations(theirs)
        cfg.policy.update({key: content["policy"][key] for key in _SWITCHES})

    def _refuse(self, reason: str) -> None:
        raise CheckpointError(f"Cannot start from {self.path}: {reason}")

    def load_into(self, policy: Policy) -> None:
        """Call this once the policy is bound to its spaces."""
        content, weights, own = self.content, self.content["model"], policy.model.state_dict()
        if spaces := content["spaces"]:
            self._compare_spaces(policy, space_from_dict(spaces["observation"]), space_from_dict(spaces["action"]))
        critics = [{key for key in side if key.startswith("critic.")} for side in (own, weights)]
        if not all(critics):
            weights = {key: weights[key] for key in weights.keys() - critics[1]} | {key: own[key] for key in critics[0]}
        load_module(policy.model, weights, "model")
        policy.origin = content.get("origin", {})
        for name in (*_SCALERS, *policy.companions):
            if name in content and getattr(policy, name, None) is not None:
                load_module(getattr(policy, name), content[name], name)
        warn_of_dropped_scales(policy, content)
        if hasattr(policy, "target_model"):
            move_target(policy.get_submodule("target_model"), policy.model)

    def _compare_spaces(self, policy: Policy, observations: Any, actions: Any) -> None:
        if encoding_of(ObservationLayout(observations)) != encoding_of(policy.observations):
            self._refuse(f"it observes {observations}, not {policy.observations.space}. Use an env like its own.")
        if (theirs := true_bounds(actions)) != (ours := true_bounds(policy.actions.space)):
            logging.getLogger("ding_like").warning(
                "%s acts in %s, and is stretched to %s here. To keep its actions, train it with this env's bounds as "
                "data.action_low and data.action_high.",
                *(self.path, theirs, ours),
            )
