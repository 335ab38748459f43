"""The work behind the tasks: dispatching, fetching and storing slices. Imports no Celery."""
