"""One class for each algorithm that learns from logged data."""

import os
from typing import Unpack

from torch import nn

from ding_like.api import keywords as kw
from ding_like.api.agent import OfflineAgent
from ding_like.api.signatures import with_keywords
from ding_like.config.files.overrides import Overrides


class BC(OfflineAgent):
    """Behaviour cloning. If the data's actions are discrete, it trains as `DiscreteBC`."""

    algorithm = "bc"

    @with_keywords
    def __init__(
        self,
        data: str | os.PathLike[str],
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.BCKeywords],
    ) -> None:
        super().__init__(data, eval_env=eval_env, model=model, overrides=overrides, **settings)


class DiscreteBC(OfflineAgent):
    """Behaviour cloning of discrete actions."""

    algorithm = "discrete_bc"

    @with_keywords
    def __init__(
        self,
        data: str | os.PathLike[str],
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.OfflineKeywords],
    ) -> None:
        super().__init__(data, eval_env=eval_env, model=model, overrides=overrides, **settings)


class IQL(OfflineAgent):
    """Implicit Q-learning, for continuous actions."""

    algorithm = "iql"

    @with_keywords
    def __init__(
        self,
        data: str | os.PathLike[str],
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.IQLKeywords],
    ) -> None:
        super().__init__(data, eval_env=eval_env, model=model, overrides=overrides, **settings)


class CQL(OfflineAgent):
    """Conservative Q-learning. If the data's actions are discrete, it trains as `DiscreteCQL`."""

    algorithm = "cql"

    @with_keywords
    def __init__(
        self,
        data: str | os.PathLike[str],
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.CQLKeywords],
    ) -> None:
        super().__init__(data, eval_env=eval_env, model=model, overrides=overrides, **settings)


class DiscreteCQL(OfflineAgent):
    """Conservative Q-learning, for discrete actions."""

    algorithm = "discrete_cql"

    @with_keywords
    def __init__(
        self,
        data: str | os.PathLike[str],
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.DiscreteCQLKeywords],
    ) -> None:
        super().__init__(data, eval_env=eval_env, model=model, overrides=overrides, **settings)


class TD3BC(OfflineAgent):
    """TD3 with a term that keeps the actor near the logged actions."""

    algorithm = "td3_bc"

    @with_keywords
    def __init__(
        self,
        data: str | os.PathLike[str],
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.TD3BCKeywords],
    ) -> None:
        super().__init__(data, eval_env=eval_env, model=model, overrides=overrides, **settings)


class DOGE(OfflineAgent):
    """TD3 that keeps the actor within a learned distance of the data."""

    algorithm = "doge"

    @with_keywords
    def __init__(
        self,
        data: str | os.PathLike[str],
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.TD3BCKeywords],
    ) -> None:
        super().__init__(data, eval_env=eval_env, model=model, overrides=overrides, **settings)


class MOPP(OfflineAgent):
    """Plans each action, using models of the env and of the logged behaviour that it learns from the data."""

    algorithm = "mopp"

    @with_keywords
    def __init__(
        self,
        data: str | os.PathLike[str],
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.MOPPKeywords],
    ) -> None:
        super().__init__(data, eval_env=eval_env, model=model, overrides=overrides, **settings)


class DMIL(OfflineAgent):
    """Imitates a few demonstrations, helped by learned dynamics and a discriminator."""

    algorithm = "dmil"

    @with_keywords
    def __init__(
        self,
        data: str | os.PathLike[str],
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.BCKeywords],
    ) -> None:
        super().__init__(data, eval_env=eval_env, model=model, overrides=overrides, **settings)


class H2O(OfflineAgent):
    """Learns from logged data and an imperfect simulator: `eval_env`, unless the config has a `simulator`."""

    algorithm = "h2o"

    @with_keywords
    def __init__(
        self,
        data: str | os.PathLike[str],
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: Unpack[kw.H2OKeywords],
    ) -> None:
        super().__init__(data, eval_env=eval_env, model=model, overrides=overrides, **settings)
