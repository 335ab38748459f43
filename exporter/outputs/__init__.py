"""Outputs: the destinations to which records are forwarded from a feed's stream."""

from pkgutil import resolve_name

from exporter.outputs.base import Output
from exporter.settings import Settings
from exporter.settings.outputs import OutputConfig

# Imported on first use, so that `status` can import `base` without loading requests.
_OUTPUT_CLASS_NAMES = {
    "file": "file:FileOutput",
    "http": "http:HttpOutput",
    "splunk_hec": "splunk_hec:SplunkHecOutput",
    "elasticsearch": "elasticsearch:ElasticsearchOutput",
    "s3": "s3:S3Output",
}


def create_output(config: OutputConfig, settings: Settings) -> Output:
    """Create an output, without I/O. `settings` gives `http_timeout` and the custom sources."""
    output: Output = resolve_name(f"{__name__}.{_OUTPUT_CLASS_NAMES[config.type]}")(
        config, settings
    )
    return output
