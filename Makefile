# Needs make, and either the Python that .python-version names or uv. Installs into .venv.

VERSION := $(shell cat .python-version)
PYTHON ?= $(shell python$(VERSION) -c 'import sys; print(sys.executable)' 2> /dev/null \
	|| uv python find $(VERSION) 2> /dev/null)
RELEASE := d82592d
BIN := .venv/bin
INSTALL := install --quiet --disable-pip-version-check

.PHONY: demo test lint format benchmark install
.DELETE_ON_ERROR:

demo: install
	$(BIN)/daypart demo $(ARGS)

test: install
	$(BIN)/pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

format: install
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

# BENCHMARK_RELEASE names an existing installation of the release.
benchmark: install .venv/quix/installed $(if $(BENCHMARK_RELEASE),,.venv/release/installed)
	$(BIN)/python -m benchmarks $(ARGS)

install: .venv/installed

.venv/python-$(VERSION):
	$(if $(PYTHON),,$(error Python $(VERSION) was not found: get it with `uv python install $(VERSION)`))
	$(PYTHON) -m venv --clear .venv
	@touch $@

.venv/installed: pyproject.toml constraints.txt .venv/python-$(VERSION)
	$(BIN)/pip $(INSTALL) --constraint constraints.txt --editable '.[benchmark,lint,test]'
	@touch $@

# Quix Streams needs an older confluent-kafka than Daypart does.
.venv/quix/installed: benchmarks/peers/quix-requirements.txt .venv/python-$(VERSION)
	$(BIN)/python -m venv .venv/quix
	.venv/quix/bin/pip $(INSTALL) --requirement $<
	@touch $@

# The previous release, as a benchmark peer: on this Python, and with its own pins.
.venv/release/installed: .venv/python-$(VERSION)
	$(BIN)/python -m venv --clear $(@D)
	git archive --prefix source/ --output $(@D)/source.tar $(RELEASE)
	tar -x -f $(@D)/source.tar -C $(@D)
	sed -i '/^requires-python/d' $(@D)/source/pyproject.toml
	$(@D)/bin/pip $(INSTALL) --constraint $(@D)/source/constraints.txt $(@D)/source
	@touch $@
