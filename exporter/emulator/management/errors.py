"""The error codes of the Management Activity API. An undocumented status is assumed to be 400."""

from ..responses import HttpError, build_json_response

ERRORS = {
    "AF10001": (401, "The permission set sent in the request lacks the expected permission."),
    "AF20001": (400, "Missing parameter."),
    "AF20002": (400, "Invalid parameter type."),
    "AF20010": (400, "The tenant ID in the URL does not match the tenant ID in the access token."),
    "AF20011": (400, "Specified tenant ID does not exist in the system or has been deleted."),
    "AF20012": (400, "Specified tenant ID is incorrectly configured in the system."),
    "AF20013": (400, "The tenant ID passed in the URL is not a valid GUID."),
    "AF20020": (400, "The specified content type is not valid."),
    "AF20022": (400, "No subscription found for the specified content type."),
    "AF20023": (400, "The subscription was disabled by a tenant admin."),
    "AF20024": (400, "The subscription is already enabled. No property change."),
    "AF20030": (400, "Start time and end time must both be specified (or both omitted)."),
    "AF20031": (400, "Invalid nextPage Input."),
    "AF20050": (404, "The specified content does not exist."),
    "AF20051": (400, "Content has already expired. Content older than 7 days cannot be retrieved."),
    "AF20052": (400, "Content ID in the URL is invalid."),
    "AF20055": (400, "The start time must be no more than 7 days in the past."),
    "AF429": (403, "Too many requests."),
    "429": (403, "Too many frequent subscription start requests. Please retry after 8m 46s."),
    "AF50000": (500, "An internal error occurred. Retry the request."),
    "AF50005": (500, "An internal error occurred. Retry the request."),
    "AF50006": (500, "An internal error occurred. Retry the request."),
}


def build_management_error(code: str, message: str = "", status: int = 0) -> HttpError:
    """`message` and `status` default to those of `code`, which must then be in `ERRORS`."""
    error = {"code": code, "message": message or ERRORS[code][1]}
    return HttpError(build_json_response(status or ERRORS[code][0], error=error))


def build_auditing_disabled_error(tenant_guid: str) -> HttpError:
    message = (
        "Microsoft.Office.Compliance.Audit.DataServiceException: "
        f"Tenant {tenant_guid} does not exist."
    )
    return build_management_error(f"StartSubscription [TenantId={tenant_guid}]", message, 400)
