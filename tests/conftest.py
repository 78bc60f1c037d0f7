from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The folder of a tiny Llama checkpoint with a tokenizer. Tests share it: copy it before changing it."""
    from make_tiny_checkpoint import make_checkpoint  # slow to import, and not every test needs it

    folder = tmp_path_factory.mktemp("tiny-llama")
    make_checkpoint(folder)
    return folder


@pytest.fixture(scope="session")
def other_model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """As `tiny_model`, with other weights."""
    from make_tiny_checkpoint import make_checkpoint

    return make_checkpoint(tmp_path_factory.mktemp("other-llama"), seed=1)


@pytest.fixture(scope="session")
def real_model() -> str:
    """A hub id, which the server downloads on first use. Only for tests/real."""
    return "HuggingFaceTB/SmolLM2-135M-Instruct"
