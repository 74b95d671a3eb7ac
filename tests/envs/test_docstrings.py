"""Runs the examples that the API reference shows for envs."""

import inspect

import pytest

from ding_like import envs
from tests.test_docs import run_page


@pytest.mark.slow
def test_the_examples_in_the_docstrings_run():
    documented = (envs, envs.make_env, envs.create_env_manager, envs.as_env_manager, envs.BatchedEnv)
    texts = [inspect.getdoc(each) for each in documented]
    assert all("```python" in text for text in texts)
    run_page("\n".join(texts))
