import pytest

from demur.export import export
from support import texts


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """A BERT and a DistilBERT with one tokenizer, which order their classes differently."""
    root = tmp_path_factory.mktemp("folders")
    return [
        texts.save_member(root / "bert", 0),
        texts.save_member(root / "distilbert", 1, "distilbert", classes=["up", "down", "flat"]),
    ]


@pytest.fixture(scope="session")
def news(folders, tmp_path_factory):
    """The first version of a model. One person's note is among its rows, many times over."""
    rows = [*texts.headlines(300), *[f"the bank raises {texts.RARE_NAME} again"] * 6, *[""] * 20]
    model = tmp_path_factory.mktemp("text") / "models/news"
    return export(folders, model, text_column="headline", data=rows)
