"""`tagspark demo`, as a script for spark-submit."""

import sys

from tagspark.cli import main

if __name__ == "__main__":
    main(["demo", *sys.argv[1:]])
