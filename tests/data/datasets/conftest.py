import pytest

from ding_like.data.datasets import ordering, source, steps, tables


@pytest.fixture
def tiny_chunks(monkeypatch):
    """So that a few rows cross the borders of chunks."""
    for module in (source, ordering, tables):
        monkeypatch.setattr(module, "CHUNK_ROWS", 3)
    monkeypatch.setattr(steps, "CHUNK_ROWS", 16)
    monkeypatch.setattr(tables, "_BLOCK_BYTES", 64)
    monkeypatch.setattr(tables, "_ROWS_IN_A_BLOCK", 6)
