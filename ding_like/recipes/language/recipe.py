"""Training a language model on a scorer's rewards, or on fixed pairs."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ding_like import llm
from ding_like.config.files.saving import to_plain
from ding_like.config.kinds.language import is_classifier, keep_stored_reading
from ding_like.config.run_folder.finding import run_config
from ding_like.config.schema import Schedule
from ding_like.config.tree import CompleteConfig, lookup
from ding_like.framework import Context, OfflineRLContext, OnlineRLContext, VoidMiddleware
from ding_like.framework import middleware as mw
from ding_like.framework.context import RLContext
from ding_like.framework.declarations import Middleware
from ding_like.framework.experiment import in_this_run
from ding_like.llm.middleware import checksum
from ding_like.recipes.base import Recipe, Report, UserParts
from ding_like.recipes.entries import add_entries
from ding_like.recipes.language.algorithm import SAMPLING_KEYS, build_algorithm
from ding_like.recipes.language.scoring import describe, score_run
from ding_like.recipes.language.split import (
    RECORD,
    Item,
    Split,
    SplitSaver,
    prompts_of,
    read_items,
    require_same_file,
    without_learned,
)
from ding_like.recipes.pipeline import Pipeline, Stage
from ding_like.utils.errors import CheckpointError, ConfigError


class LanguageRecipe(Recipe):
    title = "A language model"
    supports = frozenset()
    deploying = "Open its ckpt/best with transformers' from_pretrained."
    is_large = True

    @property
    def on_pairs(self) -> bool:
        return self.cfg.data.path is not None

    def prepare(self) -> None:
        """The size of the model is not known until it is fetched."""

    def explaining_errors(self) -> AbstractContextManager[None]:
        return nullcontext()

    def context(self) -> Context:
        return OfflineRLContext() if self.on_pairs else OnlineRLContext()

    def build(self, given: UserParts, cleanup: ExitStack) -> Pipeline:
        if given.model is not None or given.envs is not None:
            raise ConfigError(
                "A language model's config names its model and its prompts. For others, use ding_like.llm."
            )
        cfg = self.cfg
        learn, every = cfg.policy.learn, cfg.policy.eval.evaluator.eval_freq
        run = in_this_run(cfg.exp_name)
        if saved := run_config(run) if cfg.runtime.resume else {}:
            keep_stored_reading(cfg, saved)
        elif (run / RECORD).exists():
            raise CheckpointError(
                f"The run would overwrite {run / RECORD}. Move that file, or choose another exp_name."
            )
        items, recorded = read_items(cfg), Split.of_run(run)  # Before any model is fetched.
        split = recorded or Split.drawn(items, cfg.env)
        items, held_out = split.divide(items, cfg.env)
        prompts = listed = split.held_out
        if path := cfg.env.eval_prompts:
            listed = llm.read_prompts(path, cfg.data.ignore_keys)
            prompts = without_learned(split, listed, path)[: cfg.env.n_evaluator_episode]
            listed = listed[: cfg.env.n_evaluator_episode]
        algorithm = build_algorithm(cfg)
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
        rescore = partial(_score_of_saved, problem, evaluator) if has_changed and evaluator else None
        split.judged_on = judged_on
        if self.on_pairs:
            source = Stage("fetcher", llm.PairFetcher(algorithm, items, learn.batch_size, cfg.seed))
        else:
            environment = llm.ASTEnvironment(problem, items, cfg.env.tree_width, cfg.env.tree_depth)
            source = Stage("collector", llm.TreeCollector(environment, cfg.policy.collect.n_episode, cfg.seed))
        options = {"micro_batch_size": learn.micro_batch_size, "max_grad_norm": learn.grad_clip_value, "seed": cfg.seed}
        learner = llm.LanguageLearner(algorithm, optimizer, learn.batch_size, epochs=learn.epoch_per_collect, **options)
        stages = [
            Stage("evaluator", evaluator or VoidMiddleware()),
            Stage("saver", llm.PretrainedSaver(problem, cfg.exp_name, rescore)),
            source,
            Stage("schedule", RateSchedule(cfg, optimizer)),
            Stage("learner", learner),
            Stage("split", SplitSaver(split, cfg.exp_name)),
            Stage("termination", mw.termination_checker(cfg.max_env_step, cfg.max_train_iter)),
            Stage("logger", (mw.offline_logger if self.on_pairs else mw.online_logger)(train_show_freq=1)),
            Stage("result", mw.final_ctx_saver(cfg.exp_name)),
        ]
        return Pipeline(stages, problem, problem=problem, algorithm=algorithm, optimizer=optimizer)

    def describe(self) -> list[str]:
        """Show the classes of `build`. Building them would download a model, and they declare enough."""
        cfg, env = self.cfg, self.cfg.env
        evaluator: Any = VoidMiddleware()
        if env.n_evaluator_episode and (env.holdout or env.eval_prompts):
            evaluator = llm.prompt_evaluator if env.scorer else llm.pair_evaluator
        classes: dict[str, Any] = {
            "evaluator": evaluator,
            "saver": llm.PretrainedSaver,
            **({"fetcher": llm.PairFetcher} if self.on_pairs else {"collector": llm.TreeCollector}),
            "schedule": RateSchedule,
            "learner": llm.LanguageLearner,
            "split": SplitSaver,
            "termination": mw.termination_checker(cfg.max_env_step, cfg.max_train_iter),
            "logger": mw.offline_logger if self.on_pairs else mw.online_logger,
            "result": mw.final_ctx_saver,
        }
        add_entries(pipeline := Pipeline([Stage(*each) for each in classes.items()], None), cfg, build=False)
        note = "No model is opened, so your middleware are shown as they are before being built."
        return [note, *pipeline.table()] if cfg.middleware else pipeline.table()

    @classmethod
    def score(cls, path: Path, episodes: int | None, seed: int, overrides: Sequence[str]) -> Report:
        figures = score_run(path, episodes, seed, overrides)
        return Report(figures, describe(figures))


class RateSchedule(Middleware):
    """Also for a constant rate, so that one given on resuming replaces the snapshot's."""

    def __init__(self, cfg: CompleteConfig, optimizer: torch.optim.Optimizer) -> None:
        self.rate, self.budget, self.optimizer = cfg.policy.learn.learning_rate, cfg.max_train_iter, optimizer

    def __call__(self, ctx: RLContext) -> None:
        rate = Schedule(**self.rate).at(ctx.train_iter, self.budget) if isinstance(self.rate, dict) else self.rate
        for group in self.optimizer.param_groups:
            group["lr"] = rate


