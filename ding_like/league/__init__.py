"""Games between several policies: collecting from them, a league of opponents, and ratings."""

from typing import TYPE_CHECKING

from ding_like.lazy import lazy_exports

if TYPE_CHECKING:
    from ding_like.compat.battle_collector import BattleSampleSerialCollector, ISerialCollector
    from ding_like.league.league import League
    from ding_like.league.match import MatchResult, play_match
    from ding_like.league.ratings import elo_update
    from ding_like.utils.registry import SERIAL_COLLECTOR_REGISTRY
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "SERIAL_COLLECTOR_REGISTRY",
    "BattleSampleSerialCollector",
    "ISerialCollector",
    "League",
    "MatchResult",
    "elo_update",
    "play_match",
]
