"""Run folders written by hand, and a stand-in for the training process."""

import json
import sys
from pathlib import Path

from ding_like.tools.experiments import jobs


def write_run(folder, points, seed=0, stop_reason="max_env_step", rows=(), axis="env_step", **config):
    """`points` are the evaluations, as {step: value}."""
    folder = Path(folder)
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(json.dumps({"exp_name": str(folder), "seed": seed, **config}))
    evaluations = [{"kind": "eval", "time": x / 10, axis: x, "episode_return_mean": y} for x, y in points.items()]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in (*rows, *evaluations)))
    if stop_reason:
        (folder / "result.json").write_text(json.dumps({"stop_reason": stop_reason}))


def write_group(folder, finals, **config):
    for seed, final in enumerate(finals):
        write_run(f"{folder}/seed{seed}", {0: 0, 100: final}, seed, **config)


def use_stand_in(monkeypatch):
    monkeypatch.setattr(jobs, "WORKER", (sys.executable, "-I", "-S", str(Path(__file__).with_name("stand_in.py"))))
    monkeypatch.setattr(jobs, "_SECONDS_PER_POLL", 0.01)


def calls():
    """Return the settings of each command that the stand-in was given."""
    return [json.loads(line) for line in Path("calls.jsonl").read_text().splitlines()]
