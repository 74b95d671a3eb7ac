"""The kinds of run, and what each needs of a config. Nothing here imports torch; each kind's `Recipe` does."""

from collections.abc import Mapping
from contextlib import suppress

from ding_like.config.classes import find_policy
from ding_like.config.kinds.base import RunKind
from ding_like.config.kinds.language import Language
from ding_like.config.kinds.offline import Offline
from ding_like.config.kinds.online import Online, SelfPlay
from ding_like.config.outlines import resolve_outline
from ding_like.utils.errors import ConfigError
from ding_like.utils.registry import Registry

__all__ = ["RUN_KINDS", "Language", "Offline", "Online", "RunKind", "SelfPlay", "kind_of"]

RUN_KINDS = Registry("kind of run")
RUN_KINDS.register("online")(Online)
RUN_KINDS.register("offline")(Offline)
RUN_KINDS.register("self_play")(SelfPlay)
RUN_KINDS.register("language")(Language)


def kind_of(tree: Mapping[str, object]) -> type[RunKind]:
    """Return the kind that was registered last among those that match."""
    with suppress(ConfigError):  # Validation reports it.
        find_policy(dict(tree), resolve_outline)  # Imports `policy.import_names`, which may register a kind.
    kinds: list[type[RunKind]] = [RUN_KINDS.get(name) for name in RUN_KINDS]
    return next(kind for kind in reversed(kinds) if kind.matches(tree))
