PYTHON ?= python3
PIP = -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint bench docs

demo: .venv/.installed
	.venv/bin/relive train cartpole-dqn

test: .venv/.dev
	.venv/bin/pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# `make bench WORKLOADS="per-cycle pixels"` runs only those.
bench: .venv-bench/.installed
	.venv-bench/bin/python -m benchmarks $(WORKLOADS)

# The generated parts of the manual.
docs: .venv/.dev
	.venv/bin/python -m docs.config_reference
	.venv/bin/python -m benchmarks.learning_report

# torch goes first, so that nothing else chooses its build.
.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python $(PIP) -c constraints.txt torch
	.venv/bin/python $(PIP) -c constraints.txt -e .
	touch $@

.venv/.dev: .venv/.installed
	.venv/bin/python $(PIP) -c constraints.txt -e '.[dev]'
	touch $@

# The peers have an environment of their own.
.venv-bench/.installed: pyproject.toml constraints.txt benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python $(PIP) -c constraints.txt torch
	.venv-bench/bin/python $(PIP) -c constraints.txt -r benchmarks/requirements.txt -e .
	touch $@
