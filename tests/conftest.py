import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """Each test works in an empty folder, with a signing key of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user-config"))
