#!/usr/bin/env bash
# Prints the path of a Python that has tagspark, and first installs it if necessary.
#
#   scripts/setup.sh [EXTRAS]
#
# EXTRAS are those of pyproject.toml, such as "spark,test". The environment is .venv, or $TAGSPARK_VENV.
set -euo pipefail
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${TAGSPARK_VENV:-$checkout/.venv}
extras=${1:-}

fail() {
    echo "tagspark: $1" >&2
    exit 1
}

is_supported_python() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null
}

find_python() {
    for python in "$venv/bin/python" python3.15 python3 python; do
        is_supported_python "$python" && return
    done
    fail "needs Python 3.15 or later on the PATH; install it (uv python install 3.15, or brew install python@3.15)"
}

# tagspark-installed has a line for each finished installation, so that the next call runs no pip.
# Without extras, any line for this pyproject.toml matches.
installation="$checkout $(cksum <"$checkout/pyproject.toml") ${extras:+$extras;}"
if ! { [[ -x $venv/bin/python ]] && grep -qF -- "$installation" "$venv/tagspark-installed" 2>/dev/null; }; then
    find_python
    if [[ $extras == *spark* ]]; then
        PYTHONPATH=$checkout "$python" -m tagspark.spark.java
    fi
    if [[ -e $venv/pyvenv.cfg ]] && ! is_supported_python "$venv/bin/python"; then
        # Only an environment that this script has installed into is deleted.
        [[ -e $venv/install.log ]] || fail "$venv needs Python 3.15 or later; delete it, or set TAGSPARK_VENV"
        echo "tagspark: rebuilding $venv with Python 3.15 or later" >&2
        rm -rf "$venv"
    fi
    echo "tagspark: installing into $venv; the first time takes a few minutes" >&2
    if [[ ! -x $venv/bin/pip ]]; then
        "$python" -m venv "$venv" >/dev/null || fail "cannot create $venv; on Debian and Ubuntu, install python3-venv"
    fi
    if ! (cd "$checkout" && "$venv/bin/python" -m pip install --prefer-binary --editable ".${extras:+[$extras]}") \
        >"$venv/install.log" 2>&1; then
        tail -n 5 "$venv/install.log" >&2
        fail "pip failed; all its output is in $venv/install.log"
    fi
    if [[ $extras == spark ]]; then
        "$venv/bin/python" -m tagspark.cli.warm_up >>"$venv/install.log" 2>&1 || true  # Spark runs without it
    fi
    echo "$installation" >>"$venv/tagspark-installed"
fi
echo "$venv/bin/python"
