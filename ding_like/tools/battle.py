"""Playing two sides against each other, for `ding-like battle`."""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ding_like.config.checks.section import validate_section
from ding_like.config.files.overrides import parse_overrides
from ding_like.config.keys import SchemaKeys
from ding_like.config.problems import Problems
from ding_like.config.schema import LeagueConfig
from ding_like.config.tree import dotted, leaves, lookup
from ding_like.envs import create_game_manager
from ding_like.league import MatchResult, play_match
from ding_like.league.players import PolicyPlayer
from ding_like.paths import anchored
from ding_like.recipes.trained.saved import SavedPolicy
from ding_like.recipes.trained.saved_env import env_name, env_section, require_trained_env
from ding_like.utils.errors import ConfigError
from ding_like.utils.streams import derive_seed

_MOST_GAMES_AT_ONCE = 64
_UNTRAINED = SavedPolicy(Path(), {}, {})
logger = logging.getLogger("ding_like")


class _Side(NamedTuple):
    name: str
    player: PolicyPlayer | str
    saved: SavedPolicy = _UNTRAINED


def fight(
    first: str,
    second: str,
    overrides: Sequence[str] = (),
    games: int = 100,
    seed: int = 0,
    random_moves: int = 0,
    sample: bool = False,
) -> dict[str, Any]:
    """Play games that neither training nor its evaluations have seen, and return the first side's results."""
    given, sides = _read_overrides(overrides), [_open_side(name, sample) for name in (first, second)]
    host = next((side.saved for side in sides if side.saved.plays_a_game), _UNTRAINED)
    env_keys = given.get("env", {})
    if host is _UNTRAINED and not env_keys.keys() & {"env_id", "type"}:
        raise ConfigError("Neither side was trained on a game, so name one: add env.env_id=classic/tictactoe-v3, say.")
    torch.set_num_threads(host.threads)
    env_cfg = env_section(host, env_keys, "evaluator")
    problems = Problems()
    section = {"teams": lookup(host.content, ("league", "teams"), None)} | given.get("league", {})
    league: Any = validate_section(LeagueConfig, section, ("league",), SchemaKeys(), problems)
    problems.raise_any()
    options = {"teams": league.teams, "random_moves": random_moves, "step_cap": env_cfg["max_eval_episode_steps"]}
    env_cfg["evaluator_env_num"] = min(games, _MOST_GAMES_AT_ONCE)
    with contextlib.closing(create_game_manager(env_cfg, "evaluator")) as envs:
        require_trained_env(host, env_keys, lambda role: envs.description)
        match = play_match(
            sides[0].player, sides[1].player, envs, games, seed=derive_seed(seed, "scoring", "battle"), **options
        )
    _check_variety(match, random_moves)
    if league.teams is not None and len(league.teams) == 1:
        logger.warning("All seats are one team, so %s never plays and every game is a draw. Read the return.", second)
    return {"a": sides[0].name, "b": sides[1].name, "env": env_name(env_cfg), **match.summary()}


def _check_variety(match: MatchResult, random_moves: int) -> None:
    """Say so if the figures do not measure the sides."""
    games, by_chance = len(match.scores), int((match.lengths <= random_moves).sum())
    if by_chance == games:
        raise ConfigError(f"Every game ended within --random-moves {random_moves}, so neither side moved. Lower it.")
    if by_chance:
        logger.warning("%d of the %d games ended before either side moved. Lower --random-moves.", by_chance, games)
    # Games that repeat by chance are still independent draws, so only the lack of any variety spoils an interval.
    if match.distinct_games == len(set(match.seats)) < games / 2:
        logger.warning(
            "Only %d of the %d games differ, one for each seat, so the intervals mean nothing. Vary the games with "
            "--random-moves 2, or with --sample if a side is a stochastic policy.",
            *(match.distinct_games, games),
        )


def _read_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    given = parse_overrides(overrides, SchemaKeys().text)
    for key, _ in leaves(given):
        if len(key) < 2 or (key[0] != "env" and key[:2] != ("league", "teams")):
            option = f" Use the option --{key[0]}." if key[0] in ("seed", "games") else ""
            raise ConfigError(f"battle takes only keys under env, and league.teams, not '{dotted(key)}'.{option}")
    return given


def _open_side(name: str, sample: bool) -> _Side:
    path = Path(name).expanduser()
    if name == "random" or (":" in name and not anchored(path).exists()):
        return _Side(name, name)
    saved = SavedPolicy.open(path)
    policy, name = saved.rebuild_with({}), str(saved.checkpoint)
    explores = sample and not policy.epsilon_greedy
    return _Side(name, PolicyPlayer(name, policy, {} if explores else None), saved)


def describe(result: Mapping[str, Any]) -> str:
    rows = {"All seats": result, **{f"As {name}": figures for name, figures in result["by_seat"].items()}}
    lines = [f"{result['a']} against {result['b']}, on {result['env']}"]
    for name, row in rows.items():
        low, high = row["score_interval"]
        lines.append(
            f"{name + ':':<{max(map(len, rows)) + 1}} {row['wins']:,} wins, {row['draws']:,} draws, {row['losses']:,} "
            f"losses. Score {row['score']:.3f} (95%: {low:.3f} to {high:.3f}), mean return {row['return_mean']:.3g}"
        )
    if result["cut_games"]:
        lines.append(
            f"{result['cut_games']:,} games reached env.max_eval_episode_steps, and were scored by the returns so far."
        )
    return "\n".join(lines)
