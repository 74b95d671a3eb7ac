"""Whole runs that train a language model."""

import json
import signal
from pathlib import Path

import pytest
import torch

from ding_like import llm
from ding_like.config import load_config
from ding_like.config.files.shipped import shipped_configs
from ding_like.framework import OnlineRLContext, task
from ding_like.utils import ConfigError, PipelineError, TrainingError
from tests.entry.support import command, refused, result_of, rows_of, snapshot_of, succeed, write_config
from tests.llm import tiny
from tests.llm.table import Table
from tests.recipes.same_run import differences

PROMPTS = [f"{first} {second}" for first in ("it", "a", "so", "was") for second in ("it", "a", "so", "was", "user")]
PAIRS = ("env.prompts=null", "env.scorer=null", "data.path=pairs.jsonl", "policy.learn.batch_size=5")
ONE_UPDATE = ("max_train_iter=1", "policy.collect.n_episode=2", "policy.learn.batch_size=64")


@pytest.fixture
def config():
    Path("prompts.txt").write_text("\n".join(PROMPTS))
    pairs = ({"prompt": prompt, "chosen": " so good", "rejected": " bad"} for prompt in PROMPTS)
    Path("pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    env = {"prompts": "prompts.txt", "scorer": "tests.llm.tiny:goodness", "reply_tokens": 2, "tree_depth": 2}
    policy = {
        "type": "dpo",
        "cuda": False,
        "model": {"name": tiny.saved("base")},
        "collect": {"n_episode": 8, "max_new_tokens": 4},
        "learn": {"learning_rate": 0.02},
        "eval": {"evaluator": {"eval_freq": 8}},
    }
    settings = {"exp_name": "run", "env": env | {"holdout": 0.2, "combined_weight": 1, "response_weight": -1}}
    return write_config(settings | {"policy": policy, "runtime": {"threads": 1, "progress": False}})


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["grpo", "dpo", "ipo", "llm_ppo"])
def test_each_algorithm_raises_the_score(kind, config):
    succeed("train", config, f"policy.type={kind}", "max_train_iter=30", "policy.learn.micro_batch_size=9")
    result = json.loads(succeed("eval", "run", "env.eval_prompts=prompts.txt", "--json"))
    assert result["score"] > result["start"]["score"] + 0.3 and result["kl"] > 0.3 and result["start"]["kl"] == 0
    first, *_, last = rows_of("run", "text")
    assert first["train_iter"] == 0 and last["train_iter"] == result_of("run")["train_iter"]
    assert len(last["samples"]) == 4 and last["samples"][0]["prompt"] in PROMPTS


def test_dpo_learns_from_a_file_of_pairs_and_the_baseline_reads_each_once(config, monkeypatch):
    read, original = [], llm.HFProblem.get_baseline_logprobs
    monkeypatch.setattr(
        llm.HFProblem, "get_baseline_logprobs", lambda *texts: read.extend(texts[2]) or original(*texts)
    )
    assert "at 12 updates" in succeed("train", config, *PAIRS, "max_train_iter=12")
    first, *_, last = rows_of("run", "text")
    assert first["training/loss"] == pytest.approx(0.693147) and last["training/loss"] < 0.55
    assert last["reward/reward_accuracies"] == 1 and result_of("run")["trained_env_step"] == 3 * 16
    assert len(read) == 2 * 20 and all(text.ids[-1] == 0 for text in read)


def assert_same(alone, resumed):
    expected, found = snapshot_of(alone), snapshot_of(resumed)
    del expected["logs"], found["logs"]
    assert differences(expected, found) == [] and rows_of(alone) == rows_of(resumed)
    for name in ("best", "final"):
        assert len({next(Path(run, "ckpt", name).glob("*.safetensors")).read_bytes() for run in (alone, resumed)}) == 1


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("settings", [("policy.type=grpo", "policy.model.lora=null"), ("policy.type=ipo", *PAIRS)])
def test_a_run_resumes_exactly(settings, config):
    Path("stopper.py").write_text(
        "import os\ndef stop(ctx):\n    if 'STOP' in os.environ and ctx.train_iter > 5: ctx.stop_reason = 'interrupted'"
    )
    start = ("train", config, *settings, "max_train_iter=14", "policy.learn.learning_rate.end=0")
    succeed(*start, "exp_name=alone")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STOP", "1")
        succeed(*start, "exp_name=stopped", "middleware=[{use: 'stopper:stop'}]")
    assert result_of("stopped")["train_iter"] < 12
    succeed("resume", "stopped")
    assert_same("alone", "stopped")


