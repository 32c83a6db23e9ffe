# Installs the last commit outside the checkout, and uses it as a new user would: from an
# environment that is not activated, and in which nothing may be written.
#
#   sh scripts/check_install.sh wheel|git [isolated]
set -eu
checkout=$PWD
work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
bin=$work/env/bin
git clone --quiet "$checkout" "$work/clone"
.venv/bin/python -m venv "$work/env"
packages=$("$bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')

if [ -n "${2:-}" ]; then
    "$bin/pip" install --quiet pytest "$(grep '^torch==' requirements.txt)"
else
    # transformers holds .venv at 0.x, but a plain install gets 1.x, which has another interface.
    "$bin/pip" install --quiet --no-deps 'tokenizers>=1,<2'
    .venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))' >"$packages/deps.pth"
    sed "1s|.*|#!$bin/python|" .venv/bin/dvc >"$bin/dvc" && chmod +x "$bin/dvc"
fi
cd "$work"
if [ "$1" = git ]; then
    "$bin/pip" install --quiet "git+file://$work/clone"
else
    "$checkout/.venv/bin/python" -m build --outdir dist clone >build.log 2>&1 || { cat build.log; exit 1; }
    "$bin/pip" install --quiet dist/*.whl
fi
"$bin/pip" install --quiet --no-deps clone/examples/text_kind
cp clone/examples/text_kind/test_text_kind.py clone/examples/train_midi.py clone/scripts/try_*.py .
rm -rf clone
test -f "$packages/batchwright/py.typed"
test ! -e "$packages/flows" && test ! -e "$packages/tasks"

# Permissions do not stop root, so root gives up that right where the system lets it.
chmod -R a-w env
as_user=""
if [ "$(id -u)" = 0 ] && setpriv --bounding-set -dac_override true 2>/dev/null; then
    as_user="setpriv --bounding-set -dac_override"
fi
export XDG_CACHE_HOME="$work/cache"
unset PYTHONPATH
$as_user "$bin/batchwright" --version
$as_user "$bin/batchwright" init demo --demo
cd demo
$as_user "$bin/batchwright" run midi
$as_user "$bin/dvc" repro --quiet
test "$($as_user "$bin/batchwright" status | grep -c ': fresh')" = 3
$as_user "$bin/batchwright" report
$as_user "$bin/python" ../try_serving.py "$bin/batchwright"
$as_user "$bin/python" ../try_exploring.py "$bin/batchwright"
$as_user "$bin/python" ../train_midi.py
$as_user "$bin/dvc" remote add --quiet --default store "$work/store"
$as_user "$bin/dvc" push --quiet
git add --all
git -c user.name=User -c user.email=user@example.com commit --quiet --message "Build the demo"
git clone --quiet . ../trainer
$as_user "$bin/python" ../try_streaming.py . ../trainer
$as_user "$bin/python" -m pytest --quiet -p no:cacheprovider ../test_text_kind.py
echo "The $1 install works."
