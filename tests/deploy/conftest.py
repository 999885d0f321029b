import pytest

from tests.support import train


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Trains each set of overrides once. Each test has its own key, so they need trust=True."""
    runs = {}

    def run_of(overrides):
        if overrides not in runs:
            with pytest.MonkeyPatch.context() as patch:
                patch.chdir(tmp_path_factory.mktemp("run"))
                runs[overrides] = train(*overrides)
        return runs[overrides]

    return run_of
