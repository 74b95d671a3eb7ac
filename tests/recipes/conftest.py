from tests.entry.conftest import user_files

__all__ = ["user_files"]
