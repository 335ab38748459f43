"""Microsoft's SDK with its page iterator. It yields models, which its own writer turns to JSON."""

import asyncio
import ssl
import time

import httpx
from azure.core.credentials import AccessToken
from kiota_abstractions.base_request_configuration import RequestConfiguration
from kiota_authentication_azure.azure_identity_authentication_provider import (
    AzureIdentityAuthenticationProvider,
)
from kiota_serialization_json.json_serialization_writer import JsonSerializationWriter
from msgraph import GraphRequestAdapter, GraphServiceClient
from msgraph.generated.audit_logs.sign_ins.sign_ins_request_builder import SignInsRequestBuilder
from msgraph_core import GraphClientFactory
from msgraph_core.tasks import PageIterator


def export_records(job, push_records):
    asyncio.run(_export_records(job, push_records))


async def _export_records(job, push_records):
    class Credential:
        def get_token(self, *scopes, **options):
            return AccessToken(job.token, int(time.time()) + 3000)

    base_client = httpx.AsyncClient(
        verify=ssl.create_default_context(cafile=job.ca_bundle), headers=job.headers, timeout=120
    )
    http = GraphClientFactory.create_with_default_middleware(client=base_client)
    adapter = GraphRequestAdapter(AzureIdentityAuthenticationProvider(Credential()), http)
    adapter.base_url = f"{job.api_url}/v1.0"
    query = SignInsRequestBuilder.SignInsRequestBuilderGetQueryParameters(
        filter=job.filter, top=1000
    )
    client = GraphServiceClient(request_adapter=adapter)
    first_page = await client.audit_logs.sign_ins.get(RequestConfiguration(query_parameters=query))
    batch = []

    def handle_sign_in(sign_in):
        writer = JsonSerializationWriter()
        writer.write_object_value(None, sign_in)
        batch.append(writer.get_serialized_content())
        if len(batch) == 1000:
            push_records(batch)
            batch.clear()
        return True

    await PageIterator(first_page, adapter).iterate(handle_sign_in)
    push_records(batch)
