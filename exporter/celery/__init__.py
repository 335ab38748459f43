"""The Celery application. `celery -A exporter` finds it here."""

from exporter.celery import tasks
from exporter.celery.app import app as celery

__all__ = ["celery", "tasks"]
