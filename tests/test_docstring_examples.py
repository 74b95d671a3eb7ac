"""Runs the examples that the API pages show from docstrings."""

import inspect
import pkgutil

import pytest

from tests.test_docs import run_page, script_of


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ding_like.league", "ding_like.league:BattleSampleSerialCollector", "ding_like.llm"])
def test_a_docstrings_examples_run(name):
    text = inspect.getdoc(pkgutil.resolve_name(name))
    assert script_of(text)
    run_page(text)
