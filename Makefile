PYTHON ?= python3
PIP_INSTALL = -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: serve test test-r test-install plots lint check bench faults rivals calibration

serve: .venv/serve
	exec .venv/bin/stanserve serve $(ARGS)

test: .venv/dev
	.venv/bin/stanserve setup
	.venv/bin/pytest --numprocesses 2 --dist loadfile $(ARGS)

test-r: .venv/dev
	.venv/bin/stanserve setup
	.venv/bin/pytest --numprocesses 2 tests/peers $(ARGS)

test-install: .venv/dev
	.venv/bin/stanserve setup
	.venv/bin/pytest tests/installing.py $(ARGS)

plots: .venv/dev
	KEEP_PLOTS=1 .venv/bin/pytest tests/test_docs.py -k an_analysis

lint: .venv/dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

check: lint
	.venv/bin/pytest --quiet --durations=0 --durations-min=5 tests/unit

bench: .venv/bench
	.venv/bin/python benchmarks/run.py $(ARGS)

faults: .venv/dev
	.venv/bin/python tests/fault_run.py $(ARGS)

rivals: .venv/dev
	.venv/bin/python tests/rival_run.py $(ARGS)

calibration: .venv/dev
	.venv/bin/python tests/calibration.py $(ARGS)

.venv/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/serve: pyproject.toml constraints.txt | .venv/bin/pip
	@echo "Installing stanserve into .venv"
	.venv/bin/python $(PIP_INSTALL) --editable .
	@touch $@

.venv/dev: pyproject.toml constraints.txt | .venv/bin/pip
	@echo "Installing stanserve and its test tools into .venv"
	.venv/bin/python $(PIP_INSTALL) --editable '.[dev]'
	@touch $@ .venv/serve

.venv/bench: pyproject.toml constraints.txt | .venv/bin/pip
	@echo "Installing stanserve and its peers into .venv"
	.venv/bin/python $(PIP_INSTALL) --editable '.[bench]'
	@touch $@ .venv/serve
