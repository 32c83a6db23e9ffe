# Starts a stage for dvc.yaml, also when Batchwright's Python environment is not activated.
if ! command -v batchwright-stage >/dev/null; then
    PATH="$(cat .batchwright/scripts 2>/dev/null || echo .venv/bin):$PATH"
fi
if ! command -v batchwright-stage >/dev/null; then
    echo "Cannot find Batchwright. Activate the Python environment that has it." >&2
    exit 127
fi
exec batchwright-stage "$@"
