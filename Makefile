PYTHON ?= python3
BIN := .venv/bin
RUNNABLE := .venv/.runnable
INSTALLED := .venv/.installed
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadgroup --no-loadscope-reorder
# The promises that every kind keeps, and the tests that start no server, browser or trainer.
QUICK := tests/test_architecture.py tests/test_errors.py tests/test_kinds.py tests/test_params.py \
	tests/release/test_surface.py tests/formats/test_released_formats.py tests/store \
	$(patsubst %,tests/validation/test_%.py,near_copies split_rules splits verdict) \
	$(patsubst %,tests/loading/test_%.py,batching golden mixing resume) \
	$(patsubst %,tests/conversations/test_%.py,dialects records text) \
	$(patsubst %,tests/midi/test_%.py,reader tokens windows) \
	$(patsubst %,tests/change/test_%.py,layouts pixels tasks weights) \
	$(patsubst %,tests/bpe/test_%.py,storage vectors)

.PHONY: setup browser run test quick lint bench docs screenshots test-install test-oldest pins

setup: $(INSTALLED)

# Only what running needs, in the pinned versions.
$(RUNNABLE): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Set PYTHON to Python 3.11 or newer.")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.txt --editable .
	$(BIN)/python -m compileall -q batchwright flows tasks
	touch $@

$(INSTALLED): $(RUNNABLE)
	$(BIN)/pip install --quiet --requirement requirements.txt
	@# Compiles the Numba kernels here, so that the test processes need not each do it.
	$(BIN)/batchwright bpe data/demo/midi --n-merges 10 --out .venv/warm-up/merges.json >/dev/null
	touch $@

browser:
	@sh scripts/install_chromium.sh

run: $(RUNNABLE)
	$(BIN)/batchwright run

test: setup browser
	$(PYTEST)

# It leaves out the real data sets. ALSO names further tests, as in ALSO=tests/report.
quick: setup
	CI= BATCHWRIGHT_TEST_DATA=/nonexistent $(PYTEST) -rfE $(QUICK) $(ALSO)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: setup
	$(BIN)/python -m benchmarks $(AREAS)

docs: setup
	$(BIN)/python scripts/write_reference.py docs/reference.md
	$(BIN)/python scripts/write_api.py docs/api.md

screenshots: setup browser
	$(BIN)/python scripts/take_screenshots.py docs/images

# HOW is `wheel` or `git`. ISOLATED=1 installs the dependencies anew, rather than using .venv's.
test-install: setup
	sh scripts/check_install.sh $(or $(HOW),wheel) $(ISOLATED)

test-oldest: setup browser
	sh scripts/test_oldest.sh

pins: setup
	sh scripts/write_pins.sh
