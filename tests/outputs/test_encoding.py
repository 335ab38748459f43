import json

from hypothesis import given
from hypothesis import strategies as st

from exporter.outputs.encoding import replace_lone_surrogates


@given(st.lists(st.sampled_from(["\\", "ud800", "\ud800", "\udc00", "\U0001f600", "\ud7ff", '"'])))
def test_only_lone_surrogates_are_replaced(parts):
    text = "".join(parts)
    expected = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert json.loads(replace_lone_surrogates(json.dumps(text).encode())) == expected
