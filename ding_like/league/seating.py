"""Which player takes which seat of a game."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from ding_like.envs.games.drivers import Seat
from ding_like.league.players import Player, PlayerLike, as_player
from ding_like.utils.errors import ConfigError, did_you_mean
from ding_like.utils.state import State


class Seating(ABC):
    """Knows its `players` by number, and gives each new game a line-up: one number for each seat."""

    players: dict[int, Player]

    @abstractmethod
    def lineup(self, env: int, game: int) -> Sequence[int]:
        """Return the line-up for the game of this number in this env."""

    def most_seats(self, number: int) -> int:
        """Return the most seats of one game that this recording player may hold."""
        raise NotImplementedError


class FixedSeating(Seating):
    """The same players in every game. One that is given for several seats, as a policy's view may be, counts once."""

    def __init__(self, given: Sequence[PlayerLike], seats: Sequence[Seat], rng: np.random.Generator) -> None:
        if not isinstance(given, list | tuple) or len(given) != len(seats):
            count = f"{len(given)} players were" if isinstance(given, list | tuple) else "no list of players was"
            raise ConfigError(
                f"The game has {len(seats)} seats ({', '.join(seat.name for seat in seats)}), but {count} given. "
                "Give one for each seat; one may hold several."
            )
        self.players, self.rng, self._lineup = {}, rng, []
        numbers: dict[tuple[int, type, bool], int] = {}
        for place, (each, seat) in enumerate(zip(given, seats, strict=True)):
            player = as_player(each, f"Player {place}", rng)
            identity = (id(player.policy or each), type(each), player.records)
            self._lineup.append(number := numbers.setdefault(identity, place))
            self.players.setdefault(number, player).sit(seat)

    def lineup(self, env: int, game: int) -> Sequence[int]:
        return self._lineup

    def most_seats(self, number: int) -> int:
        return self._lineup.count(number)

    def state_dict(self) -> State:
        return {"rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: State) -> None:
        self.rng.bit_generator.state = state["rng"]


def read_teams(named: Sequence[Sequence[str]] | None, seats: Sequence[Seat]) -> list[list[int]]:
    """Return each team's seats by index."""
    names = [seat.name for seat in seats]
    listed = names if named is None else [name for team in named for name in team]
    for name in listed:
        if name not in names:
            raise ConfigError(f"league.teams names '{name}', which is no seat of the game.{did_you_mean(name, names)}")
    if sorted(listed) != sorted(names) or not all(named or ()):
        raise ConfigError(f"league.teams must name each of {', '.join(names)} once, and have no empty team.")
    return [[names.index(name) for name in team] for team in named or [[name] for name in names]]


def lineup_of(teams: Sequence[Sequence[int]], players: Sequence[int]) -> list[int]:
    """Spread one player for each team over the seats."""
    by_seat = {seat: player for team, player in zip(teams, players, strict=True) for seat in team}
    return [by_seat[seat] for seat in range(len(by_seat))]


def team_returns(teams: Sequence[Sequence[int]], returns: Sequence[float]) -> list[float]:
    return [sum(returns[seat] for seat in team) / len(team) for team in teams]
