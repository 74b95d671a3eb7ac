"""Replacing the keywords among a config's overrides by the settings that they stand for there."""

from collections.abc import Sequence

from ding_like.config.classes import Resolve
from ding_like.config.draft import Draft, preview_of
from ding_like.config.files.overrides import parse_overrides
from ding_like.config.files.sources import Given
from ding_like.config.kinds import RunKind
from ding_like.config.problems import Problems
from ding_like.config.spellings.keywords import split_keywords, translate_keywords
from ding_like.config.spellings.table import keywords_of
from ding_like.config.spellings.translation import Translation
from ding_like.config.tree import copy_tree


def spelt_out(kind: type[RunKind], given: Given, overrides: Sequence[str], resolve: Resolve) -> list[str]:
    """Return `overrides` without keywords. `given` stays as it is."""
    keywords, plain = split_keywords(overrides)
    if not keywords:
        return plain
    # A first reading supplies what units depend on, such as the number of envs. The keywords may mend its problems.
    given, problems = given._replace(main=copy_tree(given.main)), Problems()
    draft = Draft(kind, given, preview_of(given, plain, problems), plain, problems, resolve)
    if draft.run is None or draft.env is None or draft.policy is None or not draft.has_classes:
        problems.raise_any()
    settings = copy_tree(draft.run) | {"env": draft.env, "policy": draft.policy}
    table = keywords_of(draft.keys, draft.policy_class.data_spec.offline)
    translation = Translation(draft.keys, settings, parse_overrides(plain, draft.keys.text))
    return [*plain, *translate_keywords(keywords, settings["policy"].type, table, translation)]
