"""A number of games between two sides, with the seats rotated."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ding_like.envs.games.manager import GameManager, GameResult
from ding_like.league.players import Player, PlayerLike, PolicyPlayer, RandomPlayer, as_player
from ding_like.league.ratings import score_of
from ding_like.league.referee import Referee
from ding_like.league.seating import Seating, lineup_of, read_teams, team_returns
from ding_like.rollout import evaluate
from ding_like.utils.errors import ConfigError
from ding_like.utils.streams import derive_seed, random_stream
from ding_like.utils.tree import Columns, Tree, tree_map

_A, _B = 0, 1
_Z = 1.959964
"""For 95% intervals."""


@dataclass(frozen=True)
class MatchResult:
    """The result of `play_match`, from the first side's point of view. Each array has one entry for each game."""

    returns: np.ndarray
    """The first side's return. For a team, it is the mean over the team's seats."""
    scores: np.ndarray
    """1 if the first side had the highest return, 0.5 if it tied for the highest, and otherwise 0."""
    seats: np.ndarray
    """The name of the first side's seat. For a team, the names are joined by `+`."""
    lengths: np.ndarray
    """The number of steps."""
    distinct_games: int
    """How many different games were played."""
    cut_games: int
    """How many games were stopped at the step limit."""
    measures: Sequence[Mapping[str, float]] = ()
    """For each game, the metrics that `info_keys` names. For a team, each is the mean over its seats."""

    def summary(self) -> dict[str, Any]:
        """Return the match's statistics as a dict.

        | Key | Meaning |
        |---|---|
        | `games`, `wins`, `draws`, `losses` | Numbers of games |
        | `score`, `score_interval` | The mean score, where a draw is a half, and its 95% Wilson interval |
        | `return_mean`, `return_interval` | The mean return, and its 95% normal interval |
        | `by_seat` | The figures above for each seat or team |
        | `distinct_games`, `cut_games` | The attributes of those names |

        The intervals mean little if `distinct_games` is small, as it is when two deterministic sides repeat one game.
        """
        by_seat = {name: self._statistics(self.seats == name) for name in dict.fromkeys(self.seats.tolist())}
        counts = {"distinct_games": self.distinct_games, "cut_games": self.cut_games}
        return self._statistics(np.ones(len(self.scores), bool)) | counts | {"by_seat": by_seat}

    def _statistics(self, rows: np.ndarray) -> dict[str, Any]:
        scores, returns = self.scores[rows], self.returns[rows]
        mean, count = float(returns.mean()), len(scores)
        margin = _Z * float(returns.std(ddof=1)) / math.sqrt(count) if count > 1 else None
        return {
            "games": count,
            **{name: int((scores == score).sum()) for name, score in (("wins", 1), ("draws", 0.5), ("losses", 0))},
            "score": float(scores.mean()),
            "score_interval": wilson_interval(float(scores.mean()), count),
            "return_mean": mean,
            "return_interval": None if margin is None else [mean - margin, mean + margin],
        }


def wilson_interval(share: float, count: int) -> list[float]:
    """Draws narrow the true spread of a score, so with them this errs on the wide side."""
    pull = _Z**2 / count
    margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return [min(1.0, max(0.0, (share + pull / 2 + sign * margin) / (1 + pull))) for sign in (-1, 1)]


class _Rotation(Seating):
    def __init__(self, players: Sequence[Player], games: GameManager, teams: list[list[int]]) -> None:
        self.players, self._envs, self._teams = dict(enumerate(players)), games.env_num, teams

    def place(self, env: int, game: int) -> int:
        """Evaluation gives the envs the games in this order, so the first side has each team equally often."""
        return game * self._envs + env

    def lineup(self, env: int, game: int) -> list[int]:
        count = len(self._teams)
        return lineup_of(self._teams, [_A if team == self.place(env, game) % count else _B for team in range(count)])


