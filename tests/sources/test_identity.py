"""Parsing a page: which slice a record belongs to, its digest, and that its bytes are unchanged."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exporter.microsoft.errors import TransientError
from exporter.sources.catalog import CATALOG
from exporter.sources.identity import parse_page
from exporter.time_range import TimeRange, format_timestamp, parse_timestamp

START = int(parse_timestamp("2027-01-01T00:00:00Z"))
TIME_RANGE = TimeRange(START, START + 10)
SIGNINS = CATALOG["signins"]
PASSWORD_STEP = {"authenticationMethod": "Password", "succeeded": True}


def parse_body(body, identity=SIGNINS.identity, fallback_identity=None):
    return parse_page(body, TIME_RANGE, SIGNINS.time_field, identity, fallback_identity)


def parse_records(*records, **identities):
    return parse_body(b'{"value":[%s]}' % b",".join(records), **identities)


def build_signin(**fields):
    default_fields = {
        "id": "a",
        "createdDateTime": format_timestamp(START),
        "status": {"errorCode": 0},
        "riskState": "none",
        "authenticationDetails": [PASSWORD_STEP],
    }
    return json.dumps(default_fields | fields).encode()


def compute_digest(record, **identities):
    return parse_records(record, **identities).records[0][3]


@pytest.mark.parametrize(
    ("timestamp", "expected_class"),
    [
        ("2026-12-31T23:59:58Z", "distant"),
        ("2026-12-31T23:59:59.9999999Z", "padding"),
        ("2027-01-01T00:00:00Z", "in range"),
        ("2027-01-01T01:00:09.9999999+01:00", "in range"),
        ("2027-01-01T00:00:10Z", "padding"),
        ("2027-01-01T00:00:11Z", "padding"),
        ("2027-01-01T00:00:12Z", "distant"),
        *(
            (value, "unreadable")
            for value in ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "soon", None, 5, {}]
        ),
    ],
)
def test_record_belongs_to_slice_of_its_displayed_second(timestamp, expected_class):
    page = parse_records(build_signin(createdDateTime=timestamp))
    classes = ["unreadable" if record[2] else "in range" for record in page.records]
    classes += ["padding"] * len(page.padding_digests)
    classes += ["distant" for record in page.distant_records if record[2]]
    assert classes == [expected_class]


@pytest.mark.parametrize(
    "change",
    [
        {"id": "b"},
        {"createdDateTime": format_timestamp(START + 1)},
        {"status": {"errorCode": 50074}},
        {"status": None},
        {"riskState": "atRisk"},
        {"riskDetail": "adminConfirmedSigninCompromised"},
        {"riskLevelAggregated": "high"},
        {"riskLevelDuringSignIn": "high"},
        {"riskEventTypes_v2": ["unlikelyTravel"]},
        {"authenticationRequirement": "multiFactorAuthentication"},
        {"authenticationDetails": [PASSWORD_STEP | {"succeeded": False}]},
        {"authenticationDetails": []},
        {"conditionalAccessStatus": "failure"},
    ],
)
def test_changed_identity_field_changes_digest(change):
    assert compute_digest(build_signin(**change)) != compute_digest(build_signin())


@pytest.mark.parametrize(
    "change",
    [
        {"userDisplayName": "Renamed"},
        {"status": {"errorCode": 0, "additionalDetails": "MFA completed"}},
        {"createdDateTime": "2027-01-01T00:00:00.0000000+00:00"},
    ],
)
def test_other_changes_keep_digest(change):
    assert compute_digest(build_signin(**change)) == compute_digest(build_signin())


def test_digest_of_raw_field_does_not_depend_on_whitespace():
    steps = [{"authenticationMethod": 'Text: "a": b', "nested": {"values": [1, 2]}}, {}]
    page = {"value": [json.loads(build_signin(authenticationDetails=steps))]}
    styles = [{"separators": (",", ":")}, {}, {"indent": 2}, {"indent": "\t"}]
    digests = {parse_body(json.dumps(page, **style).encode()).records[0][3] for style in styles}
    assert len(digests) == 1


@pytest.mark.parametrize(
    ("record", "expected_digest"),
    [
        (build_signin(), "ecb8c9a9fe59bc8f"),
        (
            build_signin(createdDateTime="2027-01-01T00:00:01.1234567Z", status=None),
            "f7e057cb865f1bf0",
        ),
        (build_signin(createdDateTime="soon"), "28e5e15795704216"),
        (build_signin(id=None), "a4634684b0165619"),
        (build_signin(status="text"), "1a6abd81ae8bd807"),
    ],
)
def test_format_1_identity_gives_digests_that_format_1_ledgers_hold(record, expected_digest):
    assert compute_digest(record, identity=SIGNINS.format_1_identity).hex() == expected_digest


@pytest.mark.parametrize("fields", [{}, {"id": None}, {"status": "text"}, {"id": "\ud800"}])
def test_record_without_timestamp_is_digested_with_fallback_identity(fields):
    record = build_signin(createdDateTime="soon", **fields)
    expected_digest = compute_digest(record, identity=SIGNINS.format_1_identity)
    assert compute_digest(record, fallback_identity=SIGNINS.format_1_identity) == expected_digest


def test_record_without_id_is_identified_by_its_bytes():
    first, same, other = (build_signin(id=None, ip=address) for address in "112")
    assert compute_digest(first) == compute_digest(same) != compute_digest(other)


def test_lone_surrogate_changes_no_other_record_on_its_page():
    bodies = [build_signin(id=value) for value in ["😀\\ud800", "\ud800", "\ud801"]]
    records = parse_records(*bodies).records
    assert [record[0] for record in records] == bodies
    assert records[0][3] == compute_digest(bodies[0])
    assert records[1][3] != records[2][3]


def test_invalid_utf8_and_huge_numbers_pass_unchanged():
    bodies = [b'{"id":"\xff"}', b'{"id":1e999}', b'{"id":%s}' % (b"9" * 40), b"null", b"[]"]
    assert [record[0] for record in parse_records(*bodies).records] == bodies


@pytest.mark.parametrize("body", [b"", b"<html>", b"{}", b'{"value":null}', b'{"value":[{"id"'])
def test_body_that_is_not_a_page_raises_transient_error(body):
    with pytest.raises(TransientError):
        parse_body(body)


strings = st.text(st.characters(), max_size=8) | st.text('\\"ud8\ud800\udc00 \n', max_size=8)
json_values = st.recursive(
    st.none() | st.integers() | strings,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(strings, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.lists(json_values, max_size=4),
    st.sampled_from([None, 2, "\t"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_json_record_keeps_its_value_and_is_one_line(records, indent, newline):
    body = json.dumps({"value": records}, indent=indent).replace("\n", newline).encode()
    lines = [record[0] for record in parse_body(body).records]
    assert [json.loads(line) for line in lines] == json.loads(body)["value"]
    assert all(len(line.splitlines()) == 1 for line in lines)
