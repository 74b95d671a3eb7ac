import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ding_like.data import DequeBuffer
from ding_like.data.buffer.sequences import Window
from tests.data.buffer.support import assert_same, episode, filled


def draw(buffer, window, size=200, **options):
    batch = buffer.draw_sequences(size, np.random.default_rng(0), window, 0.5, **options)
    return {key: column.reshape(size, window.steps) for key, column in batch.arrays.items()}


def forms(rows):
    """The distinct sequences, with `.` for padding and brackets around the steps in the loss."""

    def show(step, valid, in_loss):
        return f"[{step}]" if in_loss else str(step) if valid else "."

    return {
        " ".join(map(show, *each)) for each in zip(rows["episode_step"], rows["valid"], rows["in_loss"], strict=True)
    }


def test_sliced_sequences_tile_an_episode_and_burn_in_where_there_is_a_past():
    rows = draw(filled(9, episode([0] * 5, "terminated")), Window(2, 3, 1), sliced=True)
    assert forms(rows) == {". . . [0] [1] 2", ". 0 1 [2] [3] 4", "1 2 3 [4] . ."}


def test_an_episode_shorter_than_the_burn_in_is_learned_from():
    rows = draw(filled(9, episode([0] * 2, "terminated")), Window(2, 3))
    assert forms(rows) == {". . . [0] [1]", ". . . [0] 1", ". . 0 [1] ."}


@pytest.mark.parametrize(("end", "discount"), [("terminated", 0), ("truncated", 0.5)])
def test_padding_ends_on_the_true_final_observation(end, discount):
    rows = draw(filled(9, episode([0] * 2, end), episode([0] * 2, env=1)), Window(4), sliced=True)
    first = rows["env_data_id"][:, 0] == 0
    assert set(rows["next_obs"][first, -1]) == {2} and set(rows["discount"][first, 1]) == {discount}


@pytest.mark.parametrize("sliced", [False, True])
@pytest.mark.parametrize("priorities", [None, np.arange(1.0, 10)])
def test_a_weighted_mean_over_each_sequence_weighs_all_rows_alike(sliced, priorities):
    buffer = filled(9, episode([0] * 7, "terminated"), episode([0] * 2, env=1), priorities=priorities)
    rows = draw(buffer, Window(3, 2, 1), 40_000, sliced=sliced)
    weight = rows.get("priority_IS", 1) * rows["in_loss"] / rows["in_loss"].sum(1, keepdims=True)
    total = np.bincount(rows["index"].ravel(), weight.ravel())
    assert total / total.sum() == pytest.approx(np.full(9, 1 / 9), rel=0.06)


PUSHES = st.lists(
    st.tuples(st.integers(0, 2), st.sampled_from([1, 2, 5, 60]), st.booleans(), st.booleans(), st.booleans()),
    min_size=1,
    max_size=15,
)


@given(PUSHES, st.sampled_from([3, 10, 100]), st.integers(1, 4), st.integers(0, 3), st.booleans())
def test_a_sequence_holds_just_the_stored_neighbours_and_a_restored_buffer_agrees(
    pushes, size, length, burn_in, sliced
):
    buffer, window, episodes, steps = DequeBuffer(size, sliced), Window(length, burn_in, 2), [0, 1, 2], [0, 0, 0]
    for env, count, ends, deletes, draws in [*pushes, (0, 1, False, False, True)]:
        buffer.push(episode([0] * count, "truncated" if ends else None, episodes[env], steps[env]))
        episodes[env], steps[env] = (episodes[env] + 3, 0) if ends else (episodes[env], steps[env] + count)
        if deletes and len(buffer) > 2:
            buffer.delete(buffer[-2].index)
        if not draws:
            continue
        rows, stored = draw(buffer, window, 20), {(int(x.data.env_data_id), int(x.data.episode_step)) for x in buffer}
        for ids, found, valid in zip(rows["env_data_id"], rows["episode_step"], rows["valid"], strict=True):
            wanted = found[burn_in] + np.arange(-burn_in, length + 2)
            present = np.array([(ids[burn_in], step) in stored for step in wanted])
            reached = [present[min(at, burn_in) : max(at, burn_in) + 1].all() for at in range(window.steps)]
            assert valid.tolist() == reached and len(set(ids)) == 1
            assert found.tolist() == wanted.clip(wanted[valid][0], wanted[valid][-1]).tolist()
        restored = DequeBuffer(size, sliced)
        restored.load_state_dict(buffer.state_dict())
        assert_same(draw(restored, window, 20), rows)


def test_an_empty_buffer_or_window_is_refused():
    with pytest.raises(ValueError, match="empty buffer"):
        draw(DequeBuffer(3), Window(2))
    with pytest.raises(ValueError, match="1 or more"):
        draw(filled(3, episode([0])), Window(0))
