"""Entries of the `sources` setting become specs."""

import re

import pytest

from exporter.settings.entries import parse_sources
from exporter.sources.base import Identity
from exporter.sources.catalog import CATALOG, build_source_spec
from tests.support import REPOSITORY_ROOT

FORMAT_1_SIGNIN_FIELDS = ("status.errorCode", "riskState", "riskLevelAggregated")


def test_bare_name_gives_built_in_spec():
    assert {name: build_source_spec({"name": name}) for name in CATALOG} == CATALOG


def test_entry_keys_map_to_spec_fields():
    spec = build_source_spec(
        {
            "name": "cloud_pc",
            "path": "deviceManagement/virtualEndpoint/auditEvents",
            "time_field": "activityDateTime",
            "id_field": "eventId",
            "days_kept": 7,
            "moves": True,
            "quota": "intune",
        }
    )
    assert (spec.retention_days, spec.has_mutable_timestamp) == (7, True)
    assert (spec.identity, spec.quota.group) == (Identity("eventId"), "intune")


def test_custom_source_can_have_the_options_of_a_built_in_source():
    entry = {"name": "custom", "path": "a/b", "time_field": "time"}
    [parsed] = parse_sources([entry | {"days_kept": "unlimited", "page_size_header": "true"}])
    spec = build_source_spec(parsed)
    assert spec.retention_days == CATALOG["risky_users"].retention_days
    assert spec.uses_page_size_header
    with pytest.raises(ValueError, match="days_kept must be an integer from 1 to 3650, or unlim"):
        parse_sources([entry | {"days_kept": "forever"}])


def test_documentation_gives_the_permission_of_each_source():
    text = (REPOSITORY_ROOT / "docs/app-registration.rst").read_text()
    rows = re.findall(r"^``([\w.-]+)`` +(.*(?:\n +.*)*)", text, re.MULTILINE)
    for name, spec in CATALOG.items():
        documented = [permission for permission, cell in rows if f"``{name}``" in cell]
        assert documented == re.findall(r"\S+\.Read\S*", spec.permission), name


def test_version_fields_replace_decoded_and_raw_fields():
    spec = build_source_spec({"name": "signins", "version_fields": ("riskState",)})
    assert spec.identity == spec.format_1_identity == Identity("id", ("riskState",))


def test_custom_source_inherits_both_identities_of_its_base():
    spec = build_source_spec({"name": "custom", "base": "signins", "id_field": "correlationId"})
    assert spec.identity.raw_version_fields == ("authenticationDetails",)
    assert spec.format_1_identity == Identity("correlationId", FORMAT_1_SIGNIN_FIELDS)


def test_filter_narrows_base_filter_and_or_is_parenthesized():
    base = CATALOG["signins_noninteractive"]
    spec = build_source_spec({"name": "custom", "base": base.name, "filter": "a eq 1 or b eq 2"})
    assert spec.filter == f"{base.filter} and (a eq 1 or b eq 2)"


@pytest.mark.parametrize(
    ("entry", "expected_message"),
    [
        ({"name": "signin"}, "unknown source 'signin'; did you mean signins"),
        ({"name": "custom", "base": "xyz"}, "unknown source 'xyz'; use one of signins, "),
        ({"name": "custom", "path": "a/b"}, "needs a base, or a path and a time_field"),
        ({"name": "signins", "quota": "none"}, "quota must be one of reports, "),
        ({"name": "signins", "operators": ("le", "ge")}, "operators must be ge or gt, then le"),
    ],
)
def test_invalid_entry_is_rejected_with_its_cause(entry, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        build_source_spec(entry)
