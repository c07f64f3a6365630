"""`tagspark serve`, as a script for spark-submit."""

import sys

from tagspark.cli import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])
