"""Random histories, against a list of dicts that searches for each successor."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ding_like.utils import Batch
from ding_like.utils.storage import pack, unpack
from tests.data.buffer.support import filled

GAMMA, ALPHA, BETA = 0.9, 0.7, 0.5


class Model:
    def __init__(self, size):
        self.size, self.rows, self.next_id, self.highest = size, [], 0, 1.0
        self.episodes, self.steps = [0, 1, 2], Counter()

    def collect(self, rng, steps, interleave, drop):
        """Return the next rows of three envs, less a share that a middleware dropped."""
        rows = []
        for env in np.tile(range(3), steps) if interleave else np.repeat(range(3), steps):
            episode, (terminated, truncated) = self.episodes[env], rng.random(2) < 0.07
            row = {"obs": rng.integers(10**6), "next_obs": rng.integers(10**6), "reward": rng.integers(-9, 10)}
            row |= {"terminated": terminated, "truncated": truncated}
            rows.append(row | {"env_data_id": episode, "episode_step": self.steps[episode]})
            self.steps[episode] += 1
            self.episodes[env] += 3 * int(terminated or truncated)
        return [row for row in rows if rng.random() >= drop]

    def push(self, rows, meta):
        for row in rows[-self.size :]:
            self.rows.append(row | {"id": self.next_id, "priority": self.highest, "meta": meta})
            self.next_id += 1
        self.rows = [row for row in self.rows if row["id"] >= self.next_id - self.size]

    def window(self, row, nstep):
        by_step = {(other["env_data_id"], other["episode_step"]): other for other in self.rows}
        window = [row]
        while len(window) < nstep and (key := (row["env_data_id"], row["episode_step"] + len(window))) in by_step:
            window.append(by_step[key])
        return window


def check(buffer, model, nstep, rng):
    assert len(buffer) == len(model.rows)
    if not model.rows:
        return
    rows, by_id = buffer.draw(30, rng, nstep, GAMMA).arrays, {row["id"]: row for row in model.rows}
    windows = [model.window(by_id[row_id], nstep) for row_id in rows["index"]]
    for name, place in [("obs", 0), ("episode_step", 0), ("next_obs", -1), ("terminated", -1), ("truncated", -1)]:
        assert rows[name].tolist() == [window[place][name] for window in windows]
    rewards = [sum(GAMMA**step * row["reward"] for step, row in enumerate(window)) for window in windows]
    assert rows["reward"] == pytest.approx(rewards, abs=1e-5)
    assert rows["discount"] == pytest.approx([0 if w[-1]["terminated"] else GAMMA ** len(w) for w in windows])
    if buffer.prioritised:
        lowest = min(row["priority"] for row in model.rows)
        weights = [(lowest / window[0]["priority"]) ** (ALPHA * BETA) for window in windows]
        assert rows["priority_IS"] == pytest.approx(weights, rel=1e-5)


pushes = st.tuples(st.just("push"), st.sampled_from([1, 2, 5, 25]), st.booleans(), st.sampled_from([0, 0.2]))
others = st.tuples(st.sampled_from(["prioritise", "prioritise", "delete", "delete", "note", "resume", "clear"]))


CASES = given(
    size=st.sampled_from([1, 2, 7, 40, 100]),
    prioritised=st.booleans(),
    nstep=st.integers(1, 5),
    seed=st.integers(0, 999),
    history=st.lists(pushes | others, min_size=5, max_size=15),
)


def check_any_history_matches_the_model(size, prioritised, nstep, seed, history):
    def new():
        return filled(size, priorities=[] if prioritised else None, alpha=ALPHA, beta=BETA)

    buffer, model, rng = new(), Model(size), np.random.default_rng(seed)
    for turn, (action, *options) in enumerate(history):
        ids = rng.integers(model.next_id - size - 2, model.next_id + 2, size // 2 + 1).tolist()
        by_id = {row["id"]: row for row in model.rows}
        if action == "push":
            rows, meta = model.collect(rng, *options), {"turn": turn} if turn % 2 else {}
            buffer.push(Batch.of(rows), meta)
            model.push(rows, meta)
        elif action == "prioritise":
            errors = rng.normal(size=len(ids)) * rng.integers(4, size=len(ids))
            buffer.update_priorities(ids, errors)
            for row_id, error in zip(ids, errors, strict=True):
                if row_id in by_id:
                    by_id[row_id]["priority"] = max(abs(error), 1e-6)
                    model.highest = max(model.highest, abs(error))
        elif action == "delete":
            buffer.delete(ids)
            model.rows = [row for row in model.rows if row["id"] not in ids]
        elif action == "note":
            for row_id in ids:
                assert buffer.update(row_id, meta={"note": row_id}) == (row_id in by_id)
                by_id.get(row_id, {})["meta"] = {"note": row_id}
        elif action == "resume":
            state, buffer = unpack(pack(buffer.state_dict())), new()
            buffer.load_state_dict(state)
        else:
            buffer.clear()
            model.rows, model.highest = [], 1.0
        check(buffer, model, nstep, rng)
    items = [(int(item.index), item.meta | {"priority": 0}) for item in buffer]
    assert items == [(row["id"], row["meta"] | {"priority": 0}) for row in model.rows]


test_any_history_matches_the_model = settings(max_examples=50)(CASES(check_any_history_matches_the_model))
test_many_more_histories_match_it = pytest.mark.slow(
    settings(max_examples=150)(CASES(check_any_history_matches_the_model))
)
