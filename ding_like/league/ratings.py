"""Elo ratings, and the record of who beat whom."""

import math

from ding_like.utils.state import State

FIRST_RATING = 1000.0
_FORGETTING = 0.02
"""A recent score rests on about the last 50 games."""


def elo_update(first: float, second: float, score: float, k: float = 32.0) -> tuple[float, float]:
    """Return both players' Elo ratings after one game.

    Args:
        first: The first player's rating.
        second: The second player's rating.
        score: The first player's result: 1 for a win, 0.5 for a draw, 0 for a loss.
        k: The most points by which one game can change a rating.
    """
    change = k * (score - 1 / (1 + 10 ** ((second - first) / 400)))
    return first + change, second - change


def score_of(ours: float, theirs: float) -> float:
    """Equal returns may differ by rounding, as seats add their rewards in different orders."""
    return 0.5 if math.isclose(ours, theirs, rel_tol=1e-12, abs_tol=1e-12) else float(ours > theirs)


class Standings:
    """The ratings of a league's players, and their results, by name.

    `payoff[a][b]` counts a's wins, draws and losses against b. A new frozen opponent takes over the learner's
    results since the one before it.
    """

    def __init__(self, learner: str, k: float) -> None:
        self.learner, self.k = learner, k
        self.elo = {learner: FIRST_RATING}
        self.payoff: dict[str, dict[str, list[int]]] = {learner: {}}
        self.recent: dict[str, float] = {}
        """The learner's mean score against each opponent in recent games."""

    def enter(self, name: str) -> None:
        self.elo[name], self.recent[name] = FIRST_RATING, 0.5

    def enter_frozen(self, name: str) -> None:
        self.elo[name], self.recent[name] = self.elo[self.learner], 0.5
        self.payoff[name], self.payoff[self.learner] = self.payoff[self.learner], {}

    def remove(self, name: str) -> None:
        del self.elo[name], self.recent[name], self.payoff[name]
        for row in self.payoff.values():
            row.pop(name, None)

    def record(self, opponent: str, score: float, is_anchor: bool) -> None:
        """An anchor's rating stays, so that the others mean the same all through a run."""
        self.elo[self.learner], theirs = elo_update(self.elo[self.learner], self.elo[opponent], score, self.k)
        if not is_anchor:
            self.elo[opponent] = theirs
        self.payoff[self.learner].setdefault(opponent, [0, 0, 0])[int(2 - 2 * score)] += 1
        self.recent[opponent] += _FORGETTING * (score - self.recent[opponent])

    def state_dict(self) -> State:
        return {"elo": self.elo, "payoff": self.payoff, "recent": self.recent}

    def load_state_dict(self, state: State) -> None:
        self.elo, self.payoff, self.recent = dict(state["elo"]), dict(state["payoff"]), dict(state["recent"])
