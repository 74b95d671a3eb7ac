"""One class for each algorithm that learns from an env."""

from typing import Unpack

from torch import nn

from ding_like.api import keywords as kw
from ding_like.api.agent import OnlineAgent
from ding_like.api.signatures import with_keywords
from ding_like.config.files.overrides import Overrides


class PPO(OnlineAgent):
    """Proximal policy optimisation, for discrete or continuous actions. A good first choice if the env is fast."""

    algorithm = "ppo"

    @with_keywords
    def __init__(
        self,
        env: object,
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.PPOKeywords],
    ) -> None:
        super().__init__(env, eval_env=eval_env, model=model, overrides=overrides, **settings)


class A2C(OnlineAgent):
    """Advantage actor-critic, for discrete or continuous actions."""

    algorithm = "a2c"

    @with_keywords
    def __init__(
        self,
        env: object,
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.A2CKeywords],
    ) -> None:
        super().__init__(env, eval_env=eval_env, model=model, overrides=overrides, **settings)


class RecurrentPPO(OnlineAgent):
    """PPO with memory, for partially observed envs."""

    algorithm = "recurrent_ppo"

    @with_keywords
    def __init__(
        self,
        env: object,
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.RecurrentPPOKeywords],
    ) -> None:
        super().__init__(env, eval_env=eval_env, model=model, overrides=overrides, **settings)


class IMPALA(OnlineAgent):
    """An actor-critic that corrects for stale data with V-trace, for discrete or continuous actions."""

    algorithm = "impala"

    @with_keywords
    def __init__(
        self,
        env: object,
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.IMPALAKeywords],
    ) -> None:
        super().__init__(env, eval_env=eval_env, model=model, overrides=overrides, **settings)


class DQN(OnlineAgent):
    """Deep Q-learning, for discrete actions. By default it is double and dueling, with 3-step returns."""

    algorithm = "dqn"

    @with_keywords
    def __init__(
        self,
        env: object,
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.DQNKeywords],
    ) -> None:
        super().__init__(env, eval_env=eval_env, model=model, overrides=overrides, **settings)


class C51(OnlineAgent):
    """DQN that learns a distribution of returns. Set `v_min` and `v_max` to the range of discounted returns."""

    algorithm = "c51"

    @with_keywords
    def __init__(
        self,
        env: object,
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.C51Keywords],
    ) -> None:
        super().__init__(env, eval_env=eval_env, model=model, overrides=overrides, **settings)


class Rainbow(OnlineAgent):
    """C51 with prioritised replay and noisy, dueling heads."""

    algorithm = "rainbow"

    @with_keywords
    def __init__(
        self,
        env: object,
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.C51Keywords],
    ) -> None:
        super().__init__(env, eval_env=eval_env, model=model, overrides=overrides, **settings)


class QRDQN(OnlineAgent):
    """DQN that learns fixed quantiles of the return."""

    algorithm = "qrdqn"

    @with_keywords
    def __init__(
        self,
        env: object,
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.QuantileKeywords],
    ) -> None:
        super().__init__(env, eval_env=eval_env, model=model, overrides=overrides, **settings)


class IQN(OnlineAgent):
    """DQN that learns the return's quantile function."""

    algorithm = "iqn"

    @with_keywords
    def __init__(
        self,
        env: object,
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.QuantileKeywords],
    ) -> None:
        super().__init__(env, eval_env=eval_env, model=model, overrides=overrides, **settings)


class R2D2(OnlineAgent):
    """DQN with memory, which replays sequences."""

    algorithm = "r2d2"

    @with_keywords
    def __init__(
        self,
        env: object,
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.R2D2Keywords],
    ) -> None:
        super().__init__(env, eval_env=eval_env, model=model, overrides=overrides, **settings)


class SAC(OnlineAgent):
    """Soft actor-critic, for bounded continuous actions. A good first choice if the env is slow."""

    algorithm = "sac"

    @with_keywords
    def __init__(
        self,
        env: object,
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.SACKeywords],
    ) -> None:
        super().__init__(env, eval_env=eval_env, model=model, overrides=overrides, **settings)


class DiscreteSAC(OnlineAgent):
    """Soft actor-critic, for discrete actions."""

    algorithm = "discrete_sac"

    @with_keywords
    def __init__(
        self,
        env: object,
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.DiscreteSACKeywords],
    ) -> None:
        super().__init__(env, eval_env=eval_env, model=model, overrides=overrides, **settings)


class DDPG(OnlineAgent):
    """Deep deterministic policy gradient, for bounded continuous actions."""

    algorithm = "ddpg"

    @with_keywords
    def __init__(
        self,
        env: object,
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.DDPGKeywords],
    ) -> None:
        super().__init__(env, eval_env=eval_env, model=model, overrides=overrides, **settings)


class TD3(OnlineAgent):
    """DDPG with twin critics, a delayed actor and smoothed targets."""

    algorithm = "td3"

    @with_keywords
    def __init__(
        self,
        env: object,
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.DDPGKeywords],
    ) -> None:
        super().__init__(env, eval_env=eval_env, model=model, overrides=overrides, **settings)
