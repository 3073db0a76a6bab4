import pytest

from support import pictures


@pytest.fixture(scope="session")
def cells(tmp_path_factory):
    """The first version of a model."""
    return pictures.bundle(tmp_path_factory.mktemp("pictures"))
