import pytest

from tests.cli.media_runner import MediaRunner


@pytest.fixture
def runner(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return MediaRunner()