@pytest.mark.slow
def test_a_killed_run_resumes_exactly_in_a_new_process(config):
    Path("my_middleware.py").write_text((Path(__file__).parents[1] / "entry/user_files/my_middleware.py").read_text())
    start = ("train", config, "policy.type=llm_ppo", "max_train_iter=27", "runtime.snapshot_seconds=0")
    start += ("middleware=[{use: 'my_middleware:interrupt'}]",)
    succeed(*start, "exp_name=alone")
    command(*start, "exp_name=stopped", status=-signal.SIGKILL, STOP_WITH="SIGKILL", STOP_AT="96")
    assert command("resume", "stopped").stderr == ""
    assert_same("alone", "stopped")


def test_changed_data_is_noticed_on_resuming(config, caplog):
    succeed("train", config, *ONE_UPDATE)
    succeed("train", config, *PAIRS, "max_train_iter=1", "exp_name=pairs")
    assert "or another data.append_eos" in refused("resume", "pairs", "data.append_eos=false")
    for name in ("prompts.txt", "pairs.jsonl"):
        Path(name).write_text(Path(name).read_text().replace("user", "assistant"))
    succeed("resume", "run")
    assert "inexact. The prompts have changed" in caplog.text
    assert "began with other pairs" in refused("resume", "pairs")
    assert "cannot resume with it set to 4" in refused("resume", "run", "policy.model.lora.r=4")


def test_generated_text_stays_text(config, monkeypatch):
    text = "\x1b[2J\n[red]\u202e"
    monkeypatch.setattr(llm.HFProblem, "rollout_prompt_with_policy", lambda _, xs: [text] * len(xs))
    shown = succeed("train", config, "policy.type=llm_ppo", "max_train_iter=1") + succeed("eval", "run")
    assert repr(text) in shown and "\x1b" not in shown and Path("run/metrics.jsonl").read_text().isascii()
    assert rows_of("run", "text")[0]["samples"][0]["continuation"] == text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["policy.type=grpo", "policy.learn.beta=0.2"], "grpo has no policy.learn.beta"),
        (["policy.type=llm_ppo", "policy.collect.top_k=50"], "the model's own distribution"),
        (["env.tree_width=1"], "env.tree_width must be 2 or more"),
        (["env.tree_depth=40"], "over 1,000,000 nodes"),
        (["env.scorer=null"], "env.scorer is missing"),
        (["data.path=pairs.jsonl"], "Set either env.prompts"),
        ([*PAIRS, "policy.type=grpo"], "Only dpo and ipo"),
        ([*PAIRS, "max_env_step=5"], "would never end it"),
        (["policy.learn.lr=1"], "Did you mean 'policy.learn.learning_rate'"),
        (["env.prompts=missing.txt"], "Cannot read missing.txt"),
        (["policy.model.name=./missing"], "There is no folder ./missing"),
        (["policy.model=null"], "policy.model.name is missing"),
    ],
)
def test_a_wrong_config_is_refused_and_leaves_no_run(settings, message, config):
    assert message in refused("train", config, *settings)
    assert not Path("run/config.yaml").exists()


def run_task(*middleware, steps=30):
    with task.start(ctx=OnlineRLContext()):
        for each in middleware:
            task.use(each)
        task.run(max_step=steps)


def parts_of(problem):
    learner = llm.LanguageLearner(llm.DPO(problem), torch.optim.SGD(problem.parameters(), lr=1))
    return llm.TreeCollector(llm.ASTEnvironment(problem, ["x"], tree_depth=1), 4), learner


def test_a_scorer_that_always_ties_ends_the_run_and_so_does_a_lost_gradient():
    with pytest.raises(PipelineError, match="20 rollouts in a row gave DPO nothing"):
        run_task(*parts_of(Table(lambda texts: [0] * len(texts), ppl_weight=0)))
    (problem := Table()).logits.register_hook(lambda grad: grad * torch.nan)
    with pytest.raises(TrainingError, match="norm nan"):
        run_task(*parts_of(problem))
    assert not problem.logits.any()


def test_the_best_folder_holds_the_weights_that_were_evaluated_best():
    class Saving(Table):
        def save_pretrained(self, folder):
            Path(folder, "number").write_text(str(self.number))

    def evaluate(ctx):
        problem.number = ctx.train_iter = ctx.last_eval_iter = ctx.total_step
        ctx.eval_value = [1, 3, 2][ctx.total_step]

    run_task(evaluate, llm.PretrainedSaver(problem := Saving(), "out"), steps=3)
    assert {path.name: (path / "number").read_text() for path in Path("out/ckpt").iterdir()} == {
        "best": "1",
        "final": "2",
    }
    with pytest.raises(PipelineError, match="Put PretrainedSaver before the learner"):
        run_task(llm.prompt_evaluator(problem, ["x"]), *parts_of(problem), llm.PretrainedSaver(problem, "other"))


