"""Seeds as they are typed: `0-4`, `3` or `0,2,10-12`."""

import re
from collections import Counter

_MOST_SEEDS = 1000


def seed_range(text: str) -> list[int]:
    """Return the seeds in the order given. A range includes both its ends."""
    seeds: list[int] = []
    for part in text.split(","):
        if not (found := re.fullmatch(r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*)?", part)):
            raise ValueError(f"{text!r} is not a list of seeds. Write one such as 0-4, or 0,2,10-12.")
        first, last = int(found[1]), int(found[2] or found[1])
        if last < first:
            raise ValueError(f"The range {first}-{last} runs backwards. Write {last}-{first}.")
        if len(seeds) + last - first >= _MOST_SEEDS:
            raise ValueError(f"{text!r} is more than {_MOST_SEEDS:,} seeds. Give fewer.")
        seeds += range(first, last + 1)
    if repeated := [seed for seed, count in Counter(seeds).items() if count > 1]:
        raise ValueError(f"The seed {repeated[0]} is given twice, and would be the same run. Keep one.")
    return seeds
