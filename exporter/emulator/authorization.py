"""Graph's errors for a missing permission or license."""

import json
from random import Random

from .catalog import Source
from .login import Grant
from .model import LICENSE_LOOKUP_ROLE, Options
from .responses import HttpError, build_graph_error


def authorize_request(grant: Grant, source: Source, options: Options, random: Random) -> None:
    if not grant.roles.issuperset(source.roles):
        raise _build_permission_error(source)
    if not source.license:
        return
    # Without the lookup role, Graph intermittently reports an existing license as missing.
    has_lookup_failed = (
        source.quota_group == "reports"
        and LICENSE_LOOKUP_ROLE not in grant.roles
        and random.random() < options.license_lookup_failure_probability
    )
    if has_lookup_failed or source.license not in grant.app.licenses:
        raise _build_license_error(source)


def _build_permission_error(source: Source) -> HttpError:
    if source.quota_group != "intune":
        return build_graph_error(403, "Authorization_RequestDenied", "Insufficient privileges.")
    details = json.dumps({"_version": 3, "Message": "An error has occurred"})
    nested_error = {"ErrorCode": "Forbidden", "Message": details, "Target": None}
    return build_graph_error(401, "UnknownError", json.dumps(nested_error, separators=(",", ":")))


def _build_license_error(source: Source) -> HttpError:
    match source.quota_group:
        case "reports":
            code = "Authentication_RequestFromNonPremiumTenantOrB2CTenant"
            message = "Tenant is not B2C and has no premium license."
        case "protection":
            code, message = "Forbidden", "Your tenant is not licensed for this feature."
        case "security":
            code, message = "Unauthorized", "Unauthorized request - Account is not provisioned."
        case _:
            code, message = "Forbidden", f"The tenant has no {source.license} license."
    return build_graph_error(403, code, message)
