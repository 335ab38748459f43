import pytest

from exporter.settings import load_settings


@pytest.fixture
def config_loader(tmp_path):
    """A function that writes a config file and loads the settings from it."""

    def load_config(content, **flags):
        path = tmp_path / "config.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_settings({"app_config": path, **flags})

    return load_config
