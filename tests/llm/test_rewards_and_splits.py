"""What a run rewards and logs, and which prompts judge it, also after its files or settings have changed."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from ding_like import llm
from ding_like.config import load_config
from ding_like.framework import Middleware
from tests.entry.support import refused, rows_of, snapshot_of, succeed
from tests.llm import tiny
from tests.llm.table import Table
from tests.llm.test_runs import PROMPTS, parts_of, run_task
from tests.paths import ROOT

REWARD = ("tree_width", "tree_depth", "combined_weight", "reply_tokens", "ppl_weight", "response_weight")
SOURCE = {"env": {"prompts": "p", "scorer": "s"}, "policy": {"type": "grpo", "model": {"name": "m"}}}
SCORER = "env.scorer=tests.llm.tiny:goodness"
TRAIN = ("train", "grpo", "policy.model.name=base", "env.prompts=prompts.txt", SCORER, "exp_name=run")
TRAIN += ("policy.collect.n_episode=4", "policy.collect.max_new_tokens=3", "max_train_iter=1", "runtime.threads=1")


def badness(texts):
    return [-5 - score for score in tiny.goodness(texts)]


@pytest.fixture
def prompts():
    tiny.saved("base")
    Path("prompts.txt").write_text("\n".join(PROMPTS))
    return Path("prompts.txt")


def scored(*arguments):
    return [sample["prompt"] for sample in json.loads(succeed("eval", *arguments, "--json"))["samples"]]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ([], [4, 1, 1, 0, 0, 0]),
        (["env.reply_tokens=0", "env.tree_depth=2"], [4, 2, 1, 0, 0, 0]),
        (["env.target=other"], [2, 3, 0.1, 32, 0.025, 0.1]),
        (["env.reply_tokens=8", "env.ppl_weight=0"], [2, 3, 0.1, 8, 0, 0.1]),
    ],
)
def test_replies_and_perplexity_count_only_in_a_stress_test(settings, expected):
    assert [load_config(SOURCE, settings).env[key] for key in REWARD] == expected


def test_a_resume_keeps_the_reward_that_its_own_config_leaves_out():
    stored = ROOT / "tests/fixtures/language_v2/run"
    env = load_config(SOURCE, [f"exp_name={stored}", "runtime.resume=true"]).env
    assert [env[key] for key in REWARD] == [2, 1, 0.1, 2, 0.025, 0.1]


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("rebuilds", [True, False])
def test_the_logged_returns_are_the_rewards_that_a_middleware_set(rebuilds, is_first):
    def reward(ctx):
        for number, graph in enumerate(ctx.graphs):
            nodes = [replace(node, reward=10 * number + place) for place, node in enumerate(graph.children)]
            if rebuilds:
                ctx.graphs[number] = llm.Graph(graph.context, nodes)
            else:
                graph.children[:] = nodes

    class Log(Middleware):
        def __call__(self, ctx):
            pass

        def on_iteration_end(self, ctx):
            logged.extend(episode["episode_return"] for episode in ctx.finished_episodes)

    logged, (collector, learner) = [], parts_of(Table())
    run_task(*((Log(), collector, reward, learner) if is_first else (collector, reward, Log())), steps=1)
    assert logged == [0.5, 10.5, 20.5, 30.5]


@pytest.mark.slow
def test_the_reward_is_the_score_and_the_held_out_prompts_outlast_their_file(prompts, monkeypatch, caplog):
    succeed(*TRAIN)
    row = rows_of("run", "text")[0]
    assert row["reward"] == row["score"] and {sample["reply"] for sample in row["samples"]} == {""}
    held_out = [sample["prompt"] for sample in row["samples"]]
    assert len(held_out) == 2 and not caplog.text
    prompts.write_text("\n".join(["good a", *reversed(PROMPTS), "bad a"]))
    given, original = [], llm.ASTEnvironment.__init__
    monkeypatch.setattr(llm.ASTEnvironment, "__init__", lambda *args: given.extend(args[2]) or original(*args))
    succeed("resume", "run", "max_train_iter=2")
    assert set(given) == {*PROMPTS, "good a", "bad a"} - {*held_out}
    prompts.unlink()
    assert scored("run") == held_out


@pytest.mark.slow
def test_a_file_of_prompts_to_evaluate_on_counts_without_those_that_are_learned(prompts):
    Path("test.txt").write_text(f"{PROMPTS[0]}\ngood a")
    succeed(*TRAIN, "env.eval_prompts=test.txt")
    assert [sample["prompt"] for sample in rows_of("run", "text")[0]["samples"]] == scored("run") == ["good a"]
    shutil.copy(prompts, "test.txt")
    assert "learned from every prompt" in refused("eval", "run")
    assert scored("run", "env.eval_prompts=test.txt") == PROMPTS


@pytest.mark.slow
def test_a_run_without_a_record_is_scored_only_while_its_file_is_the_same(prompts):
    succeed(*TRAIN)
    held_out = scored("run")
    Path("run/prompt_split.json").unlink()
    assert scored("run") == held_out
    for changed in ([*PROMPTS, "good a"], PROMPTS[::-1]):
        prompts.write_text("\n".join(changed))
        assert all("no telling which prompts" in refused(command, "run") for command in ("eval", "resume"))


@pytest.mark.slow
def test_the_best_model_is_judged_afresh_by_another_scorer(prompts):
    succeed(*TRAIN)
    succeed("resume", "run", f"env.scorer={__name__}:badness", "max_train_iter=2")
    assert snapshot_of("run")["state"]["PretrainedSaver.best"] < -4


@pytest.mark.slow
def test_a_best_model_that_learned_prompts_chose_is_judged_afresh(prompts, monkeypatch):
    Path("test.txt").write_text(f"{PROMPTS[0]}\ngood a")
    succeed(*TRAIN, "env.eval_prompts=test.txt")
    Path("run/prompt_split.json").unlink()
    monkeypatch.setattr("ding_like.recipes.language.recipe._score_of_saved", lambda *_: 99.0)
    succeed("resume", "run", "max_train_iter=2")
    assert snapshot_of("run")["state"]["PretrainedSaver.best"] == 99


def lower(ctx):
    ctx.eval_value -= 100


@pytest.mark.slow
def test_a_best_model_that_a_middleware_scored_is_set_aside_only_when_the_measure_changes(prompts):
    succeed(*TRAIN, f"middleware=[{{use: '{__name__}:lower'}}]")
    succeed("resume", "run", "max_train_iter=2")
    assert {path.name for path in Path("run/ckpt").iterdir()} == {"best", "final"}
    succeed("resume", "run", f"env.scorer={__name__}:badness", "max_train_iter=3")
    assert {path.name for path in Path("run/ckpt").iterdir()} == {"best", "best.before", "final"}
    assert snapshot_of("run")["state"]["PretrainedSaver.best"] < -104


@pytest.mark.slow
def test_a_reward_model_that_does_not_say_what_it_reads_and_idle_settings_are_refused(prompts):
    tiny.saved("judge", auto="AutoModelForSequenceClassification", id2label={0: "reward"})
    judged = [each.replace(SCORER, "env.scorer=judge") for each in TRAIN]
    assert "env.scorer_reads=pair" in refused(*judged)
    assert "is for a classifier" in refused(*TRAIN, "env.scorer_label=happy")
    assert "would neither reply" in refused(*TRAIN, "env.target=base", "env.reply_tokens=0", "env.ppl_weight=0")
    tiny.saved("base", chat=True)
    assert "answer nothing" in refused(*TRAIN, "env.tree_depth=2")
    succeed(*judged, "env.scorer_reads=pair")


@pytest.fixture
def stored():
    """Two runs on pairs, from before runs kept a record: one with a `system` key, one with templated prompts."""
    shutil.copytree(ROOT / "tests/fixtures/language_pairs_v1", ".", dirs_exist_ok=True)
    shutil.copy("chat_template.jinja", shutil.copytree(ROOT / "tests/fixtures/language_v2/base", "base"))
    for config in Path().glob("*/config.yaml"):
        config.write_text(config.read_text().replace("HERE", str(Path.cwd())))


def test_a_stored_run_on_pairs_goes_on_as_it_did(stored, caplog):
    pairs = Path("plain.jsonl").read_text()
    Path("plain.jsonl").write_text("".join(reversed(pairs.splitlines(keepends=True))))
    assert "no telling which prompts" in refused("eval", "plain", SCORER)
    Path("plain.jsonl").write_text(pairs)
    assert scored("plain", SCORER) == ["so was", "so so"]
    succeed("resume", "plain", "max_train_iter=5")
    assert rows_of("plain", "text")[-1]["training/loss"] == pytest.approx(0.644653, abs=1e-4)
    assert "other tokens" not in caplog.text


def test_a_stored_run_whose_prompts_were_templated_twice_gets_a_new_baseline(stored, caplog):
    # The stored run is still close to its baseline. Against the old log-probabilities, it would seem far from it.
    succeed("resume", "templated", "max_train_iter=5", "policy.learn.learning_rate=1e-9")
    assert "inexact. The pairs give other tokens" in caplog.text
    held_out, trained = (rows_of("templated", kind)[-1]["training/loss"] for kind in ("text", "train"))
    assert trained == pytest.approx(held_out, abs=0.01)
