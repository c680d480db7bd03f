import pytest


@pytest.fixture(autouse=True)
def no_tables_or_cache_of_this_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("PERFEV_TABLES", raising=False)
