"""A local Graph, Management Activity API and login service for the demo, tests and benchmarks.

It is the exporter's test oracle, so it shares no code with it. Where a behavior is not
documented, it assumes the worse case. `Emulator` runs it as a child process;
`python -m exporter.emulator` runs it standalone.
"""

from .handle import Emulator
from .model import CLIENT_ID, CLIENT_SECRET, LICENSES, ROLES, TENANT, TENANT_DOMAIN, Audit, Request

__all__ = [
    "CLIENT_ID",
    "CLIENT_SECRET",
    "LICENSES",
    "ROLES",
    "TENANT",
    "TENANT_DOMAIN",
    "Audit",
    "Emulator",
    "Request",
]
