# Pins what .venv holds. Torch's local suffix goes, so that each machine gets the build that suits it.
set -eu
.venv/bin/pip check
{
    echo "# What \`make setup\` installs. \`make pins\` writes it from .venv."
    .venv/bin/python -I -m pip freeze --exclude-editable --exclude uv --exclude atheris |
        grep -viE '^(nvidia-|cuda-|triton=)' |
        sed -e 's/+[a-z0-9.]*$//' -e '/^backports.zstd=/s/$/; python_version < "3.14"/'
} >requirements.txt
