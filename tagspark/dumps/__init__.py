"""From dumps to the photos table: discover files, read records, infer schemas, normalise, and merge."""

import os
import sys

lazy from tagspark.dumps.frames import photos_from

__all__ = ["photos_from"]

# Polars reads this at import. Otherwise its allocator unmaps large buffers, which each batch faults in anew.
_HUGE_PAGES = ",thp:always" if sys.platform == "linux" else ""
os.environ.setdefault("_RJEM_MALLOC_CONF", f"dirty_decay_ms:5000,oversize_threshold:0{_HUGE_PAGES}")
