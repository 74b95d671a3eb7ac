"""How large a config may be. Anything larger is data, and belongs in a file that the config names."""

MAX_BYTES = 128 * 1024
"""Of one file or override."""
MAX_VALUES = 5_000
"""Keys and values in one file or override, counting each YAML alias as all that it stands for."""
MAX_DEPTH = 32
"""Levels of mappings and lists."""

TOO_LARGE = f"is larger than the limit of {MAX_BYTES // 1024} KiB. Keep data in its own file, and give that file's path"
TOO_MANY = f"holds more than {MAX_VALUES:,} keys and values. Keep data in its own file, and give that file's path"
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep, or contains itself. Flatten it"
