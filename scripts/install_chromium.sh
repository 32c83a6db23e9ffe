# The reports are tested in a real browser. Its headless shell opens a tab in a third of the time.
set -eu
if command -v chromium-headless-shell >/dev/null || command -v chromium >/dev/null; then
    exit 0
fi
if ! command -v apt-get >/dev/null; then
    echo "The tests need Chromium. Install it, with \`chromium\` on PATH." >&2
    exit 1
fi
as_root=""
[ "$(id -u)" = 0 ] || as_root=sudo
echo "Installing Chromium, for the tests of the reports."
$as_root apt-get update -qq
package=chromium-headless-shell
apt-cache show $package >/dev/null 2>&1 || package=chromium
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y $package >/dev/null
