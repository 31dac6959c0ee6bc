"""A client sends an older supervisor nothing that it would ignore."""

import msgspec
import pytest

import remoor
from remoor.protocol import client as c
from remoor.protocol.traits import Traits


class Later(c.Request):
    traits = Traits(writes=False, feature="later", field_features={"limit": "pages"})

    after: str = ""
    limit: int | None = None


def test_a_request_uses_its_own_feature_and_those_of_the_fields_that_are_set():
    assert c.Inspect(1, False, "key").features_used() == set()
    assert Later(1, False, "key").features_used() == {"later"}
    assert Later(1, False, limit=0).features_used() == {"later", "pages"}


def test_only_a_missing_feature_that_is_used_is_refused():
    Later(1, False).check_features(frozenset({"pages"}))
    with pytest.raises(remoor.RemoorError, match=r"^version: .* too old for 'pages'"):
        Later(1, False, limit=5).check_features(frozenset({"pages", "other"}))


@pytest.mark.parametrize("kind", c.REQUESTS)
def test_each_field_with_a_feature_exists_and_has_a_plain_default(kind):
    fields = {field.name: field for field in msgspec.structs.fields(kind)}
    for name in kind.traits.field_features:
        assert fields[name].default is not msgspec.NODEFAULT
