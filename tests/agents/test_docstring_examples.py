"""Runs the examples that the API reference shows for offline learning."""

import inspect

import pytest

import ding_like.policy.offline
from ding_like.agents.offline import FQE, BaseAgent, MOPPAgent, make_agent
from ding_like.data import Dataset
from tests.paths import ROOT
from tests.test_docs import BLOCK, run_page


@pytest.mark.slow
def test_the_docstrings_examples_run_after_the_guides_first_one():
    guide = BLOCK.search((ROOT / "docs/how-to/own-loop.md").read_text(encoding="utf-8"))[0]
    docstrings = [
        inspect.getdoc(each) for each in (make_agent, FQE, MOPPAgent, BaseAgent, Dataset, ding_like.policy.offline)
    ]
    assert all(BLOCK.search(each) for each in docstrings)
    check = "```python\nassert restored.test_policies['main'](state) == agent.test_policies['main'](state)\n```"
    run_page("\n".join([guide, *docstrings, check]))
