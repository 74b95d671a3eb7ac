"""The pipeline of a config that trains a language model, and the scoring of its runs."""

import inspect
import logging
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ding_like import llm
from ding_like.config import load_config
from ding_like.config.language import ALGORITHM_KEYS, changed_split, is_classifier, keep_stored_reading
from ding_like.config.overrides import override_key
from ding_like.config.run_files import run_config
from ding_like.config.saving import to_plain
from ding_like.config.schema import Schedule
from ding_like.config.tree import lookup
from ding_like.framework import middleware as stock
from ding_like.framework import task
from ding_like.framework.declarations import Middleware
from ding_like.framework.experiment import in_this_run
from ding_like.llm.hf.loading import library
from ding_like.llm.middleware import checksum
from ding_like.paths import anchored
from ding_like.recipes.language_split import (
    RECORD,
    Split,
    SplitSaver,
    prompts_of,
    read_items,
    require_same_file,
    without_learned,
)
from ding_like.recipes.user_middleware import Stage
from ding_like.utils.errors import CheckpointError, ConfigError, DataError
from ding_like.utils.machine import usable_cores
from ding_like.utils.registry import LANGUAGE_ALGORITHMS, import_object
from ding_like.utils.streams import derive_seed

logger = logging.getLogger("ding_like")

_NOTHING_TO_SCORE = "eval needs a scorer and prompts. Give env.scorer=... and env.eval_prompts=FILE."
_SAMPLING = ("max_new_tokens", "top_p", "top_k", "temperature")


class RateSchedule(Middleware):
    """Also for a constant rate, so that one given on resuming replaces the snapshot's."""

    def __init__(self, cfg: Any, optimizer: torch.optim.Optimizer) -> None:
        self.rate, self.budget, self.optimizer = cfg.policy.learn.learning_rate, cfg.max_train_iter, optimizer

    def __call__(self, ctx: Any) -> None:
        rate = Schedule(**self.rate).at(ctx.train_iter, self.budget) if isinstance(self.rate, dict) else self.rate
        for group in self.optimizer.param_groups:
            group["lr"] = rate


def language_stages(cfg: Any) -> tuple[list[Stage], dict[str, Any]]:
    """Return the stages, and the parts that a config's own middleware may ask for."""
    learn, every, is_offline = cfg.policy.learn, cfg.policy.eval.evaluator.eval_freq, cfg.data.path is not None
    run = in_this_run(cfg.exp_name)
    if saved := run_config(run) if cfg.runtime.resume else {}:
        keep_stored_reading(cfg, saved)
    elif (run / RECORD).exists():
        raise CheckpointError(f"The run would overwrite {run / RECORD}. Move that file, or choose another exp_name.")
    items, recorded = read_items(cfg), Split.of_run(run)  # Before any model is fetched.
    split = recorded or Split.drawn(items, cfg.env)
    items, held_out = split.divide(items, cfg.env)
    prompts = listed = split.held_out
    if path := cfg.env.eval_prompts:
        listed = llm.read_prompts(path, cfg.data.ignore_keys)
        prompts = without_learned(split, listed, path)[: cfg.env.n_evaluator_episode]
        listed = listed[: cfg.env.n_evaluator_episode]
    algorithm = _algorithm(cfg)
    problem = algorithm.problem
    if not saved:
        _refuse_idle_settings(cfg, problem)
    elif held_out and recorded is None:
        require_same_file(run, cfg, items, problem)
    _prepare([*items, *held_out, *prompts], problem, cfg.data.append_eos)
    optimizer = torch.optim.Adam(problem.parameters(), fused=True)
    evaluator: Any = None
    if prompts and cfg.env.scorer:
        evaluator = llm.prompt_evaluator(problem, prompts, every, cfg.seed)
    elif held_out:
        evaluator = llm.pair_evaluator(algorithm, held_out, every)
    judged_on = checksum(prompts)
    # A run without a record was judged on the prompts that it learned from, too.
    judged_before = recorded.judged_on if recorded else checksum(listed)
    has_changed = saved and (_measure(saved) != _measure(to_plain(cfg)) or judged_before != judged_on)
    rejudge = partial(_score_of_saved, problem, evaluator) if has_changed and evaluator else None
    split.judged_on = judged_on
    if is_offline:
        source = Stage("fetcher", llm.PairFetcher(algorithm, items, learn.batch_size, cfg.seed))
    else:
        environment = llm.ASTEnvironment(problem, items, cfg.env.tree_width, cfg.env.tree_depth)
        source = Stage("collector", llm.TreeCollector(environment, cfg.policy.collect.n_episode, cfg.seed))
    options = {"micro_batch_size": learn.micro_batch_size, "max_grad_norm": learn.grad_clip_value, "seed": cfg.seed}
    learner = llm.LanguageLearner(algorithm, optimizer, learn.batch_size, epochs=learn.epoch_per_collect, **options)
    stages = [
        Stage("evaluator", evaluator or task.void()),
        Stage("saver", llm.PretrainedSaver(problem, cfg.exp_name, rejudge)),
        source,
        Stage("schedule", RateSchedule(cfg, optimizer)),
        Stage("learner", learner),
        Stage("split", SplitSaver(split, cfg.exp_name)),
        Stage("termination", stock.termination_checker(cfg.max_env_step, cfg.max_train_iter)),
        Stage("logger", (stock.offline_logger if is_offline else stock.online_logger)(train_show_freq=1)),
        Stage("result", stock.final_ctx_saver(cfg.exp_name)),
    ]
    return stages, {"problem": problem, "algorithm": algorithm, "optimizer": optimizer}


