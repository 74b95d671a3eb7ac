"""A stochastic actor beside a critic of states: the model of PPO, A2C and IMPALA."""

from collections.abc import Mapping
from typing import ClassVar

from torch import Tensor

from ding_like.policy.actors import Stochastic
from ding_like.policy.base import Policy
from ding_like.policy.interface import EVERY_KIND, ConfigT, count_rows
from ding_like.policy.model_checks import takes_mode
from ding_like.rl_utils.distributions import Distribution
from ding_like.rl_utils.masks import masked_logits
from ding_like.rl_utils.shapes import require_shape
from ding_like.spaces import ActionSpec
from ding_like.utils.state import State
from ding_like.utils.tree import Columns, TensorTree

HEADS_FORM = (
    "(logit, value), as a tuple or a dict: value is [B], and logit is [B, A] for discrete actions or (mu, sigma) for "
    "continuous ones."
)


class ActorValuePolicy(Policy[ConfigT]):
    """A model whose `forward` takes a `mode` is called as `VAC` is."""

    default_model = "vac"
    action_kinds = EVERY_KIND
    acting = Stochastic(with_logp=True)
    model_form = f"forward(obs) must return {HEADS_FORM}"
    reported_rates: ClassVar = {"cur_lr": "optimizer"}
    _managed: ClassVar[tuple[str, ...]] = ("model_takes_mode",)

    @classmethod
    def model_defaults(cls, actions: ActionSpec | None) -> State:
        return {} if actions is None else {"action_space": actions.head}

    def build(self) -> None:
        self.model_takes_mode = takes_mode(self.model)

    def check_model(self, obs: TensorTree) -> None:
        self.check_heads(self.heads(obs, "compute_actor_critic"), count_rows(obs))

    def check_heads(self, heads: Columns, rows: int) -> None:
        self.actions.check_logit(heads["logit"], rows)
        require_shape("value", heads["value"], rows)

    def heads(self, obs: TensorTree, mode: str) -> Columns:
        """Return `logit` and `value` [B] for preprocessed observations. One that `mode` leaves out may be None."""
        return self.as_heads(self.model(obs, mode=mode) if self.model_takes_mode else self.model(obs))

    def as_heads(self, output: Tensor | Mapping | tuple) -> Columns:
        if isinstance(output, Tensor):
            raise ValueError("the model must return (logit, value), not one tensor")
        logit, value = (output.get("logit"), output.get("value")) if isinstance(output, Mapping) else output
        return {"logit": self.actions.as_logit(logit), "value": None if value is None else value.flatten()}

    def network_output(self, obs: TensorTree) -> Columns:
        return {"logit": self.heads(self.preprocess(obs), "compute_actor")["logit"]}

    def actor_and_critic(self, batch: Columns) -> tuple[Distribution, Tensor]:
        """Return the distribution over the legal actions of each row of `batch["obs"]`, and its value [B]."""
        heads = self.heads(self.preprocess(batch["obs"]), "compute_actor_critic")
        return self.actions.distribution(masked_logits(heads["logit"], self.legal(batch["obs"]))), heads["value"]
