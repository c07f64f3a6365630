#!/usr/bin/env bash
# Sets everything up and runs the tests.
#
#   scripts/test.sh [pytest options]
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
unset SPARK_HOME  # the tests run on the pip package, wherever they are

python=$(scripts/setup.sh spark,test)
"$python" -m tagspark.spark.java
exec "$python" -m pytest --numprocesses=2 --dist=loadfile "$@"
