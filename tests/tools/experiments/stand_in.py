"""Leaves the files of a run of 100 steps whose evaluations rise to 100 times the discount, without importing torch.

`orders.json` may give, by a folder's name, "fail", "lag" (wait at half way until stopped) or "interrupt" (the parent).
"""

import json
import os
import select
import signal
import sys
from pathlib import Path

command, _, source, *overrides = sys.argv[1:]
given = dict(each.split("=", 1) for each in overrides)
folder = Path(source if command == "resume" else given["exp_name"].strip('"'))
with Path("calls.jsonl").open("a") as calls:
    calls.write(json.dumps(given | {"command": command, "source": source, "folder": folder.name}) + "\n")
order = json.loads(Path("orders.json").read_text()).get(folder.name) if Path("orders.json").exists() else None
if order == "fail":
    sys.exit("Error: the env is on fire.")

discount = float(given.get("policy.discount_factor", 0.99))
(folder / "snapshot").mkdir(exist_ok=True)
(folder / "snapshot" / "00000000.pt").touch()
config = {"exp_name": str(folder), "policy": {"discount_factor": discount}, "runtime": {"threads": 1}}
(folder / "config.yaml").write_text(json.dumps(config))
rows = [{"kind": "train", "env_step": 90, "loss": 1}]  # Ahead of the evaluations, as when those run apart.
steps = (0, 50) if order else (0, 50, 100)
rows += [{"kind": "eval", "env_step": x, "episode_return_mean": discount * x, "cost_mean": 1 - discount} for x in steps]
(folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
print("at work", flush=True)
if order == "interrupt":
    os.kill(os.getppid(), signal.SIGTERM)
if order and not select.select([0], [], [], 30)[0]:
    sys.exit("Error: nobody stopped this run.")
(folder / "result.json").write_text(json.dumps({"stop_reason": "interrupted" if order else "max_env_step"}))
sys.exit(143 if order else 0)
