"""The agents that learn values from the data alone."""

import math
from typing import Any

from gymnasium import spaces
from torch import Tensor

from ding_like.agents.offline.arguments import count
from ding_like.agents.offline.policy_agent import ACTOR, CRITICS, TARGETS, PolicyAgent, Role
from ding_like.policy.offline.cql import CQLPolicy, DiscreteCQLPolicy
from ding_like.policy.offline.doge import DOGEPolicy
from ding_like.policy.offline.iql import IQLPolicy
from ding_like.policy.offline.td3_bc import TD3BCPolicy
from ding_like.policy.optim import move_target
from ding_like.policy.replay import ReplayPolicy
from ding_like.utils.errors import ConfigError

_TD3_ROLES = {"q": CRITICS._replace(suffix="_critic"), "p": ACTOR._replace(suffix="_actor")}
_TD3_KEYS = TARGETS | {
    "policy_noise": "learn.noise_sigma",
    "update_actor_freq": "learn.actor_update_freq",
    "noise_clip": "learn.noise_range.max",
    "alpha": "learn.alpha",
}
SOFT_ROLES = {"q": CRITICS, "p": ACTOR, "alpha": Role("_alpha"), "alpha_prime": Role("_lagrange")}


class _TD3Agent(PolicyAgent):
    def _settings(self) -> dict[str, Any]:
        if not 0 <= (clip := self._arguments["noise_clip"]) < math.inf:
            raise ConfigError(f"noise_clip should be finite and at least 0, but is {clip!r}.")
        return super()._settings() | {"obs_norm": True, "learn.noise_range.min": -clip}


class TD3BCAgent(_TD3Agent):
    """TD3+BC (Fujimoto and Gu, 2021). Its roles are `q` (two critics) and `p`.

    States are standardised with the data's statistics at the first `train_step`, and clipped to ±10.

    Args:
        policy_noise: The standard deviation of the noise on the next action.
        update_actor_freq: Updates of the critics for each update of the actor.
        noise_clip: The largest size of that noise.
        alpha: The weight of the critic's value against staying near the data.
    """

    _name, _algorithm, _roles, _keys = "td3_bc", TD3BCPolicy, _TD3_ROLES, _TD3_KEYS

    def __init__(
        self,
        policy_noise: float = 0.2,
        update_actor_freq: int = 2,
        noise_clip: float = 0.5,
        alpha: float = 2.5,
        **kwargs: object,
    ) -> None:
        super().__init__(locals(), **kwargs)


class DOGEAgent(_TD3Agent):
    """DOGE (Li et al., 2023): TD3+BC with a learned distance from the data.

    The first four arguments and the standardisation of states are those of `TD3BCAgent`. The roles are `q` (two
    critics), `p` and `distance` (three layers of 256, learning rate 1e-3).

    Args:
        N: Actions drawn for each row, to fit the distance.
        initial_lambda: The initial weight of the distance.
        lambda_lr: The learning rate of that weight.
        train_d_steps: Updates after which the distance is fixed.
    """

    _name, _algorithm = "doge", DOGEPolicy
    _roles = _TD3_ROLES | {"distance": Role("_distance", "distance_hidden_size_list", rate=1e-3, widths=(256,) * 3)}
    _keys = _TD3_KEYS | {"N": "learn.num_actions"}
    _keys |= {name: f"learn.{name}" for name in ("initial_lambda", "lambda_lr", "train_d_steps")}

    def __init__(
        self,
        policy_noise: float = 0.2,
        update_actor_freq: int = 2,
        noise_clip: float = 0.5,
        alpha: float = 2.5,
        N: int = 20,
        initial_lambda: float = 5,
        lambda_lr: float = 0.0003,
        train_d_steps: int = 100000,
        **kwargs: object,
    ) -> None:
        super().__init__(locals(), **kwargs)


