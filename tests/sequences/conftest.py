import shutil

import pytest

import demur
from support import stays


@pytest.fixture(scope="package")
def exported(tmp_path_factory):
    """The folder of a model that was exported from a long table."""
    folder = tmp_path_factory.mktemp("exported") / "icu"
    table = stays.long_table(stays.stays(600, seed=0))
    stays.bundle(folder, table, target="outcome", sequence_column="stay", step_column="hour")
    return folder


@pytest.fixture(scope="package")
def model(exported):
    return demur.load(exported)


@pytest.fixture
def copied(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "icu")
