"""Local mode's `spark.python.daemon.module`. Its workers are forked with tagspark and Numba loaded."""

import gc

from pyspark.daemon import manager

import tagspark.inference.recommend
import tagspark.training.build  # noqa: F401
from tagspark.model.words import split_words

if __name__ == "__main__":
    split_words(["title"], [None])
    gc.freeze()
    manager()
