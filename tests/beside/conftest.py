import pytest

from support import beside


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("beside")


@pytest.fixture(scope="session")
def visits(root):
    """Training rows, with the column `exact` left out."""
    return beside.visits(root / "pictures", 150, 0).drop(columns="exact")


@pytest.fixture(scope="session")
def new_visits(root):
    return beside.visits(root / "pictures", 100, 5)


@pytest.fixture(scope="session")
def scans(root, visits):
    """A version that takes a picture, age, crp and the ward."""
    visits.to_csv(root / "visits.csv", index=False)
    return beside.picture_bundle(root, root / "visits.csv")


@pytest.fixture(scope="session")
def stays(root):
    """A version that takes steps, age and crp."""
    return beside.stay_bundle(root, beside.long_table(*beside.stays(200, 0)), gate=beside.GATE)
