"""DPO beside TRL's, and batched trees: `python benchmarks/llm_speed.py [dpo] [trees] [--repeats 2]`.

`dpo` trains all weights of distilgpt2 in float32 on two cores, for one pass over 48 pairs in batches of 8. The loss is
of the first batch, for a policy that noise has moved from the reference. The speed leaves the first update out, and
counts the reference's passes. `trees` times 32 trees, each level in one batch, and with one node in each call.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
from harness import HERE, peer_python, print_machine, print_table, spread, timed

from ding_like import llm
from ding_like.framework import OfflineRLContext, task

MODEL, SCORER = "distilbert/distilgpt2", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
BATCH, UPDATES, TREES, CORES = 8, 6, 32, 2
ENDINGS = (
    " a real pleasure from the first minute to the last, and I would gladly recommend it to anyone.",
    " a waste of time and money, which left all of us tired and bored.",
)


def our_dpo(job: dict) -> dict[str, float]:
    problem, marks = llm.HFProblem(job["reference"], device="cpu"), []
    problem.load_pretrained(job["policy"])
    pairs = [llm.DPOStep(each.prefix, *map(problem.ended, ENDINGS)) for each in llm.read_pairs(job["pairs"])]
    algorithm = llm.DPO(problem, beta=0.1)
    with torch.no_grad():
        loss = algorithm.step(algorithm.collate_fn(pairs[:BATCH]))[0].item()
    with task.start(ctx=OfflineRLContext()):
        task.use(llm.PairFetcher(algorithm, pairs, BATCH))
        task.use(llm.LanguageLearner(algorithm, torch.optim.Adam(problem.parameters(), 1e-6, fused=True), BATCH))
        task.use(lambda ctx: marks.append(time.perf_counter()))
        task.run(max_step=UPDATES)
    return {"loss": loss, "speed": BATCH * (UPDATES - 1) / (marks[-1] - marks[0])}


def dpo(repeats: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        torch.manual_seed(0)
        problem = llm.HFProblem(MODEL, device="cpu")
        for weight in problem.parameters():
            weight.detach().add_(2e-3 * torch.randn_like(weight))
        problem.save_pretrained(Path(folder, "policy"))
        prompts = llm.read_prompts("dizoo.sentiment:prompts.txt")[: BATCH * UPDATES]
        pairs = ({"prompt": prompt, "chosen": ENDINGS[0], "rejected": ENDINGS[1]} for prompt in prompts)
        Path(folder, "pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))
        job = {"policy": "policy", "reference": MODEL, "pairs": "pairs.jsonl", "batch_size": BATCH, "updates": UPDATES}
        Path(folder, "job.json").write_text(json.dumps(job))
        commands = {
            "ding_like": [sys.executable, __file__, "--job", "job.json"],
            "TRL": [peer_python("trl"), str(HERE / "runners" / "trl_runner.py"), "job.json"],
        }
        runs = [[timed(command, folder, CORES).facts for command in commands.values()] for _ in range(repeats)]
    print_table(
        ["DPO", "Loss", "Pairs a second"],
        (
            [name, f"{own[0]['loss']:.6f}", spread((run["speed"] for run in own), 2)]
            for name, *own in zip(commands, *runs, strict=True)
        ),
    )


def one_at_a_time(method):
    return lambda *columns: [method(*([each] for each in row))[0] for row in zip(*columns, strict=True)]


def trees(repeats: int) -> None:
    torch.set_num_threads(CORES)
    scorer, prompts, rows = (
        llm.ClassifierScorer(SCORER, device="cpu"),
        llm.read_prompts("dizoo.sentiment:prompts.txt"),
        [],
    )
    as_configured = {"ppl_weight": 0, "combined_weight": 1, "response_weight": 0}
    for name, width, depth, reply, weights in (
        ("`sentiment_dpo`'s: 4 wide, 1 deep, no replies", 4, 1, 0, as_configured),
        ("2 wide, 2 deep, with replies and the whole reward", 2, 2, 20, {}),
    ):
        sampling = {"sampling": llm.Sampling(20), "target_sampling": llm.Sampling(reply)}
        batched, single = (llm.HFProblem(MODEL, scorer, lora={}, device="cpu", **sampling, **weights) for _ in range(2))
        for method in ("rollout_prompt_with_policy", "rollout_prompt_with_target", "reward"):
            setattr(single, method, one_at_a_time(getattr(single, method)))
        seconds: tuple[list[float], list[float]] = [], []
        for _ in range(repeats):
            for problem, own in zip((batched, single), seconds, strict=True):
                start = time.perf_counter()
                llm.ASTEnvironment(problem, prompts, width, depth).rollouts(range(TREES))
                own.append(time.perf_counter() - start)
        ratio = statistics.median(seconds[1]) / statistics.median(seconds[0])
        rows.append([name, *(spread(own, 1) for own in seconds), f"{ratio:.1f}"])
    print_table(["32 trees, of 20 tokens a text", "Batched, seconds", "One node at a time", "Ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", default=["dpo", "trees"])
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--job", type=Path, help="run our side of `dpo` once, in this process")
    options = parser.parse_args()
    if options.job:
        print(json.dumps(our_dpo(json.loads(options.job.read_text()))))
        return
    print_machine()
    for work in options.works:
        {"dpo": dpo, "trees": trees}[work](options.repeats)


if __name__ == "__main__":
    main()