def test_the_figures_of_an_evaluation():
    problem = Table(lambda texts: [len(text) for text in texts], ppl_weight=0, response_weight=0)
    problem.rollout_prompt_with_policy = lambda xs: ["a b a b", "b a"]
    problem.kl_to_baseline = lambda *_: torch.tensor([1.0, 2.0])
    figures = llm.evaluate_prompts(problem, ["x", "y"])
    # The bigrams are ab, ba, ab and ba. The reward also counts each reply's four letters.
    expected = {"reward": 0.9, "score": 5, "score_std": 2, "kl": 1.5, "words": 3, "distinct_bigrams": 0.5}
    assert {key: figures[key] for key in expected} == pytest.approx(expected)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("name", [name for name in shipped_configs() if name.startswith("sentiment")])
def test_a_shipped_config_trains_a_tiny_model(name, config):
    small = ("policy.model.name=base", "env.scorer=tests.llm.tiny:goodness", "env.prompts=prompts.txt")
    small += ("policy.collect.max_new_tokens=3",)
    succeed("train", name, *small, "max_train_iter=2", "exp_name=run", "runtime.threads=1")
    assert result_of("run")["train_iter"] >= 2


@pytest.mark.slow
def test_the_real_models():
    cfg = load_config("sentiment_dpo")
    scorer = llm.ClassifierScorer(cfg.env.scorer, device="cpu")
    happy, sad, empty = scorer.score(["A wonderful film.", "A dull, dreadful film. " * 200, ""])
    assert happy > 0.99 and sad < 0.01 and empty == pytest.approx(0.75, abs=0.01)
    short = llm.Sampling(6)
    problem = llm.HFProblem(cfg.policy.model.name, scorer, lora={}, sampling=short, target_sampling=short, device="cpu")
    algorithm, optimizer = llm.DPO(problem), torch.optim.Adam(problem.parameters(), 1e-3)
    steps = algorithm.flatten_all(llm.ASTEnvironment(problem, ["The film was", ""], tree_depth=1).rollouts([0, 1]))
    (loss := algorithm.step(algorithm.collate_fn(steps))[0]).backward()
    optimizer.step()
    assert algorithm.step(algorithm.collate_fn(steps))[0] < 0.65 and loss.item() == pytest.approx(0.693147, abs=1e-5)


def test_an_answer_that_fills_the_model_is_refused_before_the_first_update(config):
    with Path("pairs.jsonl").open("a") as file:
        file.write("\n" + json.dumps({"prompt": "it it", "chosen": " a", "rejected": " bad" * 30}))
    settings = ("env.holdout=0", "max_train_iter=1")
    assert "has 31 tokens, but the model reads only 24" in refused("train", config, *PAIRS, *settings)
    assert not Path("run/config.yaml").exists()


def test_a_norm_that_would_reverse_the_gradient_and_a_path_for_prompts_are_refused():
    with pytest.raises(ConfigError, match="max_grad_norm must be a number above 0, not -1"):
        llm.LanguageLearner(llm.DPO(table := Table()), torch.optim.SGD(table.parameters()), max_grad_norm=-1)
    with pytest.raises(ConfigError, match="must be a list of one or more texts"):
        llm.ASTEnvironment(table, Path("prompts.txt"))


def test_the_held_out_prompts_stay_those_that_the_run_began_with(config):
    succeed("train", config, *ONE_UPDATE)
    for name in ("eval", "resume"):
        for key, value in (("env.holdout", 0.9), ("env.n_evaluator_episode", 99)):
            assert f"another {key}" in refused(name, "run", f"{key}={value}")
    assert "on 4 prompts" in succeed("eval", "run", "env.holdout=0.2")
    assert "on 20 prompts" in succeed("eval", "run", "env.holdout=0.9", "env.eval_prompts=prompts.txt")
    succeed("resume", "run", "env.eval_prompts=prompts.txt")  # From here on it learns from every prompt.
    assert "another env.eval_prompts" in refused("eval", "run", "env.eval_prompts=null")


def test_an_override_opens_the_default_rate_into_a_schedule():
    source = {"env": {"prompts": "p", "scorer": "s"}, "policy": {"type": "dpo", "model": {"name": "m"}}}
    rate = load_config(source, ["policy.learn.learning_rate={end: 0, decay: 9}"]).policy.learn.learning_rate
    assert (rate.start, rate.end) == (1e-4, 0)
