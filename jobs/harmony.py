"""`tagspark harmony`, as a script for spark-submit."""

import sys

from tagspark.cli import main

if __name__ == "__main__":
    main(["harmony", *sys.argv[1:]])
