"""Games between several policies: collecting from them, a league of opponents, and ratings."""

from ding_like.league.league import League
from ding_like.league.match import MatchResult, play_match
from ding_like.league.ratings import elo_update
from ding_like.league.serial import BattleSampleSerialCollector, ISerialCollector
from ding_like.utils.registry import SERIAL_COLLECTOR_REGISTRY

__all__ = [
    "SERIAL_COLLECTOR_REGISTRY",
    "BattleSampleSerialCollector",
    "ISerialCollector",
    "League",
    "MatchResult",
    "elo_update",
    "play_match",
]
