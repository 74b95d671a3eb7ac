"""What self-play reaches: `python benchmarks/selfplay.py [CONFIG]... [--seeds 0-2] [--set KEY=VALUE]...`

Each run has one core. Its last policy plays 1,000 fresh games against each opponent, with the seats rotated. In the
matrix game, the figure is the chance of move 0, averaged over the pool's snapshots.

No policy trains against `minimax` or `win_or_block`. The script does not check these targets:

- `tictactoe_selfplay` loses at most 1% of its games to `random`, and at most 2% to `minimax`.
- `connect_four_selfplay` wins 95% against `random`, and 60% against `win_or_block`.
- `three_player_nim_selfplay` has a higher return than a random player in each seat, judged by 95% intervals.

The matrix game's equilibrium plays move 0 with a chance of 0.375. That config took six trials on seeds 10 to 12, and is
sensitive to its settings.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import torch
from harness import print_table
from learning import seed_range

from ding_like.config import load_config
from ding_like.recipes import train
from ding_like.tools.battle import fight

GAMES = 1000
OPPONENTS = {
    "tictactoe_selfplay": ("random", "dizoo.games:minimax"),
    "tictactoe_rainbow_selfplay": ("random", "dizoo.games:minimax"),
    "connect_four_selfplay": ("random", "dizoo.games:win_or_block"),
    "three_player_nim_selfplay": ("random",),
    "matrix_game_selfplay": (),
}
LEAGUES = []


def keep_league(league):
    LEAGUES.append(league)
    return lambda ctx: None


def counts(figures: dict) -> str:
    return f"{figures['wins']}/{figures['draws']}/{figures['losses']}"


def returns_by_seat(result: dict) -> str:
    return ", ".join("{:.2f} to {:.2f}".format(*seat["return_interval"]) for seat in result["by_seat"].values())


def average_strategy() -> str:
    seats = np.eye(2, dtype=np.float32)
    logits = torch.tensor(np.array([policy.exploit(seats)["logit"] for policy in LEAGUES[-1].snapshots.values()]))
    return "row {:.3f}, column {:.3f}".format(*logits.softmax(2)[:, :, 0].mean(0))


def measure(config: str, seed: int, overrides: list[str]) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        settings = [f"seed={seed}", f"exp_name={run}", "runtime.threads=1", "runtime.progress=false", *overrides]
        train(load_config(config, [*settings, "middleware=[{use: '__main__:keep_league'}]"]))
        rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
        elo = [row["elo"] for row in rows if "elo" in row]
        figures = {"Seconds": f"{rows[-1]['time']:.0f}"}
        if config == "matrix_game_selfplay":
            return figures | {"The pool's chance of move 0": average_strategy()}
        figures["Elo, by quarters"] = ", ".join(f"{elo[(len(elo) - 1) * part // 4]:.0f}" for part in range(5))
        for opponent in OPPONENTS[config]:
            result = fight(str(run / "ckpt/final.pth.tar"), opponent, games=GAMES, seed=seed)
            figures[f"Wins/draws/losses against {opponent.rpartition(':')[2]}"] = counts(result)
    if config == "three_player_nim_selfplay":
        chance = fight("random", "random", ["env.type=three_player_nim"], games=GAMES, seed=seed)
        figures |= {"Return by seat, 95%": returns_by_seat(result), "A random player's": returns_by_seat(chance)}
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=list(OPPONENTS))
    parser.add_argument("--seeds", default="0-2", help="a range, ends included")
    parser.add_argument("--set", action="append", default=[], dest="overrides", metavar="KEY=VALUE")
    options = parser.parse_args()
    for config in options.configs:
        runs = {seed: measure(config, seed, options.overrides) for seed in seed_range(options.seeds)}
        names = list(next(iter(runs.values())))
        print_table([config, *names], ([f"Seed {seed}", *figures.values()] for seed, figures in runs.items()))


if __name__ == "__main__":
    main()