def _prepare(items: Sequence[Any], problem: llm.HFProblem, append_eos: bool) -> None:
    """Give each answer its final form, and refuse a text that cannot be read now, not hours into the run."""
    encoding = problem.encoding
    if encoding.format and encoding.chat:
        for prompt in prompts_of(items):
            encoding.format.require_open(prompt)
    for pair in (each for each in items if isinstance(each, llm.DPOStep)):
        answers = [encoding.answer(text, pair.prefix) for text in (pair.suffix_pos, pair.suffix_neg)]
        pair.suffix_pos, pair.suffix_neg = map(problem.ended, answers) if append_eos else answers
        problem.side_by_side([pair.suffix_pos], [pair.suffix_neg])


def _refuse_idle_settings(cfg: Any, problem: llm.HFProblem) -> None:
    env = cfg.env
    for key in ("scorer_label", "scorer_reads"):
        if env[key] is not None and not is_classifier(env.scorer):
            raise ConfigError(f"env.{key} is for a classifier, and env.scorer names none. Set it to null.")
    if env.target and not (env.reply_tokens or env.ppl_weight):
        raise ConfigError("env.target would neither reply nor rate a text. Set env.reply_tokens, or leave it out.")
    if env.prompts and env.tree_depth > 1 and not env.reply_tokens and problem.encoding.chat:
        raise ConfigError(
            "Without replies, a chat's later turns would answer nothing. Set env.reply_tokens, or env.tree_depth=1."
        )


def _measure(cfg: Any) -> list[Any]:
    """Return the settings that an evaluation's figure depends on."""
    if lookup(cfg, ("env", "scorer")) is None:
        return [lookup(cfg, key) for key in (("middleware",), ("policy", "learn", "beta"))]
    names = ("eval_prompts", "scorer", "scorer_label", "scorer_reads", "target", "reply_tokens")
    keys = [("middleware",), *(("env", name) for name in (*names, "ppl_weight", "combined_weight", "response_weight"))]
    return [lookup(cfg, key, None) for key in (*keys, *(("policy", "collect", name) for name in _SAMPLING))]


def _score_of_saved(problem: llm.HFProblem, evaluator: Any, folder: Path) -> float:
    problem.load_pretrained(folder)
    return evaluator.measure()[0]


def _algorithm(cfg: Any) -> Any:
    env, model, collect = cfg.env, cfg.policy.model, cfg.policy.collect
    cfg.runtime.threads = cfg.runtime.threads or usable_cores()
    torch.set_num_threads(cfg.runtime.threads)
    library("transformers").logging.disable_progress_bar()
    device = "cuda" if cfg.policy.cuda and torch.cuda.is_available() else "cpu"
    problem = llm.HFProblem(
        model.name,
        _scorer(env, device),
        target=env.target,
        sampling=llm.Sampling(**_given(collect, _SAMPLING)),
        target_sampling=llm.Sampling(env.reply_tokens),
        device=device,
        generation_batch_size=collect.generation_batch_size,
        **_given(model, ("lora", "chat_template", "bfloat16")),
        **_given(env, ("ppl_weight", "combined_weight", "response_weight")),
    )
    return LANGUAGE_ALGORITHMS.get(cfg.policy.type)(
        problem, **_given(cfg.policy.learn, ALGORITHM_KEYS[cfg.policy.type])
    )


