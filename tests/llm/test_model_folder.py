"""Saving a model where there are files already."""

import math
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from ding_like.llm import HFProblem, PretrainedSaver, prompt_evaluator
from ding_like.llm.model_folder import finish_replacing, replace_folder, write_into
from ding_like.utils import CheckpointError
from tests.llm import tiny
from tests.llm.table import Table
from tests.llm.test_hf import SHORT, disturb, problem_of
from tests.llm.test_runs import run_task


def writing(**files):
    return lambda folder: [(folder / name).write_text(text) for name, text in files.items()]


def content(folder):
    files = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_a_new_save_replaces_only_what_the_last_one_wrote():
    replace_folder(best := Path("ckpt/best"), writing(weights="1", shard="1", card="blank"))
    (best / "merged").mkdir()
    writing(card="mine!", notes="n", **{"merged/weights": "m"})(best)
    for number in "23":
        replace_folder(best, writing(weights=number, card="blank"))
    assert content(best) == {"weights": "3", "card": "blank", "card.kept": "mine!", "notes": "n", "merged/weights": "m"}
    assert [path.name for path in best.parent.iterdir()] == ["best"]


def test_a_folder_or_a_link_that_no_save_made_is_kept():
    for name in ("final", "elsewhere"):
        Path(name).mkdir()
        writing(weights="theirs", words="same")(Path(name))
    Path("best").symlink_to("elsewhere")
    for name in ("best", "final"):
        replace_folder(Path(name), writing(weights="ours", words="same"))
    assert content("final") == {"weights": "ours", "weights.kept": "theirs", "words": "same"}
    assert content("elsewhere") == {"weights": "theirs", "words": "same"} and Path("best.kept").is_symlink()


def test_a_save_that_fails_or_is_cut_short_loses_nothing():
    replace_folder(best := Path("best"), writing(weights="1"))
    writing(notes="n")(best)
    with pytest.raises(CheckpointError, match="Cannot write best"):
        replace_folder(best, writing(weights="2", **{"no/folder": ""}))
    best.rename(".best.old")  # As a kill between the two renames leaves it.
    finish_replacing(best)
    assert content(best) == {"weights": "1", "notes": "n"}


def test_save_pretrained_replaces_its_own_files_and_others_only_by_force():
    problem, weights = problem_of(), Path(tiny.saved("base"), "model.safetensors")
    before = weights.read_bytes()
    problem.save_pretrained("base")  # The same bytes, which do not make the file its own.
    disturb(problem)
    with pytest.raises(CheckpointError, match=r"would replace .*safetensors, so the model went to .*base\.new"):
        problem.save_pretrained("base")
    assert weights.read_bytes() == before
    problem.save_pretrained("base", force=True)
    assert weights.read_bytes() == (forced := Path("base.new/model.safetensors").read_bytes()) != before
    disturb(problem)
    problem.save_pretrained("base")
    assert weights.read_bytes() != forced


def test_an_adapter_saved_into_its_bases_folder_leaves_the_base():
    problem_of().save_pretrained("out")
    before = Path("out/model.safetensors").read_bytes()
    adapted = HFProblem("out", lora={"r": 1}, device="cpu", **SHORT)
    for _ in range(2):
        adapted.save_pretrained("out")
    assert Path("out/model.safetensors").read_bytes() == before and Path("out/adapter_config.json").exists()


def test_a_script_may_write_its_own_tokenizer_and_model_card_between_saves():
    Path("out").mkdir()
    writing(**{"README.md": "mine"})(out := Path("out"))
    write_into(out, writing(weights="1", words="ours", shard="1", **{"README.md": "blank"}), force=False)
    writing(words="theirs")(out)
    write_into(out, writing(weights="2", words="ours", **{"README.md": "blank"}), force=False)
    assert content(out) == {"weights": "2", "words": "ours", "words.kept": "theirs", "README.md": "mine"}


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such a name.")
@pytest.mark.parametrize("lora", [None, {"r": 1}])
def test_a_folders_name_need_not_be_utf8(lora):
    folder = Path(tiny.saved("base")).rename(os.fsdecode(b"caf\xe9"))
    problem, fresh = (HFProblem(folder, lora=lora, device="cpu", **SHORT) for _ in range(2))
    disturb(problem)
    problem.save_pretrained(folder / "out")
    fresh.load_pretrained(folder / "out")
    assert fresh.kl_to_baseline(["it"], [" a"]) == problem.kl_to_baseline(["it"], [" a"]) > 0


class Counter(Table):
    """Its one weight that matters is the number of updates."""

    def save_pretrained(self, folder):
        writing(updates=f"{self.values[0]:g}")(folder)

    def learn(self, ctx):
        ctx.train_iter += 1
        self.values.detach().add_(1)


def test_the_best_model_goes_by_the_score_that_a_later_middleware_sets():
    def rescore(ctx):
        ctx.eval_value = -abs(ctx.eval_output["train_iter"] - 1)

    judge = prompt_evaluator(problem := Counter(), ["x"], every=1)
    run_task(judge, PretrainedSaver(problem, "out"), problem.learn, rescore, steps=3)
    assert content("out/ckpt") == {"best/updates": "1", "final/updates": "3"}


def test_an_object_needs_only_save_pretrained_to_be_saved():
    problem = Counter()
    run_task(PretrainedSaver(SimpleNamespace(save_pretrained=problem.save_pretrained), "out"), problem.learn, steps=2)
    assert content("out/ckpt") == {"final/updates": "2"}


@pytest.mark.parametrize(("factor", "expected"), [(1, {"final/updates": "2"}), (math.nan, {})])
def test_an_error_leaves_the_latest_model_unless_it_has_diverged(factor, expected):
    def fail(ctx):
        if ctx.train_iter == 2:
            problem.values.detach().mul_(factor)
            raise ValueError("The scorer is down.")

    with pytest.raises(ValueError, match="scorer is down"):
        run_task(PretrainedSaver(problem := Counter(), "out"), problem.learn, fail)
    assert content("out/ckpt") == expected
