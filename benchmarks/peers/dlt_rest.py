"""dlt's REST client, with its paginator for links in the body."""

import os

os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"

from dlt.common import json
from dlt.sources.helpers.rest_client import RESTClient
from dlt.sources.helpers.rest_client.auth import BearerTokenAuth
from dlt.sources.helpers.rest_client.paginators import JSONLinkPaginator


def export_records(job, push_records):
    client = RESTClient(
        base_url=f"{job.api_url}/v1.0",
        headers=job.headers,
        auth=BearerTokenAuth(job.token),
        paginator=JSONLinkPaginator(next_url_path="'@odata.nextLink'"),
        data_selector="value",
    )
    for page in client.paginate("auditLogs/signIns", params={"$filter": job.filter, "$top": 1000}):
        push_records(json.dumpb(record) for record in page)
