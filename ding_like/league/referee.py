"""Asks the players for their moves, in one call for each policy at each step."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ding_like.envs.games.manager import GameManager
from ding_like.league.players import Player
from ding_like.league.seating import Seating
from ding_like.utils.errors import EnvError
from ding_like.utils.tree import Tree, tree_map


class Referee:
    """`act` is what the rollout loop and evaluation take. The moves of players that record gather in `moves`."""

    def __init__(self, games: GameManager, seating: Seating) -> None:
        self.games, self.seating = games, seating
        shape = games.env_num, len(games.seats)
        self.game_ids = np.full(games.env_num, -1, np.int64)
        self.lineups, self.turns = np.zeros(shape, np.int64), np.zeros(shape, np.int32)
        self.memory = np.zeros((*shape, max(player.state_size for player in seating.players.values())), np.float32)
        self.moves: dict[int, list[dict[str, Tree]]] = {}
        self.time, self._most_rows = 0, shape[0] * (1 if games.turn_based else shape[1])
        self._idle = {seat.name: seat.actions.sample(np.random.default_rng(0), shape[0]) for seat in games.seats}

    def seat_new_games(self) -> None:
        games = self.games
        if games.episode_ids is self.game_ids:
            return
        new = np.flatnonzero(games.episode_ids != self.game_ids)
        if len(new):
            self.lineups = self.lineups.copy()  # The rollout holds the old one.
            self.lineups[new] = [self.seating.lineup(table, games.game_number(table)) for table in new.tolist()]
            self.turns[new], self.memory[new] = 0, 0
        self.game_ids = games.episode_ids

    def act(self, obs: Mapping[str, Tree]) -> dict[str, Any]:
        self.seat_new_games()
        to_move, waiting = self.games.to_move, dict[int, dict[int, list[int]]]()
        seats, tables = np.nonzero(to_move.T)
        for player, seat, table in zip(
            self.lineups[tables, seats].tolist(), seats.tolist(), tables.tolist(), strict=True
        ):
            waiting.setdefault(player, {}).setdefault(seat, []).append(table)
        actions = {name: idle.copy() for name, idle in self._idle.items()}
        for number, places in waiting.items():
            player = self.seating.players[number]
            for together in [places] if player.policy is not None else ({seat: places[seat]} for seat in places):
                self._ask(number, player, together, obs, actions)
        self.turns += to_move
        self.time += 1
        return {"action": actions, "lineup": self.lineups.copy(), "to_move": to_move}

    def _ask(
        self,
        number: int,
        player: Player,
        places: dict[int, list[int]],
        obs: Mapping[str, Tree],
        actions: dict[str, Any],
    ) -> None:
        """`places` has, for each seat, the tables at which the player is to move in it."""
        parts = [(self.games.seats[seat], np.array(tables)) for seat, tables in places.items()]
        views = [tree_map(lambda leaf, rows=rows: leaf.take(rows, 0), obs[seat.name]) for seat, rows in parts]
        view = views[0] if len(views) == 1 else join(views)
        tables = parts[0][1] if len(parts) == 1 else np.concatenate([rows for _, rows in parts])
        seats = np.repeat(list(places), [len(rows) for rows in places.values()])
        state = {"state": self.memory[tables, seats, : player.state_size]} if player.state_size else {}
        try:
            output = player.act_within(view, parts[0][0], len(tables), self._most_rows, **state)
        except EnvError as error:
            if "allows no action" not in str(error):
                raise
            raise EnvError(
                f"{' or '.join(seat.name for seat, _ in parts)} is to move, but its action mask allows nothing. End "
                "the game there, skip its turn, or allow a move that passes."
            ) from None
        if state:
            self.memory[tables, seats, : player.state_size] = output["next_state"]
        start = 0
        for seat, rows in parts:
            actions[seat.name][rows] = output["action"][start : start + len(rows)]
            start += len(rows)
        if player.records and player.policy is not None:
            move = {"obs": view, "table": tables, "seat": seats, "time": np.full(len(tables), self.time)}
            move["env_data_id"] = self.game_ids[tables] * len(self.games.seats) + seats
            move["episode_step"] = self.turns[tables, seats]
            self.moves.setdefault(number, []).append(move | {key: output[key] for key in player.policy.recorded})

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("game_ids", "lineups", "turns", "memory")}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name in self.state_dict():
            setattr(self, name, np.array(state[name]))


def join(trees: list[Tree]) -> Tree:
    return tree_map(lambda *leaves: np.concatenate(leaves), *trees)
