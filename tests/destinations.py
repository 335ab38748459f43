"""Reads back what a destination holds, as the bytes that the emulator's audit compares."""

from pathlib import Path

import msgspec

from exporter.emulator.destinations import DestinationEmulator


class Envelope(msgspec.Struct):
    tenant: str
    source: str
    record_key: str
    record: msgspec.Raw


def read_envelopes(directory):
    """Return the lines of every complete file of a `file` output."""
    decode_envelope = msgspec.json.Decoder(Envelope).decode
    return [
        decode_envelope(line)
        for path in sorted(Path(directory).glob("**/*.ndjson"))
        for line in path.read_bytes().splitlines()
    ]


def read_destination(destination):
    """Return the source's JSON of each record in a directory or a `DestinationEmulator`."""
    if not isinstance(destination, DestinationEmulator):
        return [bytes(envelope.record) for envelope in read_envelopes(destination)]
    select_record = {
        "splunk_hec": lambda event: event["event"],
        "elasticsearch": lambda hit: hit["_source"]["record"],
        "http": lambda envelope: envelope["record"],
    }[destination.output_type]
    return [msgspec.json.encode(select_record(each)) for each in destination.list_records()]


def build_output_entries(**destinations):
    """Return the `outputs` setting for directories and `DestinationEmulator`s, by output name."""
    return [
        {"name": name, "batch_timeout": 0.2}
        | (
            destination.output_entry
            if isinstance(destination, DestinationEmulator)
            else {"type": "file", "path": str(destination)}
        )
        for name, destination in destinations.items()
    ]
