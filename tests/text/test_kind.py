from demur.bundle import store
from demur.inputs import input_of
from support import texts


def loaded(version, **other_files):
    bundle = store.read(version)
    kind = input_of(bundle.manifest.input_schema)
    kind.load({**bundle.files, **other_files})
    return kind


def test_context_may_stand_beside_the_text(news):
    kind = loaded(news)
    kind.expect_context(["desk"], amounts=(), time_column=None)
    batch = kind.read([{"headline": "cuts", "desk": "a"}, "raises"])
    kind.add_context(batch, {"client": "c1"})
    assert list(batch.contexts) == [{"desk": "a", "client": "c1"}, {"client": "c1"}]


def test_a_version_with_another_tokenizer_never_takes_the_first_ones_tokens(news):
    pairs = texts.byte_pairs()
    live = loaded(news)
    other = loaded(news, **{"tokenizer.json": pairs.backend_tokenizer.to_str().encode()})
    batch = live.read(["the bank cuts"])
    assert other.takes_batches_of(live)
    for given in (other.from_other_version(batch, live), batch):
        assert other.tensors(given)[0].tolist() == [pairs("the bank cuts").input_ids]
    assert live.tensors(batch)[0].tolist() == [texts.word_pieces()("the bank cuts").input_ids]
