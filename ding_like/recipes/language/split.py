"""Which prompts a language model learns from and which judge it, and the run's record of that."""

import hashlib
import json
import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ding_like import llm
from ding_like.config.tree import CompleteConfig, ConfigTree, lookup
from ding_like.framework import Context
from ding_like.framework.declarations import Middleware
from ding_like.framework.experiment import in_this_run, write_in_run
from ding_like.framework.snapshot import read_snapshot
from ding_like.llm.middleware import PROMPTS_CHANGED, checksum
from ding_like.llm.utterance import Utterance, system_of, turns_of
from ding_like.paths import anchored
from ding_like.utils.errors import CheckpointError, DataError
from ding_like.utils.files import atomic_write
from ding_like.utils.streams import random_stream

RECORD, _FORMAT, _VERSION = "prompt_split.json", "ding_like.prompt_split", 1

Item = str | llm.DPOStep
"""A prompt, or a pair of answers to one."""


def prompts_of(items: Sequence[Item]) -> list[str]:
    return [item if isinstance(item, str) else item.prefix for item in items]


def _digest(prompt: str) -> str:
    """A prompt is the same under any system prompt."""
    return hashlib.blake2b(turns_of(prompt)[0].encode(), digest_size=8).hexdigest()


@dataclass
class Split:
    """Files grow and are sorted, so the run keeps the prompts that it held out, and digests of those it learned."""

    held_out: list[str] = field(default_factory=list)
    learned: set[str] = field(default_factory=set)
    judged_on: int = 0
    """The checksum of the prompts that chose the best model."""

    @classmethod
    def drawn(cls, items: Sequence[Item], env: ConfigTree) -> "Split":
        if env.eval_prompts is not None:
            return cls()
        distinct = list(dict.fromkeys(map(_digest, prompts_of(items))))
        count = min(env.n_evaluator_episode, math.ceil(env.holdout * len(distinct)))
        chosen = {distinct[row] for row in random_stream(0, "evaluator", "holdout").permutation(len(distinct))[:count]}
        return cls([prompt for prompt in prompts_of(items) if _digest(prompt) in chosen])

    def divide(self, items: Sequence[Item], env: ConfigTree) -> tuple[list[Any], list[Any]]:
        """Return the prompts or pairs to learn from, which count as learned from here on, and those held out."""
        held_out = set(map(_digest, self.held_out)) if env.eval_prompts is None else set()
        sides: tuple[list[Any], list[Any]] = [], []
        for item, prompt in zip(items, prompts_of(items), strict=True):
            sides[_digest(prompt) in held_out].append(item)
        if not sides[0]:
            raise DataError("Holding a prompt out would leave none to learn from. Add some, or set env.holdout=0.")
        self.learned.update(map(_digest, prompts_of(sides[0])))
        return sides

    def unseen(self, prompts: Sequence[str]) -> list[str]:
        return [prompt for prompt in prompts if _digest(prompt) not in self.learned]

    def save(self, path: Path) -> None:
        held_out = [{"prompt": turns_of(prompt)[0], "system": system_of(prompt)} for prompt in self.held_out]
        content = {"held_out": held_out, "learned": sorted(self.learned), "judged_on": self.judged_on}
        with atomic_write(path) as file:
            file.write(json.dumps({"format": _FORMAT, "version": _VERSION, **content}).encode())

    @classmethod
    def of_run(cls, run: Path) -> "Split | None":
        """A run has none before its first iteration ends, or if it was stored by a release that kept none."""
        if not (path := run / RECORD).exists():
            return None
        with suppress(OSError, ValueError, LookupError, TypeError):
            content = json.loads(path.read_bytes())
            if content["format"] == _FORMAT:
                if content["version"] > _VERSION:
                    raise CheckpointError(f"{path} has a newer format than this release reads. Upgrade ding_like.")
                held_out: list[str] = [
                    Utterance.of([row["prompt"]], system=row["system"]) for row in content["held_out"]
                ]
                return cls(held_out, set(content["learned"]), content["judged_on"])
        raise CheckpointError(
            f"{path} is damaged, or is not a run's record of its prompts. Restore it, or move it away."
        )


class SplitSaver(Middleware):
    """Writes the record once the first iteration is over, so that a run that fails at once leaves nothing."""

    def __init__(self, split: Split, folder: str) -> None:
        self.split, self.path, self._is_saved = split, anchored(folder) / RECORD, False

    def __call__(self, ctx: Context) -> None:
        pass

    def on_iteration_end(self, ctx: Context) -> None:
        if not (self._is_saved and in_this_run(self.path).exists()):
            write_in_run(self.path, self.split.save)
            self._is_saved = True


def read_items(cfg: CompleteConfig) -> list[Any]:
    ignored = cfg.data.ignore_keys
    return (
        llm.read_prompts(cfg.env.prompts, ignored) if cfg.data.path is None else llm.read_pairs(cfg.data.path, ignored)
    )


def without_learned(split: Split, prompts: list[str], path: str) -> list[str]:
    """A file that has only prompts to learn from can be meant for nothing else than to score those."""
    unseen = split.unseen(prompts)
    if len(unseen) < len(prompts):
        logging.getLogger("ding_like").warning(
            "The run learns from %d of the %d prompts of %s. %s",
            *(len(prompts) - len(unseen), len(prompts), path),
            "They are not scored." if unseen else "Its scores are not those of held-out prompts.",
        )
    return unseen or prompts


def require_same_file(run: Path, cfg: CompleteConfig, learned: Sequence[Any], problem: llm.HFProblem) -> None:
    """For a run without a record: its snapshot has a checksum of what it learned from, which shows the same split."""
    content = read_snapshot(run)[1]
    if cfg.runtime.resume and not content["total_step"] and not (run / "ckpt").exists():
        return
    if cfg.data.path is None:
        slot, key, expected = "TreeCollector.state_dict", "prompts", checksum(learned)
    else:
        slot, key, expected = "PairFetcher.state_dict", "pairs", _checksum_of_pairs(learned, cfg, problem)
    if PROMPTS_CHANGED in content["inexact"] or lookup(content["state"], (slot, "object", key)) != expected:
        raise CheckpointError(
            f"{cfg.data.path or cfg.env.prompts} is not as it was when the run began, so there is no telling which "
            "prompts the run held out. Restore the file, or give others to score with env.eval_prompts=FILE."
        )


def _checksum_of_pairs(pairs: Sequence[llm.DPOStep], cfg: CompleteConfig, problem: llm.HFProblem) -> int:
    """As version 1 of `PairFetcher`'s state has it: over the texts, and the tokens of each answer as it stands."""
    parts, end = [], problem.encoding.end
    for pair in pairs:
        parts += [pair.prefix, "None"]
        for answer in (pair.suffix_pos, pair.suffix_neg):
            ids = problem.tokenizer(answer, add_special_tokens=False, verbose=False)["input_ids"]
            ended = (*ids, *([] if ids and ids[-1] in problem.encoding.stops else end))
            parts += [answer, repr(ended if cfg.data.append_eos else None)]
    return checksum(parts)
