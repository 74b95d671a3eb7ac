"""From the steps of games to each player's own transitions."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ding_like.envs.games.manager import GameResult
from ding_like.league.referee import Referee, join
from ding_like.rollout import roll_out
from ding_like.utils.batch import Batch
from ding_like.utils.errors import EnvError
from ding_like.utils.state import State
from ding_like.utils.tree import Columns, tree_map


class Ending(NamedTuple):
    made: int
    """How many env steps the collection had made by then."""
    lineup: list[int]
    result: GameResult


class Collection(NamedTuple):
    batches: dict[int, Batch]
    """By player. The rows of one seat in one game stand together, in time order."""
    endings: list[Ending]
    env_steps: int


class Recorder:
    """A transition runs from a seat's move to its next turn, or to its leaving. Until then the move waits here."""

    def __init__(self, referee: Referee, patience: int) -> None:
        """`patience` is the number of steps for which a player may get no transition."""
        self.referee, self.games, self.patience = referee, referee.games, patience
        self.waiting: dict[int, Columns] = {}

    def collect(self, wanted: Mapping[int, int], train_iter: int) -> Collection:
        """Play until each of these players has at least so many transitions."""
        count, missing, steps = self.games.env_num, dict(wanted), 0
        pieces: dict[int, list[Columns]] = {number: [] for number in wanted}
        endings, last_gain = list[Ending](), dict.fromkeys(wanted, 0)
        while short := [number for number in missing if missing[number] > 0]:
            span = max(-(-missing[number] // self._most_moves(number)) for number in short)
            settled, ended = self._play(span, train_iter)
            endings += [ending._replace(made=steps * count + ending.made) for ending in ended]
            steps += span
            for number, columns in settled.items():
                pieces[number].append(columns)
                missing[number], last_gain[number] = missing[number] - len(columns["reward"]), steps
            for number in short:
                if steps - last_gain[number] > self.patience:
                    raise EnvError(
                        f"{self.referee.seating.players[number].name} completed no move in {self.patience:,} steps. "
                        "See that its seat gets turns, or raise env.max_eval_episode_steps."
                    )
        return Collection({number: _in_order(parts) for number, parts in pieces.items()}, endings, steps * count)

    def _most_moves(self, number: int) -> int:
        """In one step, in any line-up. A guess that is too high only costs another, shorter rollout."""
        return self.games.env_num * (1 if self.games.turn_based else self.referee.seating.most_seats(number))

    def _play(self, steps: int, train_iter: int) -> tuple[dict[int, Columns], list[Ending]]:
        games, referee = self.games, self.referee
        referee.time, referee.moves, first_ids = 0, {}, games.episode_ids
        rollout = roll_out(games, referee.act, steps, ("lineup", "to_move"))
        played, shape = rollout.batch.arrays, (games.env_num, steps, len(games.seats))
        next_to_move = np.concatenate([played["to_move"].reshape(shape)[:, 1:], games.to_move[:, None]], 1)
        settles = next_to_move | (played["terminated"] | played["truncated"]).reshape(shape)
        # For each env, time and seat, the first time from then on at which the seat learns what came of its move.
        times = np.where(settles, np.arange(steps)[:, None], steps)
        settled_at = np.minimum.accumulate(times[:, ::-1], 1)[:, ::-1]
        settled = {}
        for number in sorted({*self.waiting, *referee.moves}):
            parts = referee.moves.get(number, [])
            for part in parts:
                part["collect_train_iter"] = np.full(len(part["time"]), train_iter)
            if (old := self.waiting.pop(number, None)) is not None:
                # An inexact resume, or the script, may have ended the game that a move belongs to.
                parts = [_take(old, old["env_data_id"] // shape[2] == first_ids[old["table"]]), *parts]
            moves = join(parts)
            when = settled_at[moves["table"], moves["time"], moves["seat"]]
            if (is_open := when == steps).any():
                self.waiting[number] = _take(moves, is_open) | {"time": np.zeros(is_open.sum(), np.int64)}
            if not is_open.all():
                settled[number] = self._with_outcomes(moves, moves["table"] * steps + when, ~is_open, played)
        referee.moves, lineups = {}, played["lineup"].reshape(shape)
        endings = [
            Ending(made, lineups[result.env, (made - 1) // shape[0]].tolist(), result)
            for made, result in rollout.endings
        ]
        return settled, endings

    def _with_outcomes(self, moves: Columns, rows: np.ndarray, kept: np.ndarray, played: Columns) -> Columns:
        """`rows` has the place in `played` of each move's outcome."""
        by_seat = {seat: np.flatnonzero(kept & (moves["seat"] == seat)) for seat in np.unique(moves["seat"]).tolist()}
        order = np.concatenate(list(by_seat.values()))
        columns = _take({key: column for key, column in moves.items() if key not in ("table", "time")}, order)
        views = (_take(played["next_obs"][self.games.seats[seat].name], rows[own]) for seat, own in by_seat.items())
        names = ("reward", "terminated", "truncated", *self.games.extras)
        outcomes = {key: played[key][rows[order], columns["seat"]] for key in names}
        return columns | outcomes | {"next_obs": join(list(views))}

    def state_dict(self) -> State:
        return {"referee": self.referee.state_dict(), "waiting": self.waiting}

    def load_state_dict(self, state: State) -> None:
        self.referee.load_state_dict(state["referee"])
        self.waiting = tree_map(np.array, dict(state["waiting"]))


def _take(columns: Columns, rows: np.ndarray) -> Columns:
    return tree_map(lambda leaf: leaf[rows], columns)


def _in_order(parts: list[Columns]) -> Batch:
    columns = join(parts)
    return Batch.wrap(_take(columns, np.lexsort((columns["episode_step"], columns["env_data_id"]))))
