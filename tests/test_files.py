import pytest

from vsrnvfi.files import write_atomically


def test_a_file_is_replaced_only_on_success(tmp_path):
    path = tmp_path / "new/file"
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("first")
        assert not path.exists()
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("second")
        raise KeyboardInterrupt
    assert path.read_text() == "first" and list(path.parent.iterdir()) == [path]
