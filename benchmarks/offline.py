"""Returns of the offline algorithms: `python benchmarks/offline.py [WORK]... [--seeds 0-2] [--set KEY=VALUE]...`

No run sees the env: its last policy plays 1,000 fresh episodes. A figure is the median seed's mean return, with the 95%
interval of that mean. `imitation` and `dmil` read the expert files of the imitation and Stable Baselines repositories
from the folder `--data`. `--only NAME` keeps the rows whose names begin so.

The networks are 64x64 or smaller, and d3rlpy gets our settings. Two episodes are too few for either DMIL or BC, which
have the same loss and budget there, so the seed decides which is ahead. H2O's simulator has doubled gravity. On H2O's
data, IQL and TD3+BC keep the settings that they have for the mixed data, and SAC is not tuned for the simulator.
"""

import argparse
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from harness import HERE, Run, peer_python, timed
from learning import seed_range
from offline_data import FOLDER, episode_returns, half_trained_pendulum, kept, mixed_pendulum, returns_of

from ding_like.config import load_config
from ding_like.config.files.saving import to_plain
from ding_like.data import Dataset, load_dataset, offline_data_save_type
from ding_like.envs import BatchedEnvManager
from ding_like.recipes import train
from dizoo.classic_control import BatchedPendulum

QUIET = ("env.n_evaluator_episode=0", "runtime.threads=1", "runtime.progress=false")
Row = tuple[str, Callable[[int, Sequence[str]], np.ndarray]]
"""A name, and what gives the episodes' returns for a seed and some overrides."""


def ours(config: str, settings: Sequence[str], seed: int, overrides: Sequence[str]) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        train(load_config(config, [*QUIET, *settings, f"seed={seed}", f"exp_name={folder}/run", *overrides]))
        return episode_returns(Path(folder, "run/ckpt/final.pth.tar"), seed=seed)


def run_d3rlpy(config: str, overrides: Sequence[str], folder: str) -> Run:
    """Train on the mixed data with a config's settings, and leave `policy.pt` in the folder."""
    columns = load_dataset(mixed_pendulum()).columns
    arrays = {"observations": "obs", "actions": "action", "rewards": "reward", "timeouts": "truncated"}
    np.savez(Path(folder, "data.npz"), **{theirs: columns[name] for theirs, name in arrays.items()})
    job = {"config": to_plain(load_config(config, overrides)), "data": "data.npz", "policy": "policy.pt"}
    Path(folder, "job.json").write_text(json.dumps(job))
    return timed([peer_python("d3rlpy"), str(HERE / "runners" / "d3rlpy_runner.py"), "job.json"], folder)


def d3rlpy(config: str, seed: int, overrides: Sequence[str]) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        run_d3rlpy(config, [f"seed={seed}", *overrides], folder)
        actor, env = torch.jit.load(Path(folder, "policy.pt")), BatchedEnvManager(BatchedPendulum(), 1000)
    return returns_of(lambda obs: {"action": actor(torch.tensor(obs)).numpy(force=True) / 2}, env, seed)


def on(config: str, data: Path, *settings: str) -> Callable[[int, Sequence[str]], np.ndarray]:
    return partial(ours, config, [f"data.path={data}", *settings])


def the_data(path: Path) -> Row:
    return f"The data of {path.name}", lambda *_: load_dataset(path).returns


def imitation(folder: Path) -> Iterator[Row]:
    files = ("imitation/cartpole_final.npz", "imitation/pendulum_final.npz", "stable-baselines/expert_pendulum.npz")
    for path in map(folder.joinpath, files):
        yield the_data(path)
        yield f"BC on {path.name}", on("cartpole_bc" if "cartpole" in path.name else "pendulum_bc", path)


def mixed(_folder: Path) -> Iterator[Row]:
    yield the_data(path := mixed_pendulum())
    for name in ("bc", "td3_bc", "iql", "cql", "doge", "mopp"):
        yield f"pendulum_{name}", on(f"pendulum_{name}", path)
    for name in ("td3_bc", "iql", "cql"):
        yield f"d3rlpy {name}", partial(d3rlpy, f"pendulum_{name}")


def h2o(_folder: Path) -> Iterator[Row]:
    yield the_data(path := half_trained_pendulum())
    yield "pendulum_h2o", on("pendulum_h2o", path)
    yield "The simulator alone: SAC", partial(ours, "pendulum_sac", ["env.kwargs.g=20"])
    for name in ("td3_bc", "iql", "cql"):
        yield f"The data alone: {name}", on(f"pendulum_{name}", path)


def dmil(folder: Path) -> Iterator[Row]:
    def first_two(path: Path) -> None:
        whole = load_dataset(folder / "stable-baselines/expert_pendulum.npz")
        offline_data_save_type(Dataset.from_columns(whole.take(range(whole.episode_starts[2])).arrays), path)

    yield the_data(path := kept(FOLDER / "two_episodes_demos.hdf5", first_two))
    yield "pendulum_dmil", on("pendulum_dmil", path)
    alike = "policy.learn.loss=mse", "policy.learn.batch_size=128", "max_train_iter=5000"
    yield "pendulum_bc, with the same loss and budget", on("pendulum_bc", path, *alike)


WORKS = {work.__name__: work for work in (imitation, mixed, h2o, dmil)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", default=list(WORKS), help=", ".join(WORKS))
    parser.add_argument("--seeds", default="0-2", help="a range, ends included")
    parser.add_argument("--set", action="append", default=[], dest="overrides", metavar="KEY=VALUE")
    parser.add_argument("--only", action="append", default=[], metavar="NAME")
    parser.add_argument("--data", type=Path, default=HERE.parents[1] / "shared" / "data")
    options = parser.parse_args()
    print(f"| Work | Policy | Median return | Seeds {options.seeds} |\n|---|---|---|---|")
    for work in options.works:
        for name, play in WORKS[work](options.data):
            if name.startswith(tuple(options.only) or ""):
                runs = [play(seed, options.overrides) for seed in seed_range(options.seeds)]
                median, each = sorted(runs, key=np.mean)[len(runs) // 2], ", ".join(f"{run.mean():.1f}" for run in runs)
                interval = 1.96 * median.std(ddof=1) / len(median) ** 0.5
                print(f"| {work} | {name} | {median.mean():.1f} ± {interval:.1f} | {each} |", flush=True)


if __name__ == "__main__":
    main()
