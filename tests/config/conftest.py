import sys

import pytest

from ding_like.utils import ENV_REGISTRY, MODEL_REGISTRY, POLICY_REGISTRY


@pytest.fixture(autouse=True)
def forget_users_modules(monkeypatch, tmp_path):
    """What a test registers, or imports from its folder, must not reach the next test."""
    for registry in (ENV_REGISTRY, MODEL_REGISTRY, POLICY_REGISTRY):
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for file in tmp_path.glob("**/*.py"):
        sys.modules.pop(file.stem, None)
