"""The pipeline of a config that trains a language model, and the scoring of its runs."""

import inspect
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ding_like import llm
from ding_like.config import load_config
from ding_like.config.language import ALGORITHM_KEYS, changed_split
from ding_like.config.schema import Schedule
from ding_like.entry.loading import run_config
from ding_like.entry.user_middleware import Stage
from ding_like.framework import middleware as stock
from ding_like.framework import task
from ding_like.framework.declarations import Middleware
from ding_like.llm.hf.loading import library
from ding_like.utils.errors import CheckpointError, ConfigError, DataError
from ding_like.utils.machine import usable_cores
from ding_like.utils.registry import LANGUAGE_ALGORITHMS, import_object
from ding_like.utils.streams import derive_seed, random_stream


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
    items, held_out = _split(cfg)  # Before any model is fetched.
    algorithm = _algorithm(cfg)
    problem = algorithm.problem
    optimizer = torch.optim.Adam(problem.parameters(), fused=True)
    for pair in (each for each in (*items, *held_out) if isinstance(each, llm.DPOStep)):
        if cfg.data.append_eos:
            pair.suffix_pos, pair.suffix_neg = problem.ended(pair.suffix_pos), problem.ended(pair.suffix_neg)
        problem.side_by_side([pair.suffix_pos], [pair.suffix_neg])  # Refuses a long answer now, not hours into the run.
    evaluator: Any = task.void()
    if held_out and cfg.env.scorer:
        evaluator = llm.prompt_evaluator(problem, _prompts_of(held_out), every, cfg.seed)
    elif held_out:
        evaluator = llm.pair_evaluator(algorithm, held_out, every)
    if is_offline:
        source = Stage("fetcher", llm.PairFetcher(algorithm, items, learn.batch_size, cfg.seed))
    else:
        environment = llm.ASTEnvironment(problem, items, cfg.env.tree_width, cfg.env.tree_depth)
        source = Stage("collector", llm.TreeCollector(environment, cfg.policy.collect.n_episode, cfg.seed))
    options = {"micro_batch_size": learn.micro_batch_size, "max_grad_norm": learn.grad_clip_value, "seed": cfg.seed}
    learner = llm.LanguageLearner(algorithm, optimizer, learn.batch_size, epochs=learn.epoch_per_collect, **options)
    stages = [
        Stage("evaluator", evaluator),
        Stage("saver", llm.PretrainedSaver(problem, cfg.exp_name)),
        source,
        Stage("schedule", RateSchedule(cfg, optimizer)),
        Stage("learner", learner),
        Stage("termination", stock.termination_checker(cfg.max_env_step, cfg.max_train_iter)),
        Stage("logger", (stock.offline_logger if is_offline else stock.online_logger)(train_show_freq=1)),
        Stage("result", stock.final_ctx_saver(cfg.exp_name)),
    ]
    return stages, {"problem": problem, "algorithm": algorithm, "optimizer": optimizer}


def _prompts_of(items: Sequence[Any]) -> list[str]:
    return [getattr(item, "prefix", item) for item in items]


def _split(cfg: Any) -> tuple[list[Any], list[Any]]:
    """Return the prompts or pairs to learn from, and those held out. No prompt is on both sides."""
    env = cfg.env
    items: list[Any] = llm.read_prompts(env.prompts) if cfg.data.path is None else llm.read_pairs(cfg.data.path)
    if env.eval_prompts is not None:
        return items, llm.read_prompts(env.eval_prompts)[: env.n_evaluator_episode]
    prompts = list(dict.fromkeys(_prompts_of(items)))
    count = min(env.n_evaluator_episode, math.ceil(env.holdout * len(prompts)))
    if count >= len(prompts):
        raise DataError("Holding a prompt out would leave none to learn from. Add some, or set env.holdout=0.")
    chosen = {prompts[row] for row in random_stream(0, "evaluator", "holdout").permutation(len(prompts))[:count]}
    sides: tuple[list[Any], list[Any]] = [], []
    for item, prompt in zip(items, _prompts_of(items), strict=True):
        sides[prompt in chosen].append(item)
    return sides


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
        sampling=llm.Sampling(**_given(collect, ("max_new_tokens", "top_p", "top_k", "temperature"))),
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
    if ":" not in env.scorer or Path(env.scorer).exists():
        return llm.ClassifierScorer(env.scorer, env.scorer_label, device=device)
    found = import_object(env.scorer)
    return found() if inspect.isclass(found) else found


def score_run(run: Path, episodes: int | None, seed: int, overrides: Sequence[str]) -> dict[str, Any]:
    """Evaluate the model that the run began with, and its best one, on the same prompts."""
    for override in overrides:
        if not override.strip().startswith(("env.", "policy.collect.", "policy.cuda", "runtime.threads")):
            raise ConfigError(f"eval takes settings under env and policy.collect for this run, not '{override}'.")
    cfg = load_config(run / "config.yaml", overrides)
    if key := changed_split(run_config(run), cfg):
        raise ConfigError(
            f"With another {key}, eval could score prompts that the run learned from. For fewer of the held-out ones, "
            "give --episodes; for others, env.eval_prompts=FILE."
        )
    if (folder := next((path for name in ("best", "final") if (path := run / "ckpt" / name).is_dir()), None)) is None:
        raise CheckpointError(f"{run} has neither ckpt/best nor ckpt/final. Resume it first.")
    prompts = llm.read_prompts(cfg.env.eval_prompts) if cfg.env.eval_prompts else _prompts_of(_split(cfg)[1])
    if not (prompts and cfg.env.scorer):
        raise ConfigError("eval needs a scorer and prompts. Give env.scorer=... and env.eval_prompts=FILE.")
    problem, prompts, seed = _algorithm(cfg).problem, prompts[:episodes], derive_seed(seed, "scoring", "texts")
    start = llm.evaluate_prompts(problem, prompts, seed)
    problem.load_pretrained(folder)
    return llm.evaluate_prompts(problem, prompts, seed) | {"start": start, "checkpoint": str(folder)}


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
