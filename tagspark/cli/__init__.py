"""The `tagspark` command. Workflows are imported lazily, so that each job loads only its own libraries."""

from tagspark.cli import ingest, model, operations, research, serve  # noqa: F401  (they register their commands)
from tagspark.cli.app import main

__all__ = ["main"]
