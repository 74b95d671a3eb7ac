"""Refusing what cannot be spread over processes."""

from ding_like.config.schema.runtime import RuntimeConfig
from ding_like.policy.base import Policy
from ding_like.utils.errors import ConfigError


def check_algorithm(kind: type[Policy], runtime: RuntimeConfig) -> None:
    if runtime.collectors and kind.data_spec.offline:
        raise ConfigError("An offline run collects nothing. Remove runtime.collectors; runtime.learners does apply.")
    if runtime.collectors and runtime.free_running and kind.data_spec.on_policy:
        raise ConfigError(
            "runtime.free_running needs an algorithm that learns from replay, such as impala, dqn or rainbow. To let "
            "an on-policy one collect while it learns, set runtime.policy_lag=1."
        )
    if runtime.learners > 1 and not kind.splits_batches:
        raise ConfigError(f"{kind.__name__} cannot split a batch among learners. Remove runtime.learners.")


def refuse_kind(what: str) -> ConfigError:
    return ConfigError(f"{what} runs in one process. Remove runtime.collectors and runtime.learners.")