class IQLAgent(PolicyAgent):
    """Implicit Q-learning (Kostrikov et al., 2022). Its roles are `v`, `q` (two critics) and `p`.

    Args:
        temperature: Multiplies the advantage in the weight of a logged action.
        expectile: How far a state's value leans from the mean of its logged actions (0.5) to the best (1).
        cosine_decay_steps: Updates over which the actor's learning rate falls to 0.
    """

    _name, _algorithm = "iql", IQLPolicy
    _roles = {"q": CRITICS, "p": ACTOR} | {"v": Role("_value", "value_hidden_size_list")}
    _keys = TARGETS | {"temperature": "learn.temperature", "expectile": "learn.expectile"}

    def __init__(
        self,
        temperature: float = 2.0,
        expectile: float = 0.8,
        *,
        cosine_decay_steps: int | None = None,
        **kwargs: object,
    ) -> None:
        super().__init__(locals(), **kwargs)

    def _settings(self) -> dict[str, Any]:
        settings, key = super()._settings(), ACTOR.rate_key
        if (steps := self._arguments["cosine_decay_steps"]) is not None:
            settings[key] = {"type": "cosine", "start": settings[key], "end": 0}
            settings[key]["decay"] = count("cosine_decay_steps", steps)
        return settings


class CQLAgent(PolicyAgent):
    """Conservative Q-learning (Kumar et al., 2020).

    The roles are `q` (two critics) and `p` (learning rate 1e-4). `optimizers` also takes `alpha` and `alpha_prime`
    (both 1e-4).

    With discrete actions it is double DQN with the exact penalty. Its only role is then one `q`, and its only own
    argument is `conservative_weight`.

    Args:
        conservative_weight: The weight of the penalty on values outside the data.
        n_action_samples: Actions drawn for the penalty from each source.
        lagrange: Learn a further factor of the penalty.
        alpha_threshold: The gap in value above which that factor rises.
        soft_q_backup: Add the entropy bonus to the critics' target.
    """

    _name = "cql"
    _algorithm: type[ReplayPolicy] = CQLPolicy
    _roles = {name: role._replace(rate=1e-4) for name, role in SOFT_ROLES.items()} | {"q": CRITICS}
    _keys = TARGETS | {
        "conservative_weight": "learn.min_q_weight",
        "n_action_samples": "learn.num_actions",
        "lagrange": "learn.with_lagrange",
        "alpha_threshold": "learn.lagrange_thresh",
        "soft_q_backup": "learn.with_q_entropy",
    }

    def __init__(
        self,
        conservative_weight: float = 5.0,
        n_action_samples: int = 10,
        lagrange: bool = False,
        alpha_threshold: float = 10.0,
        soft_q_backup: bool = False,
        **kwargs: object,
    ) -> None:
        super().__init__(locals(), **kwargs)

    def _get_modules(self) -> Any:
        if isinstance(self._action_space, spaces.Discrete):
            if self._arguments["lagrange"] or self._arguments["soft_q_backup"]:
                raise ConfigError("lagrange and soft_q_backup are for continuous actions. Leave them out.")
            self._algorithm = DiscreteCQLPolicy
            self._roles = {"q": Role("", "model.encoder_hidden_size_list")}
            self._keys = {"conservative_weight": "learn.min_q_weight"}
        return super()._get_modules()

    def _settings(self) -> dict[str, Any]:
        if self._algorithm is CQLPolicy:
            return super()._settings() | {"learn.alpha": 1.0}
        # That policy moves its target in part at each update, or wholly at some. `_optimize_step` does the rest.
        share = self._update_rate if self._update_freq == 1 else 0.0
        targets = {"learn.target_update_freq": None, "learn.target_theta": share}
        return super()._settings() | targets | {"model.dueling": False, "model.head_layer_num": 0}

    def _batchable_steps(self) -> float:
        if self._algorithm is CQLPolicy or self._update_freq == 1:
            return super()._batchable_steps()
        return min(super()._batchable_steps(), -(self._policy.update_count + 1) % self._update_freq)

    def _optimize_step(self, batch: dict[str, Tensor]) -> dict[str, Any]:
        metrics, policy, period = super()._optimize_step(batch), self._policy, self._update_freq
        if isinstance(policy, DiscreteCQLPolicy) and period > 1 and policy.update_count % period == 0:
            move_target(policy.target_model, policy.model, self._update_rate)
        return metrics
