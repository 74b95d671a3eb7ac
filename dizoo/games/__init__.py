"""Small games in PettingZoo's forms, and scripted players for its board games. They need the `games` extra."""

from dizoo.games.matrix_game import MatrixGame
from dizoo.games.nim import ThreePlayerNim
from dizoo.games.scripted import minimax, win_or_block

__all__ = ["MatrixGame", "ThreePlayerNim", "minimax", "win_or_block"]
