import pytest

pytest.register_assert_rewrite("cli_support")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ATTNKIT_TARGET", raising=False)
    monkeypatch.delenv("ATTNKIT_THREADS", raising=False)
