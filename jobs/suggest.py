"""`tagspark suggest`, as a script for spark-submit."""

import sys

from tagspark.cli import main

if __name__ == "__main__":
    main(["suggest", *sys.argv[1:]])
