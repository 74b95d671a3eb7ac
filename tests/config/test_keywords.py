import dataclasses
import enum
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Optional

import pytest
from pydantic import Field

from ding_like.config.checks.keywords import check_keywords
from ding_like.utils import ConfigError

Width = Annotated[int, Field(ge=1)]
LIVE = object()
Colour = enum.Enum("Colour", "RED")
Options = dataclasses.make_dataclass("Options", [("size", int)])


def check(annotation, value):
    def target(x): ...

    target.__annotations__["x"] = annotation
    return check_keywords(target, {"x": value}, "args")["x"]


@pytest.mark.parametrize(
    ("annotation", "value", "result"),
    [
        (int, 1e3, 1000),
        (float, 2, 2),
        (int | float, 2.0, 2.0),
        (Optional[int], None, None),  # noqa: UP045
        ("int | None", 3.0, 3),
        (Sequence[Width], [64.0, 8], [64, 8]),
        (tuple[int, str], [1.0, "a"], [1, "a"]),
        (int | Sequence[int], (2.0,), (2,)),
        (Literal["a", 1], "a", "a"),
        (Literal[1, 2], 2.0, 2),
        (int | Options, 2.0, 2),
        (tuple[int, float], [1.0, 2.0], [1, 2.0]),
        (Sequence, "abc", "abc"),
        (Path, None, None),
        (Path, "a/b", "a/b"),
        (Annotated[Path, "note"], "a/b", "a/b"),
        (int, LIVE, LIVE),
        (list[int], [LIVE], [LIVE]),
        (tuple[float, float], [1, 2.0], [1, 2.0]),
        (float, float("inf"), float("inf")),
        (Colour, "RED", "RED"),
        (Callable[[int], int], "module:name", "module:name"),
        (str | type[int] | None, 3, 3),
        (Options | None, {"size": "large"}, {"size": "large"}),
        (Options, {}, {}),
        (dict[str, int], {"a": "text"}, {"a": "text"}),
        (Any, 2.0, 2.0),
        ("NotImported", 2.0, 2.0),
        ("any words at all", 2.0, 2.0),
        ([int], "a", "a"),
    ],
)
def test_values_that_fit_pass(annotation, value, result):
    assert repr(check(annotation, value)) == repr(result)


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (int, 1.5, "a whole number"),
        (int, True, "a whole number"),
        (int, float("inf"), "a whole number"),
        (float, "0.1", "a number"),
        (bool, "false", "true or false"),
        (str, 3, "text"),
        (int | None, "x", "a whole number or null"),
        (Sequence[int], 64, "a list"),
        (Sequence[int], "64", "a list"),
        (list[int], [1, "a"], "a list in which each entry is a whole number"),
        (tuple[int, int], [1], "a list of 2 entries"),
        (tuple[int, int], [1, 2, 3], "a list of 2 entries"),
        (int | Sequence[int], "x", "a whole number or a list"),
        (int | Sequence[int], [1, 1.5], "a list in which each entry is a whole number"),
        (Literal["LN", "BN"] | None, "ln", "'LN' or 'BN' or null"),
        (float, True, "a number"),
        (bool, 1, "true or false"),
        (bool, 1.0, "true or false"),
        (dict[str, int], [1], "a mapping"),
        (Literal["a", 1], 2, "'a' or 1"),
        (Literal["a", 1], True, "'a' or 1"),
        (Literal["a", False], 0, "'a' or False"),
        (bool, {1: 2}, "true or false"),
        (Sequence[int], {1: 2}, "a list"),
        (int, [None, int], "a whole number"),
        (list[int], ["a", int], "a list in which each entry is a whole number"),
        (Width | None, 0, "greater than or equal to 1"),
        (Sequence[Width] | None, [4, 0], "a list in which each entry is greater than or equal to 1"),
    ],
)
def test_values_that_contradict_the_annotation_are_refused(annotation, value, expected):
    with pytest.raises(ConfigError) as caught:
        check(annotation, value)
    assert str(caught.value) == f"args.x should be {expected}, but is {value!r}."


class Bonus:
    def __init__(self, cfg: "Unresolved", scale: "Width", limit: int = None) -> None: ...  # noqa: F821, RUF013


def test_unknown_and_missing_names_are_reported_together():
    with pytest.raises(ConfigError) as caught:
        check_keywords(Bonus, {"scael": 1}, "middleware.0.args", supplied=["cfg"])
    assert str(caught.value).splitlines()[1:] == [
        "- Unknown key 'middleware.0.args.scael': Bonus does not take it. Did you mean 'scale'?",
        "- middleware.0.args.scale is missing: Bonus needs it.",
    ]


def test_one_unresolved_annotation_does_not_hide_the_others():
    checked = check_keywords(Bonus, {"cfg": 1, "scale": 2.0, "limit": None}, "args")
    assert repr(checked) == "{'cfg': 1, 'scale': 2, 'limit': None}"


@pytest.mark.parametrize("fn", [dict, lambda *args, **more: 0, functools.partial(lambda a, x: 0, 1)])
def test_unusual_signatures_are_tolerated(fn):
    assert check_keywords(fn, {"x": 1.0}, "args") == {"x": 1.0}
