"""Images are stored as shared frames, and nothing that reads the buffer can tell."""

import logging
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ding_like.data import DequeBuffer, as_dataset
from ding_like.data.buffer import frames, memory
from ding_like.data.buffer.columns import take
from ding_like.data.buffer.images import images_in
from ding_like.utils import Batch, CheckpointError
from ding_like.utils.storage import load_file, pack, unpack
from ding_like.utils.tree import to_arrays, tree_map
from tests.data.buffer.support import assert_same, every_row, filled
from tests.paths import FIXTURES

FORMS = {
    "first": lambda stack: stack,
    "last": lambda stack: np.moveaxis(stack, 1, -1),
    "colour stack": lambda stack: np.stack([stack, ~stack, stack // 2], -1),
    "unstacked": lambda stack: np.tile(stack[:, -1], (1, 2, 2)),
    "odd bytes": lambda stack: np.pad(stack, [(0, 0), (0, 0), (0, 1), (0, 1)]),
    "bool": lambda stack: np.moveaxis(stack > 127, 1, -1),
    "float": lambda stack: np.moveaxis(stack, 1, -1) / np.float32(255),
    "dict": lambda stack: {"in": {"camera": stack}, "map": ~np.moveaxis(stack, 1, -1), "speed": stack[:, 0, 0, :2]},
}


class Cameras:
    """Envs that show a stack of 4 random frames, and end an episode after `length` steps."""

    def __init__(self, envs, form="first", length=100, padding="first", side=16):
        self.rng, self.side = np.random.default_rng(0), side
        self.form, self.length, self.padding = FORMS[form], length, padding
        self.ids, self.step = np.arange(envs), 0
        self.stack = self.first_stack()

    def new_frames(self, count=1):
        return self.rng.integers(256, size=(len(self.ids), count, self.side, self.side), dtype=np.uint8)

    def first_stack(self):
        stack = self.new_frames(4)
        if self.padding != "none":
            stack[:, :3] = stack[:, 3:] if self.padding == "first" else 0
        return stack

    def collect(self, steps=1):
        batches, count = [], len(self.ids)
        for _ in range(steps):
            after, ended = np.concatenate([self.stack[:, 1:], self.new_frames()], 1), self.step + 1 == self.length
            columns = {"obs": self.form(self.stack), "next_obs": self.form(after), "env_data_id": self.ids}
            columns |= {"episode_step": np.full(count, self.step), "terminated": np.full(count, ended)}
            batches.append(Batch.wrap({**columns, "reward": np.ones(count, np.float32)}))
            self.stack, self.step = after, self.step + 1
            if ended:
                self.stack, self.step, self.ids = self.first_stack(), 0, self.ids + count
        return Batch.concatenate(batches)


def frames_in(buffer):
    return sum(map(len, {image.pool for image in images_in(buffer._ring.columns)}))


def observations(rows):
    return to_arrays({name: rows[name] for name in ("obs", "next_obs")})


OPERATIONS = st.one_of(
    st.tuples(st.just("push"), st.integers(1, 6)),
    st.tuples(st.sampled_from(["push", "lose", "update", "delete", "resume", "reload"]), st.integers(1, 20)),
)


CASES = given(
    st.sampled_from(list(FORMS)),
    st.sampled_from(["first", "zeros", "none"]),
    st.tuples(st.integers(1, 14), st.integers(1, 3), st.integers(1, 6)),
    st.sampled_from([None, []]),
    st.lists(OPERATIONS, min_size=3, max_size=12),
)


def check_every_read(form, padding, sizes, priorities, operations):
    size, envs, length = sizes
    cameras = Cameras(envs, form, length, padding)

    def as_vectors(rows):
        """The model: only images are shared, so their rows are stored in full once they are flat."""
        return {**rows, **tree_map(lambda leaf: leaf.reshape(len(leaf), -1), observations(rows))}

    shared, model = filled(size, priorities=priorities), filled(size, priorities=priorities)
    shared.mirror_on(torch.device("cpu"))
    for turn, (operation, number) in enumerate([("push", 1), *operations]):
        index = model[number % len(model)].index if len(model) else "-1"
        rows = cameras.collect(number if operation == "push" else 1).arrays
        for buffer, given_rows in ((shared, rows), (model, as_vectors(rows))):
            if operation == "push":
                buffer.push(Batch.wrap(given_rows))
            elif operation == "update":
                buffer.update(index, Batch.wrap(given_rows)[0])
            elif operation == "delete":
                buffer.delete(index)
            elif operation == "resume":
                buffer.load_state_dict(unpack(pack(buffer.state_dict())))
            elif operation == "reload":
                buffer.save_data("buffer.pt")
                buffer.load_data("buffer.pt")
        if not len(model):
            continue
        assert frames_in(shared) and not frames_in(model)
        found, expected = (each.draw(30, np.random.default_rng(turn), 1 + turn % 3) for each in (shared, model))
        assert_same(as_vectors(found.arrays), expected.arrays)
        assert_same(
            as_vectors(Batch.of([item.data for item in shared]).arrays), Batch.of([item.data for item in model]).arrays
        )
        held = {(image.pool, id_) for image in images_in(shared._ring.columns) for id_ in image.ids.flat if id_}
        assert frames_in(shared) == len(held)


test_every_read_gives_what_a_buffer_of_whole_copies_gives = settings(max_examples=25)(CASES(check_every_read))
test_many_more_reads_do = pytest.mark.slow(settings(max_examples=60)(CASES(check_every_read)))


@pytest.mark.parametrize(("padding", "opening"), [("first", 1), ("zeros", 1), ("none", 4)])
@pytest.mark.parametrize("form", ["first", "last", "colour stack", "odd bytes", "bool", "float", "dict"])
@pytest.mark.parametrize("steps", [1, 20])
def test_each_frame_is_stored_once(form, padding, opening, steps):
    cameras = Cameras(3, form, 10, padding)
    buffer = filled(4000, *(cameras.collect(steps) for _ in range(20 // steps)))
    # 60 steps bring a frame each, and 6 episodes those of their first stack. Zeros are free, but not once inverted.
    expected = (60 + 6 * opening) * (2 if form == "dict" else 1)
    assert frames_in(buffer) == expected + (padding == "zeros" and form in ("dict", "colour stack"))


def test_sharing_needs_no_episode_numbers_and_no_stack():
    cameras = Cameras(3, "unstacked")
    buffer = filled(4000, *(Batch.wrap(observations(cameras.collect().arrays)) for _ in range(20)))
    assert frames_in(buffer) == 60 + 3


def test_a_ring_that_wraps_takes_no_more_memory():
    cameras, buffer = Cameras(2, length=7), DequeBuffer(50)
    for _ in range(100):
        buffer.push(last := cameras.collect(25))
    assert_same(observations(every_row(buffer)), observations(last.arrays))
    # One push replaces all rows: 50 frames and 2 x 7 that open episodes, old and new side by side at worst.
    assert len(buffer.state_dict()["ring"]["images"]["pools"][256]["frames"]) <= 2 * 64


def test_frames_that_hash_alike_are_kept_apart(monkeypatch):
    monkeypatch.setattr(frames, "_weights", lambda count: np.zeros(count, np.uint64))
    rows = Cameras(2).collect(300)
    assert_same(observations(every_row(filled(500, rows))), observations(rows[100:].arrays))


def test_rows_that_share_nothing_are_stored_in_full():
    rng, buffer = np.random.default_rng(0), DequeBuffer(5)
    for _ in range(3):
        rows = {name: rng.integers(256, size=(5, 4, 16, 16), dtype=np.uint8) for name in ("obs", "next_obs")}
        buffer.push(Batch.wrap(rows))
    assert frames_in(buffer) == 5 * 8
    slots = np.array([[4, 0], [1, 1]])  # As a sampler of sequences gives them.
    assert_same(take(buffer._ring.columns, slots), take(rows, slots))


def test_a_stack_holds_no_frame_of_the_episode_before():
    def stack(*counts):
        return np.ones((3, 20, 20), np.uint8) * np.array(counts, np.uint8)[:, None, None]

    stacks = [stack(0, 0, 0), stack(0, 0, 1), stack(0, 1, 2), stack(1, 2, 3), stack(2, 3, 4)]
    episode = Batch(obs=np.stack(stacks[:4]), next_obs=np.stack(stacks[1:]), terminated=[False] * 3 + [True])
    rows = every_row(filled(5, episode, episode))
    assert rows["next_obs"][0, :, 0, 0].tolist() == [2, 3, 4] and rows["obs"][1, :, 0, 0].tolist() == [0, 0, 0]


def test_a_mirror_grows_when_frames_stop_coming_again():
    buffer, rng = filled(40, Cameras(1).collect(2)), np.random.default_rng(0)
    buffer.mirror_on(torch.device("cpu"))
    buffer.draw(1, rng)
    rows = Cameras(1, length=1, padding="none").collect(40)
    buffer.push(rows)
    drawn = buffer.draw(99, rng).arrays
    assert isinstance(drawn["obs"], torch.Tensor)
    assert_same(observations(drawn), observations(rows[drawn["index"] - 2].arrays))


def test_a_million_atari_steps_are_expected_to_take_under_7_5_gb(caplog, monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 7.5e9)
    buffer = filled(10**6, Cameras(8, side=84, padding="none").collect())
    assert 7056e6 < buffer.nbytes < 7.5e9 and not caplog.records
    monkeypatch.setattr(memory, "machine_memory", lambda: 7e9)
    filled(10**6, Cameras(8, side=84).collect())
    assert "takes 7.1 GB" in caplog.text


def test_the_warning_comes_later_if_less_is_shared_than_expected(caplog, monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 1e9)
    cameras = Cameras(4096, length=1, padding="none")
    with caplog.at_level(logging.WARNING, "ding_like"):
        buffer = filled(10**6, cameras.collect())
        assert not caplog.records
        buffer.push(cameras.collect(4))
    (record,) = caplog.records
    assert "takes 1.4 GB" in record.message  # 5 frames of 260 bytes, 32 of ids and 31 of other columns and links.


def test_a_snapshot_copies_no_frames_and_a_resumed_buffer_stores_the_same():
    cameras = Cameras(4, side=84, length=9)
    original, restored = filled(200, cameras.collect(70)), DequeBuffer(200)
    tracemalloc.start()
    original.save_data("buffer.pt")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * 7056 / 4
    restored.load_state_dict(load_file("buffer.pt", "buffer", 2, mmap=True))
    rows = cameras.collect(5)
    original.push(rows), restored.push(rows)
    for part in (lambda ring: ring["columns"], lambda ring: ring["images"]["pools"]):
        assert_same(*(part(buffer.state_dict()["ring"]) for buffer in (original, restored)))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda ring: ring["columns"]["obs"].put(0, 999), "damaged"),
        (lambda ring: ring["images"]["pools"][256].update(free=np.array([1])), "damaged"),
        (lambda ring: ring["images"]["columns"][0].update(count=2), "damaged"),
        (lambda ring: ring["images"].update(version=2), "Upgrade"),
    ],
)
def test_damaged_or_newer_frames_are_refused(damage, words):
    state = filled(5, Cameras(1).collect(3)).state_dict()
    damage(state["ring"])
    with pytest.raises(CheckpointError, match=words):
        DequeBuffer(5).load_state_dict(state)


def fixture_rows():
    """Steps 0 to 5 of a counter env, stacked channels last. The fixture is a buffer of 4 that was given these."""
    counts = (np.arange(7)[:, None] + np.arange(-3, 1)).clip(0).astype(np.uint8)
    stacks = counts[:, None, None] + np.arange(256, dtype=np.uint8).reshape(16, 16, 1)
    return Batch(obs=stacks[:-1], next_obs=stacks[1:])


@pytest.mark.parametrize("resumed", [False, True])
def test_a_file_with_images_of_the_first_release_opens(resumed):
    path, buffer = FIXTURES / "buffer_images_v2.pt", DequeBuffer(4)
    buffer.load_state_dict(load_file(path, "buffer", 2)) if resumed else buffer.load_data(path)
    assert_same(observations(every_row(buffer)), fixture_rows()[2:].arrays)
    assert frames_in(buffer) == 7


@pytest.mark.parametrize("resumed", [False, True])
def test_the_whole_images_of_a_dataset_are_loaded_as_shared_frames(resumed):
    rows, buffer = fixture_rows()[2:].arrays, DequeBuffer(4)
    as_dataset(rows | {"action": np.arange(4) % 2}).as_buffer().save_data("whole.pt")
    buffer.load_state_dict(load_file("whole.pt", "buffer", 2)) if resumed else buffer.load_data("whole.pt")
    assert_same(observations(every_row(buffer)), rows)
    assert frames_in(buffer) == 7
