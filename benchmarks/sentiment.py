"""What the sentiment configs reach: `python benchmarks/sentiment.py [CONFIG]... [--seed 0] [--set KEY=VALUE]...`

Each is trained through the command line. Its best checkpoint, and the model that it began with, then continue the 200
prompts of dizoo/sentiment/held_out.txt, which neither training nor its evaluations have seen.

The prompts are model-written. The target is a rise in the probability of positive text: 0.25 for DPO, and 0.15 for the
others. Each config had one tuning run, on seed 10. The published figures are from seed 0 alone, with
`--set runtime.threads=1` on a busy machine.
"""

import argparse
import json
import tempfile
import time

from learning import ding_like

CONFIGS = [f"sentiment_{name}" for name in ("dpo", "ipo", "ppo", "grpo")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=CONFIGS)
    parser.add_argument("--seed", default="0")
    parser.add_argument("--set", action="append", default=[], dest="overrides", metavar="KEY=VALUE")
    options = parser.parse_args()
    print("| Config | Minutes | Positive probability | KL | Words | Distinct bigrams |\n|---|---|---|---|---|---|")
    for config in options.configs:
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            ding_like("train", config, f"exp_name={folder}/run", f"seed={options.seed}", *options.overrides)
            minutes, prompts = (time.perf_counter() - start) / 60, "env.eval_prompts=dizoo.sentiment:held_out.txt"
            after = json.loads(ding_like("eval", f"{folder}/run", prompts, "--seed", options.seed, "--json"))
        before = after["start"]
        cells = [config, f"{minutes:.1f}", f"{before['score']:.3f} to {after['score']:.3f}", f"{after['kl']:.2f}"]
        cells += [f"{after[key]:.3g} ({after[key] / before[key]:.0%})" for key in ("words", "distinct_bigrams")]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
