"""The building tutorial, as it stands in the docs, on several seeds: `python benchmarks/building.py [--seeds 0-4]`."""

import argparse
import contextlib
import io
import re
import tempfile

from harness import HERE, print_machine, print_table

from ding_like.tools.experiments.seed_list import seed_range


def row(seed: int) -> list[object]:
    page = (HERE.parent / "docs/tutorials/building.md").read_text(encoding="utf-8")
    code = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0].replace("    House,\n", f"    House, seed={seed},\n")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()):
        exec(code, names := {"__name__": "__main__"})
    scores = names["scores"]
    costs = [f"{each.cost_mean:.2f}" for each in (scores, scores.baseline)]
    return [seed, *costs, scores.difference["cost"], f"{scores.discomfort_mean:.2f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=seed_range, default="0-4")
    print_machine()
    print_table(["Seed", "Cost", "The rule's cost", "Difference", "Discomfort"], map(row, parser.parse_args().seeds))
