from tests.settings.conftest import config_loader

__all__ = ["config_loader"]