def _given(section: Any, keys: Sequence[str]) -> dict[str, Any]:
    return {key: section[key] for key in keys if section[key] is not None}


def _scorer(env: Any, device: str) -> Any:
    if env.scorer is None:
        return None
    if not is_classifier(env.scorer):
        found = import_object(env.scorer)
        return found() if inspect.isclass(found) else found
    scorer = llm.ClassifierScorer(env.scorer, env.scorer_label, reads=env.scorer_reads, device=device)
    if env.scorer_reads is None and scorer.reads == "text" and scorer.model.config.num_labels == 1:
        raise ConfigError(
            f"The scorer {env.scorer} has one output and no chat template, and does not say what it rates. Set "
            "env.scorer_reads=pair if that is an answer to a prompt, as for a reward model, or env.scorer_reads=text."
        )
    return scorer


def score_run(run: Path, episodes: int | None, seed: int, overrides: Sequence[str]) -> dict[str, Any]:
    """Evaluate the model that the run began with, and its best one, on the same prompts."""
    for override in overrides:
        if not override.strip().startswith(("env.", "data.", "policy.collect.", "policy.cuda", "runtime.threads")):
            raise ConfigError(f"eval takes settings under env, data and policy.collect for this run, not '{override}'.")
    run = anchored(shown := run)
    cfg, saved = load_config(run / "config.yaml", overrides), run_config(run)
    keep_stored_reading(cfg, saved)
    if key := changed_split(saved, cfg):
        raise ConfigError(
            f"With another {key}, eval could score prompts that the run learned from. For fewer of the held-out ones, "
            "give --episodes; for others, env.eval_prompts=FILE."
        )
    if (folder := next((path for name in ("best", "final") if (path := run / "ckpt" / name).is_dir()), None)) is None:
        raise CheckpointError(f"{run} has neither ckpt/best nor ckpt/final. Resume it first.")
    if not cfg.env.scorer:
        raise ConfigError(_NOTHING_TO_SCORE)
    is_named = "env.eval_prompts" in map(override_key, overrides) or cfg.env.eval_prompts == cfg.env.prompts
    problem = _algorithm(cfg).problem
    prompts, seed = _prompts_to_score(run, cfg, problem, is_named)[:episodes], derive_seed(seed, "scoring", "texts")
    start = llm.evaluate_prompts(problem, prompts, seed)
    problem.load_pretrained(folder)
    return llm.evaluate_prompts(problem, prompts, seed) | {
        "start": start,
        "checkpoint": str(shown / "ckpt" / folder.name),
    }


def _prompts_to_score(run: Path, cfg: Any, problem: llm.HFProblem, is_named: bool) -> list[str]:
    """Return those that the run did not learn from, or all of a file that `is_named` for this very purpose."""
    path, split = cfg.env.eval_prompts, Split.of_run(run)
    prompts = llm.read_prompts(path, cfg.data.ignore_keys) if path else []
    if path and is_named:
        if split and (learned := len(prompts) - len(split.unseen(prompts))):
            logger.warning("The run learned from %d of the %d prompts of %s.", learned, len(prompts), path)
        return prompts
    if split is None and path:
        split = Split()
        with suppress(DataError):  # The file that it learned from may be gone, and is not what is scored.
            split.divide(read_items(cfg), cfg.env)
    elif split is None:
        split = Split.drawn(items := read_items(cfg), cfg.env)
        if split.held_out:
            require_same_file(run, cfg, split.divide(items, cfg.env)[0], problem)
    if path and not split.unseen(prompts):
        raise ConfigError(
            f"The run learned from every prompt of {path}. Give the file to score as env.eval_prompts=FILE."
        )
    if not (prompts := without_learned(split, prompts, path) if path else split.unseen(split.held_out)):
        raise ConfigError(_NOTHING_TO_SCORE)
    return prompts


def describe(result: dict[str, Any]) -> str:
    start, lines = result["start"], [f"{result['checkpoint']} on {len(result['samples'])} prompts, and at the start:"]
    lines += [
        f"  {key:<17}{result[key]:8.3f}{start[key]:8.3f}"
        for key in ("score", "reward", "kl", "words", "distinct_bigrams")
    ]
    # As reprs, so that a generated escape code is shown and not obeyed.
    lines += [f"{each['prompt']!r} -> {each['continuation']!r}" for each in result["samples"][:3]]
    # A model writes any character, but the output may take few, as a pipe on Windows does.
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return "\n".join(lines).encode(encoding, "backslashreplace").decode(encoding)
