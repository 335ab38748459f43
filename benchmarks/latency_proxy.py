"""A loopback proxy that delays each round trip.

Usage: `python -m benchmarks.latency_proxy PORT UPSTREAM_PORT ROUND_TRIP_MS`.
"""

import asyncio
import sys

port, upstream_port, round_trip_ms = map(int, sys.argv[1:])


async def forward_stream(reader, writer):
    call_later = asyncio.get_running_loop().call_later
    while data := await reader.read(2**20):
        call_later(round_trip_ms / 2000, writer.write, data)
    call_later(round_trip_ms / 2000, writer.close)


async def handle_connection(client_reader, client_writer):
    reader, writer = await asyncio.open_connection("127.0.0.1", upstream_port)
    await asyncio.gather(
        forward_stream(client_reader, writer),
        forward_stream(reader, client_writer),
        return_exceptions=True,
    )


async def run_server():
    server = await asyncio.start_server(handle_connection, "127.0.0.1", port, limit=2**20)
    print("listening", flush=True)
    await server.serve_forever()


asyncio.run(run_server())
