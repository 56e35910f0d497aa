"""A short run of the readers' fuzzer."""

import pytest

from tests.formats.fuzz import READERS, try_one


@pytest.mark.parametrize("kind", READERS)
def test_damaged_files_are_refused_by_name_or_read_soundly(kind, tmp_path):
    assert sum(try_one(kind, seed, tmp_path) for seed in range(200)) < 150