class _RandomOpenings(Referee):
    """The sides are asked all the same, so that a recurrent one remembers the opening."""

    def __init__(self, games: GameManager, seating: Seating, steps: int, random_player: RandomPlayer) -> None:
        super().__init__(games, seating)
        self._steps, self._random_player = steps, random_player

    def act(self, obs: Tree) -> Columns:
        assert isinstance(obs, dict)
        output = super().act(obs)
        opening = self.games.to_move & (self.games.episode_steps[:, None] < self._steps)
        for seat, rows in zip(self.games.seats, opening.T, strict=True):
            if rows.any():
                view = tree_map(lambda leaf, rows=rows: leaf[rows], obs[seat.name])
                output["action"][seat.name][rows] = self._random_player.act(view, seat)["action"]
        return output


def play_match(
    first: PlayerLike,
    second: PlayerLike,
    games: GameManager,
    count: int,
    *,
    seed: int = 0,
    teams: Sequence[Sequence[str]] | None = None,
    random_moves: int = 0,
    step_cap: int = 10_000,
) -> MatchResult:
    """Play a number of games between two sides, and return the first side's results.

    The first side takes each seat or team in turn, and the second side plays all the others. If all seats form one
    team, the second side never plays, and only the returns are informative.

    Args:
        first: A policy's `eval_mode` or `collect_mode`, a policy from `load_policy`, `"random"`, or a scripted player
            as a function or an import path. A policy must fit every seat.
        second: The opponent, in any of the same forms.
        games: The games to play in.
        count: The number of games.
        seed: Seeds the games and the players.
        teams: Lists of the names of seats that play together.
        random_moves: The number of random steps that open each game.
        step_cap: A game that reaches this many steps is scored by each seat's return so far.
    """
    if not isinstance(games, GameManager):
        raise ConfigError(f"play_match takes a GameManager, but was given a {type(games).__name__}.")
    if count < 1:
        raise ConfigError(f"A match has one game or more, not {count}.")
    rng, grouped = random_stream(seed, "evaluator", "opponents"), read_teams(teams, games.seats)
    sides = [as_player(first, "The first side", rng), as_player(second, "The second side", rng)]
    for side in sides:
        if isinstance(side, PolicyPlayer) and side.kwargs == {} and side.policy.epsilon_greedy:
            raise ConfigError(f"{side.name} explores with `eps`, which a match does not have. Give its eval_mode.")
        side.sit_everywhere(games.seats)
        if side.policy is not None:
            games.adopt_bounds(side.policy.actions.space)
    rotation = _Rotation(sides, games, grouped)
    referee = _RandomOpenings(games, rotation, random_moves, RandomPlayer(rng))
    games.seed(derive_seed(seed, "evaluator", "games"))
    # A side that explores draws from the match's stream, so that a match leaves its training alone.
    own_noise = {side.policy: side.policy.act_noise for side in sides if side.policy is not None}
    try:
        for policy in own_noise:
            policy.act_noise = rng
        played = evaluate(games, referee.act, count, step_cap, derive_seed(seed, "evaluator", "globals"))
    finally:
        for policy, noise in own_noise.items():
            policy.act_noise = noise
    results = sorted(played.episodes, key=lambda result: rotation.place(result.env, result.number))
    return _match_result(results, grouped, [seat.name for seat in games.seats], played.cut)


def _match_result(results: list[GameResult], teams: list[list[int]], names: list[str], cut: int) -> MatchResult:
    returns, scores, seats, measures, distinct = [], [], [], [], set()
    for place, result in enumerate(results):
        totals = team_returns(teams, result.returns)
        returns.append(totals.pop(team := place % len(teams)))
        scores.append(score_of(returns[-1], max(totals, default=returns[-1])))
        seats.append("+".join(names[seat] for seat in teams[team]))
        measures.append(result.measures_of(teams[team]))
        distinct.add(hash(repr((team, result.moves, result.returns))))
    lengths = np.array([result.length for result in results])
    return MatchResult(np.array(returns), np.array(scores), np.array(seats), lengths, len(distinct), cut, measures)
