"""Asks the players for their moves, in one call for each policy at each step."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from ding_like.envs.games.drivers import Seat
from ding_like.envs.games.manager import GameManager
from ding_like.league.players import Player
from ding_like.league.seating import Seating
from ding_like.utils.errors import NoLegalActionError
from ding_like.utils.state import State
from ding_like.utils.tree import Columns, Tree, tree_map


class _SeatGroup:
    """Seats whose observations and actions have the same form, and so fit in one array, seat after seat."""

    obs: Columns | np.ndarray
    actions: np.ndarray

    def __init__(self, seats: Sequence[Seat], own: list[int], envs: int) -> None:
        self.seats, self._envs = [seats[number] for number in own], envs
        self._idle = np.concatenate([seat.actions.sample(np.random.default_rng(0), envs) for seat in self.seats])
        self.row_of = np.zeros(len(seats) * envs, np.int64)
        """For each of its places, the row in those arrays."""
        self.row_of.reshape(-1, envs)[own] = np.arange(len(own) * envs).reshape(-1, envs)

    def begin(self, obs: Columns) -> dict[str, np.ndarray]:
        """Take a step's observations. Return each seat's part of `actions`, which is yet to be filled."""
        self.obs, self.actions = join([obs[seat.name] for seat in self.seats]), self._idle.copy()
        parts = self.actions.reshape(-1, self._envs, *self.actions.shape[1:])
        return {seat.name: part for seat, part in zip(self.seats, parts, strict=True)}


def _seat_groups(seats: Sequence[Seat], envs: int) -> list[_SeatGroup]:
    """Return the group of each seat."""
    forms = [
        (tree_map(attrgetter("shape", "dtype"), seat.observations.fields), seat.actions.kind, seat.actions.entries)
        for seat in seats
    ]
    firsts = [forms.index(form) for form in forms]
    groups = {first: _SeatGroup(seats, np.flatnonzero(np.equal(firsts, first)).tolist(), envs) for first in set(firsts)}
    return [groups[first] for first in firsts]


class Referee:
    """`act` is what the rollout loop and evaluation take. The moves of players that record gather in `moves`."""

    def __init__(self, games: GameManager, seating: Seating) -> None:
        self.games, self.seating = games, seating
        shape = games.env_num, len(games.seats)
        self.game_ids = np.full(games.env_num, -1, np.int64)
        self.lineups, self.turns = np.zeros(shape, np.int64), np.zeros(shape, np.int32)
        self.memory = np.zeros((*shape, max(player.state_size for player in seating.players.values())), np.float32)
        self.moves: dict[int, list[Columns]] = {}
        self.time, self._most_rows = 0, shape[0] * (1 if games.turn_based else shape[1])
        self._groups = _seat_groups(games.seats, games.env_num)

    def seat_new_games(self) -> None:
        games = self.games
        if games.episode_ids is self.game_ids:
            return
        new = np.flatnonzero(games.episode_ids != self.game_ids)
        if len(new):
            self.lineups = self.lineups.copy()  # The rollout holds the old one.
            self.lineups[new] = [self.seating.lineup(env, games.game_number(env)) for env in new.tolist()]
            self.turns[new], self.memory[new] = 0, 0
        self.game_ids = games.episode_ids

    def act(self, obs: Tree) -> Columns:
        """`obs` has an entry for each seat."""
        assert isinstance(obs, dict)
        self.seat_new_games()
        to_move, count = self.games.to_move, self.games.env_num
        actions: dict[str, np.ndarray] = {}
        for group in dict.fromkeys(self._groups):
            actions |= group.begin(obs)
        # A place is a seat in one env, numbered seat after seat.
        places, waiting = np.flatnonzero(to_move.T), defaultdict[int, list[int]](list)
        for number, place in zip(self.lineups.T.ravel()[places].tolist(), places.tolist(), strict=True):
            waiting[number].append(place)
        for number, own in waiting.items():
            player = self.seating.players[number]
            if player.policy is not None and len(self._groups[0].seats) == len(self._groups):
                self._ask(number, player, np.array(own))
                continue
            shared = [self._groups[place // count] if player.policy is not None else place // count for place in own]
            for part in dict.fromkeys(shared):
                self._ask(number, player, np.array(own)[[each == part for each in shared]])
        self.turns += to_move
        self.time += 1
        return {"action": actions, "lineup": self.lineups.copy(), "to_move": to_move}

    def _ask(self, number: int, player: Player, places: np.ndarray) -> None:
        """The places are in one group and, unless the player is a policy, in one seat."""
        seats, envs = np.divmod(places, self.games.env_num)
        first = seats.item(0)
        group = self._groups[first]
        rows = group.row_of[places]
        view = tree_map(lambda leaf: leaf.take(rows, 0), group.obs)
        state = {"state": self.memory[envs, seats, : player.state_size]} if player.state_size else {}
        try:
            output = player.act_within(view, self.games.seats[first], len(rows), self._most_rows, **state)
        except NoLegalActionError:
            names = " or ".join(self.games.seats[seat].name for seat in np.unique(seats))
            raise NoLegalActionError(
                f"{names} is to move, but its action mask allows nothing. End the game there, skip its turn, or allow "
                "a move that passes."
            ) from None
        if state:
            self.memory[envs, seats, : player.state_size] = output["next_state"]
        group.actions[rows] = output["action"]
        if player.records and player.policy is not None:
            move = {"obs": view, "table": envs, "seat": seats, "time": np.full(len(envs), self.time)}
            move["env_data_id"] = self.game_ids[envs] * len(self.games.seats) + seats
            move["episode_step"] = self.turns[envs, seats]
            self.moves.setdefault(number, []).append(
                move | {key: output[key] for key in player.policy.data_spec.recorded}
            )

    def state_dict(self) -> State:
        return {name: getattr(self, name) for name in ("game_ids", "lineups", "turns", "memory")}

    def load_state_dict(self, state: State) -> None:
        for name in self.state_dict():
            setattr(self, name, np.array(state[name]))


def join(trees: list[Columns]) -> Columns:
    return tree_map(lambda *leaves: np.concatenate(leaves), *trees)
