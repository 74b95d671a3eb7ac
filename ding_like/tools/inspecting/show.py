"""`show`: a complete config as YAML, with each key's meaning and the run's pipeline as comments."""

import inspect
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from ding_like.config.checks.keywords import keyword_parameters
from ding_like.config.checks.policy import stock_model
from ding_like.config.classes import find_model, find_policy
from ding_like.config.files.saving import inline, to_plain
from ding_like.config.kinds import kind_of
from ding_like.config.schema import WrapperConfig
from ding_like.config.tree import CompleteConfig, Key, copy_tree
from ding_like.recipes.base import recipe_for
from ding_like.tools.inspecting.field_docs import Setting, settings_of
from ding_like.tools.inspecting.model_keys import COMMON, model_meanings

_WIDTH, _COLUMN = 120, 40
_MODEL = ("policy", "model")


def default_text(default: object) -> str:
    """A field's or a model's default is a tuple only so that it cannot change. A loaded config has a list there."""
    return inline(copy_tree(default, keep_tuples=False))


def annotated_config(cfg: CompleteConfig) -> str:
    return "\n".join(_Writer(cfg).lines())


def describe_pipeline(cfg: CompleteConfig) -> str:
    """Return the stages that a run would get, as YAML comments."""
    cfg = CompleteConfig(copy_tree(cfg))
    cfg.runtime.executor, cfg.runtime.resume, cfg.policy["cuda"] = "eager", False, False
    lines = ["The pipeline, in the order of each iteration.", *recipe_for(cfg)(cfg).describe()]
    return "\n".join(f"# {line}".rstrip() for line in lines)


class _Writer:
    def __init__(self, cfg: CompleteConfig) -> None:
        self.tree = to_plain(cfg)
        self.model: Any = None
        self.schema = (kind := kind_of(cfg)).Config
        self.found: dict[Key, dict[str, Setting]] = {}
        """The settings that depend on the classes which the config names."""
        if kind.has_policy:
            policy = find_policy(cfg)
            self.model = stock_model(policy, cfg) or find_model(cfg)
            arguments = COMMON | model_meanings(self.model)
            self.found = {
                ("env",): settings_of(WrapperConfig),
                ("policy",): settings_of(policy.Config),
                _MODEL: {name: Setting(meaning, "") for name, meaning in arguments.items()},
            }

    def lines(self) -> Iterator[str]:
        return self._section(self.tree, self.schema, ())

    def _section(self, tree: Mapping[Any, Any], schema: type[BaseModel] | None, where: Key) -> Iterator[str]:
        settings, indent = (settings_of(schema) if schema else {}) | self.found.get(where, {}), "  " * len(where)
        for name, value in tree.items():
            key, head = (*where, name), f"{indent}{inline(name)}:"
            setting = settings.get(name) or Setting("A key of the env's own class." if where == ("env",) else "", "")
            comment = _comment(setting)
            if value and (setting.section or key == _MODEL) and isinstance(value, dict | list):
                yield from [""] * (not where)
                yield from _commented(head, comment)
                yield from self._entries(value, setting.section, key)
            else:
                yield from _commented(f"{head} {inline(value)}", comment)
            if key == _MODEL:
                yield from self._model_defaults(value)

    def _entries(self, value: dict[str, Any] | list[Any], schema: type[BaseModel] | None, where: Key) -> Iterator[str]:
        if isinstance(value, dict):
            yield from self._section(value, schema, where)
            return
        for place, entry in enumerate(value):
            first, *rest = self._section(entry, schema, (*where, place))
            yield from ("  " * len(where) + "- " + first.lstrip(), *rest)

    def _model_defaults(self, given: Mapping[str, Any]) -> Iterator[str]:
        """These are comments: as keys they would make another config, with which a run would refuse to resume."""
        for name, parameter in keyword_parameters(self.model)[0].items():
            if name not in given and parameter.default is not inspect.Parameter.empty:
                line = f"    # {name}: {default_text(parameter.default)}"
                yield from _commented(line, self.found[_MODEL][name].meaning)


def _comment(setting: Setting) -> str:
    """Add the choices, unless the meaning names them all."""
    choices = setting.takes.split("`")[1::2]
    is_told = len(choices) < 2 or all(f"`{choice}`" in setting.meaning for choice in choices)
    return setting.meaning if is_told else f"{setting.meaning} One of {setting.takes}.".strip()


def _commented(line: str, comment: str) -> Iterator[str]:
    rows = [f"# {row}" for row in textwrap.wrap(comment.replace("`", ""), _WIDTH - _COLUMN - 2, break_on_hyphens=False)]
    if rows and len(line) < _COLUMN:
        line = line.ljust(_COLUMN) + rows.pop(0)
    yield line
    yield from (" " * _COLUMN + row for row in rows)
