"""Scripted players for PettingZoo's tic-tac-toe and Connect Four."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

_LINES = [sum(1 << cell for cell in line) for line in ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 4, 8), (2, 4, 6))]
_LINES += [0b1001001 << column for column in range(3)]
_ROWS, _COLUMNS = 6, 7


def minimax(obs: Mapping[str, Any], rng: np.random.Generator) -> int:
    """Play perfect tic-tac-toe, choosing at random among equally good moves."""
    ours, theirs = (
        int(plane.ravel().astype(int) @ (1 << np.arange(9))) for plane in np.moveaxis(obs["observation"], 2, 0)
    )
    values = _move_values(ours, theirs)
    return int(rng.choice([cell for cell, value in values.items() if value == max(values.values())]))


@functools.cache
def _move_values(ours: int, theirs: int) -> dict[int, int]:
    """For each free cell, what playing it is worth to the side to move. A side's cells are the bits of a number."""
    values = {}
    for cell in range(9):
        if not (ours | theirs) >> cell & 1:
            after = ours | 1 << cell
            wins = any(after & line == line for line in _LINES)
            values[cell] = 1 if wins else -max(_move_values(theirs, after).values(), default=0)
    return values


def win_or_block(obs: Mapping[str, Any], rng: np.random.Generator) -> int:
    """In Connect Four, win at once if it can, else block a win that threatens at once, else play at random."""
    board, legal = obs["observation"], np.flatnonzero(obs["action_mask"]).tolist()
    landing = (_ROWS - 1 - board.sum((0, 2))).tolist()
    for side in (board[..., 0].tolist(), board[..., 1].tolist()):
        if urgent := [column for column in legal if _makes_four(side, landing[column], column)]:
            return int(rng.choice(urgent))
    return int(rng.choice(legal))


def _makes_four(pieces: list[list[int]], row: int, column: int) -> bool:
    def run(down: int, right: int) -> int:
        count, y, x = 0, row + down, column + right
        while 0 <= y < _ROWS and 0 <= x < _COLUMNS and pieces[y][x]:
            count, y, x = count + 1, y + down, x + right
        return count

    return any(run(down, right) + run(-down, -right) >= 3 for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)))
