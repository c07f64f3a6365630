"""`tagspark evaluate`, as a script for spark-submit."""

import sys

from tagspark.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
