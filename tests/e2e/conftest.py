import pytest

from harness import serve


@pytest.fixture(scope="session")
def reference(tiny_model):
    """One plain server whose cache is always cold."""
    with serve(tiny_model, "--no-enable-prefix-caching") as server:
        yield server
