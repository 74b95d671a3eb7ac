"""The model, scorer and algorithm that a language config names."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch

from ding_like import llm
from ding_like.config.kinds.language import is_classifier
from ding_like.config.schema.language import ALGORITHM_KEYS
from ding_like.config.tree import CompleteConfig, ConfigTree
from ding_like.llm.hf.loading import library
from ding_like.utils.errors import ConfigError
from ding_like.utils.machine import usable_cores
from ding_like.utils.registry import LANGUAGE_ALGORITHMS, import_object

SAMPLING_KEYS = ("max_new_tokens", "top_p", "top_k", "temperature")


def build_algorithm(cfg: CompleteConfig) -> Any:
    env, model, collect = cfg.env, cfg.policy.model, cfg.policy.collect
    cfg.runtime.threads = cfg.runtime.threads or usable_cores()
    torch.set_num_threads(cfg.runtime.threads)
    library("transformers").logging.disable_progress_bar()
    device = "cuda" if cfg.policy.cuda and torch.cuda.is_available() else "cpu"
    problem = llm.HFProblem(
        model.name,
        _scorer(env, device),
        target=env.target,
        sampling=llm.Sampling(**_given(collect, SAMPLING_KEYS)),
        target_sampling=llm.Sampling(env.reply_tokens),
        device=device,
        generation_batch_size=collect.generation_batch_size,
        **_given(model, ("lora", "chat_template", "bfloat16")),
        **_given(env, ("ppl_weight", "combined_weight", "response_weight")),
    )
    return LANGUAGE_ALGORITHMS.get(cfg.policy.type)(
        problem, **_given(cfg.policy.learn, ALGORITHM_KEYS[cfg.policy.type])
    )


def _given(section: ConfigTree, keys: Sequence[str]) -> dict[str, Any]:
    return {key: section[key] for key in keys if section[key] is not None}


def _scorer(env: ConfigTree, device: str) -> Any:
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