def _prepare(items: Sequence[Item], problem: llm.HFProblem, append_eos: bool) -> None:
    """Give each answer its final form, and refuse a text that cannot be read now, not hours into the run."""
    encoding = problem.encoding
    if encoding.format and encoding.chat:
        for prompt in prompts_of(items):
            encoding.format.require_open(prompt)
    for pair in (each for each in items if isinstance(each, llm.DPOStep)):
        answers = [encoding.answer(text, pair.prefix) for text in (pair.suffix_pos, pair.suffix_neg)]
        pair.suffix_pos, pair.suffix_neg = map(problem.ended, answers) if append_eos else answers
        problem.side_by_side([pair.suffix_pos], [pair.suffix_neg])


def _refuse_idle_settings(cfg: CompleteConfig, problem: llm.HFProblem) -> None:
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


def _measure(cfg: Mapping[str, object]) -> list[object]:
    """Return the settings that an evaluation's figure depends on."""
    if lookup(cfg, ("env", "scorer")) is None:
        return [lookup(cfg, key) for key in (("middleware",), ("policy", "learn", "beta"))]
    names = ("eval_prompts", "scorer", "scorer_label", "scorer_reads", "target", "reply_tokens")
    keys = [("middleware",), *(("env", name) for name in (*names, "ppl_weight", "combined_weight", "response_weight"))]
    return [lookup(cfg, key, None) for key in (*keys, *(("policy", "collect", name) for name in SAMPLING_KEYS))]


def _score_of_saved(
    problem: llm.HFProblem, evaluator: llm.prompt_evaluator | llm.pair_evaluator, folder: Path
) -> float:
    problem.load_pretrained(folder)
    return evaluator.measure().value
