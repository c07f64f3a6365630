#!/usr/bin/env bash
# ./submit.sh [--pack-dependencies] [spark-submit options] JOB [job options]
#
# Runs a job on the site's Spark (SPARK_HOME, or spark-submit on the PATH), or else on the pip package's.
# The first call installs tagspark into .venv; set TAGSPARK_PYTHON to use a Python of your own instead.
set -euo pipefail
checkout=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
export PYTHONPATH=$checkout${PYTHONPATH:+:$PYTHONPATH}
export TAGSPARK_LAUNCHER=$0 # for the commands that a job prints

needs_pip_spark() {
    [[ -z ${SPARK_HOME:-} ]] || return 1
    # As in tagspark/spark/site.py: pip puts find_spark_home.py beside its spark-submit.
    submit=$(command -v spark-submit) || return 0
    [[ -e $(dirname "$submit")/find_spark_home.py ]]
}

case ${1:-} in
    suggest) module=tagspark extras= ;;
    serve) module=tagspark extras=serve ;;
    *) module=tagspark.spark.submit extras=$(needs_pip_spark && echo spark || true) ;;
esac
python=${TAGSPARK_PYTHON:-$("$checkout/scripts/setup.sh" "$extras")}
if ! "$python" -S -c 'import sys; sys.exit(sys.version_info < (3, 15))'; then
    echo "tagspark: $python is not Python 3.15 or later; correct TAGSPARK_PYTHON or unset it" >&2
    exit 1
fi
exec "$python" -P -m "$module" "$@"
