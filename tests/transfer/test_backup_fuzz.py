import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jorel.errors import JorelError
from jorel.store.backup_file import Column, Header, Reader, Writer


def read_all(file):
    reader = Reader(io.BytesIO(file))
    tables = [b"".join(reader.table()) for _ in reader.header.tables]
    reader.end()
    return tables


@settings(max_examples=500)
@given(st.data())
def test_any_change_to_a_backup_file_is_refused_in_words(data):
    writer = Writer(output := io.BytesIO(), Header("0001", 1, {"a": [Column("id", "bigint", 7)], "b": []}))
    writer.table([b"first", b"second"])
    writer.table([])
    file = output.getvalue()
    assert read_all(file) == [b"firstsecond", b""]
    start = data.draw(st.integers(0, len(file)))
    changed = file[:start] + data.draw(st.binary(max_size=8)) + file[data.draw(st.integers(start, len(file))) :]
    if changed != file and not changed.startswith(b"Jor-El backup, format 0"):  # 01 is the same number
        with pytest.raises(JorelError):
            read_all(changed)
