# Runs the tests with the oldest version of each dependency that pyproject.toml allows.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
.venv/bin/python - >"$work/oldest.txt" <<'PYTHON'
import tomllib
from pathlib import Path

settings = tomllib.loads(Path("pyproject.toml").read_text())
extras = settings["project"]["optional-dependencies"].values()
for bounded in sum(extras, settings["project"]["dependencies"]):
    print(bounded.partition(",")[0].replace(">=", "=="))
print(*settings["dependency-groups"]["dev"], sep="\n")
PYTHON
.venv/bin/python -m venv "$work/env"
"$work/env/bin/pip" install --quiet uv
"$work/env/bin/uv" pip install --quiet --compile-bytecode --python "$work/env" \
    --requirement "$work/oldest.txt" --editable .
PATH="$work/env/bin:$PATH" NUMBA_CACHE_DIR="$work/numba" "$work/env/bin/pytest" --numprocesses auto --dist loadgroup "$@"
