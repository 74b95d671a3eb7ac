import shutil
import sys
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def user_files(tmp_path, monkeypatch):
    """Put a user's modules in the working directory, and forget them afterwards."""
    files = list(Path(__file__).with_name("user_files").glob("*.py"))
    for file in files:
        shutil.copy(file, tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for file in files:
        sys.modules.pop(file.stem, None)
