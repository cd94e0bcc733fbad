import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trainers.strokes.keyed import derive_key, permute


@given(st.integers(1, 3000), st.integers(0, 2**32))
def test_permute_is_a_permutation(count, seed):
    assert sorted(permute(np.arange(count), count, derive_key(seed))) == list(range(count))


def test_a_batch_comes_evenly_from_all_over_a_large_dataset():
    rows = permute(np.arange(10_000), 50_000_000, derive_key(0))
    assert np.abs(np.bincount(rows // 5_000_000) - 1000).max() < 120
    assert abs(np.corrcoef(rows[:-1], rows[1:])[0, 1]) < 0.04
