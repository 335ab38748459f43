"""An HTTP client for a worker's `/metrics` and `/healthz`."""

from contextlib import suppress

import requests
from prometheus_client.parser import text_string_to_metric_families

from exporter.emulator.local import find_free_port


def get_response(port, path, timeout=10, **params):
    """Send a GET to a loopback `port`. Return None on a connection error or timeout."""
    with requests.Session() as session, suppress(requests.ConnectionError, requests.Timeout):
        session.trust_env = False
        return session.get(f"http://127.0.0.1:{port}{path}", params=params, timeout=timeout)


def find_samples(families, name, **labels):
    """Return the samples of `graph_exporter_<name>` that have these `labels`."""
    return [
        sample
        for family in families
        for sample in family.samples
        if sample.name == f"graph_exporter_{name}" and labels.items() <= sample.labels.items()
    ]


class MonitoredWorker:
    """Starts a worker with a `metrics_port`, and waits until it is healthy."""

    def __init__(self, deployment, *arguments, **options):
        self.port = find_free_port()
        self.process = deployment.start_worker(*arguments, metrics_port=self.port, **options)
        deployment.wait_until(lambda: self.get_health_status() == 200, description="/healthz")

    def get_health_status(self, timeout=10):
        return getattr(get_response(self.port, "/healthz", timeout), "status_code", None)

    def scrape_metrics(self):
        return list(text_string_to_metric_families(get_response(self.port, "/metrics").text))

    def get_value(self, name, **labels):
        """Return the value of the only matching sample, or None if there is none."""
        samples = find_samples(self.scrape_metrics(), name, **labels)
        assert len(samples) <= 1, samples
        return samples[0].value if samples else None
