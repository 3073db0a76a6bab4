import pytest

from support import sites


@pytest.fixture(scope="session")
def site_models(tmp_path_factory):
    return sites.make_models(tmp_path_factory.mktemp("site-models"))
