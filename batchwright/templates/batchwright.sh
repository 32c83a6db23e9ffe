# Starts a stage for dvc.yaml, also when Batchwright's Python environment is not activated.
if ! command -v batchwright-stage >/dev/null; then
    python_of_dvc=$({ tr '\0' '\n' <"/proc/$PPID/cmdline"; } 2>/dev/null | head -n 1)
    last_used=$(cat .batchwright/scripts 2>/dev/null)
    PATH="$PATH:${python_of_dvc%/*}/:${last_used:-.venv/bin}"
fi
if ! command -v batchwright-stage >/dev/null; then
    echo "Cannot find Batchwright. Activate the Python environment that has it." >&2
    exit 127
fi
exec batchwright-stage "$@"
