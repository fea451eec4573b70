import pytest

from distclass.images.extractors import describe, get_extractor
from distclass.images.glossary import term_of
from distclass.store.schema import Feature, Schema


@pytest.mark.parametrize(
    ("name", "settings", "families"),
    [
        ("texture", {}, 7),
        ("fundus", {}, 7),
        ("mammogram", {}, 6),
        ("mammogram", {"features": "oliver"}, 4),
        ("pixels", {}, 1),
    ],
)
def test_every_built_in_feature_has_a_line_alone_and_in_a_view(name, settings, families):
    extractor = get_extractor(name, settings)
    alone, beside = describe(extractor), {"name": "two", "views": {name: describe(extractor)}}
    terms = [term_of(Feature(each), Schema((), extractor=alone)) for each in extractor.feature_names]
    assert None not in terms and len(set(terms)) == families
    in_view = [Feature(f"{name}.{each}", view=name) for each in extractor.feature_names]
    assert [term_of(each, Schema((), extractor=beside)) for each in in_view] == terms
    assert term_of(Feature(extractor.feature_names[0], view="columns"), Schema((), extractor=alone)) is None
    assert term_of(Feature(extractor.feature_names[0]), Schema(())) is None
