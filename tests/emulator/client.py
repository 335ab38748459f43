"""A client of plain MSAL and requests. The emulator's tests must not depend on the exporter."""

import time
from datetime import UTC, datetime

import msal
import msgspec
import requests

from exporter.emulator.catalog import SOURCES

START = int(time.time()) - 3600
DAY = 86_400
NEXT_LINK = "@odata.nextLink"


class Page(msgspec.Struct):
    value: list[msgspec.Raw]
    next_link: str | None = msgspec.field(name=NEXT_LINK, default=None)


class Client:
    def __init__(self, settings):
        self.settings = settings
        self.session = requests.Session()
        self.session.trust_env, self.session.verify = False, settings["ca_bundle"]
        self.session.headers["Prefer"] = "include-unknown-enum-members"

    def acquire_token(self, credential=None, scope=None):
        app = msal.ConfidentialClientApplication(
            self.settings["client_id"],
            credential or self.settings["client_secret"],
            authority="{login_url}/{tenant}".format(**self.settings),
            instance_discovery=False,
            azure_region=False,
            http_client=self.session,
        )
        result = app.acquire_token_for_client([f"{scope or self.settings['api_url']}/.default"])
        self.session.headers["Authorization"] = f"Bearer {result.get('access_token')}"
        return result

    def get_page(
        self,
        start=START - 1,
        end=START + 100,
        source="signins",
        *,
        top=None,
        skip=None,
        orderby=None,
        extra_filter="",
        **request_options,
    ):
        """`start` and `end` are epoch seconds or timestamp literals."""
        spec = SOURCES[source]
        clauses = [
            f"{spec.time_field} {operator} {format_bound(bound)}"
            for operator, bound in zip(spec.operators[-2:], (start, end), strict=True)
        ]
        version = "beta" if source.startswith("signins_") or spec.is_beta_only else "v1.0"
        if source.startswith("signins_"):
            clauses.append(f"signInEventTypes/any(t: t eq '{spec.event_type}')")
        filter_text = " and ".join(filter(None, [*clauses, extra_filter]))
        parameters = {"$filter": filter_text, "$top": top, "$skip": skip, "$orderby": orderby}
        url = f"{self.settings['api_url']}/{version}/{spec.path}"
        return self.session.get(url, params=parameters, **request_options)

    def read_records(self, *args, **kwargs):
        """Follow nextLinks from `get_page`, and return the raw records."""
        response, records = self.get_page(*args, **kwargs), []
        while True:
            response.raise_for_status()
            page = msgspec.json.decode(response.content, type=Page)
            records += map(bytes, page.value)
            if not page.next_link:
                return records
            response = self.session.get(page.next_link)


def format_bound(bound):
    return bound if isinstance(bound, str) else datetime.fromtimestamp(bound, UTC).isoformat()


def create_authenticated_client(settings):
    client = Client(settings)
    client.acquire_token()
    return client
