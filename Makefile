PYTHON ?= python3
PIP = -m pip install --quiet --disable-pip-version-check

# Between them they use every library, and they start no Ray cluster.
QUICK_TESTS = tests/core tests/cli tests/nets tests/integrations tests/released \
	tests/envs/test_bundled.py tests/envs/test_endings.py tests/envs/test_suika.py tests/envs/test_suites.py \
	tests/league/test_tournament.py tests/remote/test_ray_guards.py \
	tests/replay/test_known_answers.py tests/replay/test_forks.py \
	tests/experiments/test_tune.py tests/train/test_trackers.py \
	tests/train/test_config.py tests/train/test_foreign_data.py tests/train/test_report.py

.PHONY: demo test lint floors wheel bench docs

demo: .venv/.installed
	.venv/bin/relive train cartpole-dqn

# Tests start many Python processes, which would each compile the package where PYTHONDONTWRITEBYTECODE is set.
test: .venv/.dev
	.venv/bin/python -m compileall -q src
	.venv/bin/pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# The quick tests, with the lowest versions that pyproject.toml allows. Its torch is a download of 3 GB on Linux.
floors: .venv-floors/.installed
	NUMBA_CACHE_DIR=$(CURDIR)/.venv-floors/numba .venv-floors/bin/pytest -q $(QUICK_TESTS)

# Builds the wheel, and trains from it outside the checkout, with the libraries of .venv.
wheel: .venv/.installed
	set -e; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; \
	.venv/bin/python -m pip wheel --quiet --no-deps --wheel-dir "$$folder" .; \
	.venv/bin/python $(PIP) --no-deps --target "$$folder/site" "$$folder"/relive-*.whl; \
	cd "$$folder"; export PYTHONPATH="$$folder/site"; python="$(CURDIR)/.venv/bin/python"; \
	"$$python" -c 'import relive, sys; assert relive.__file__.startswith(sys.argv[1]), relive.__file__' "$$folder"; \
	"$$python" site/bin/relive train cartpole-dqn --run-dir run --set train.total_timesteps=3000; \
	"$$python" site/bin/relive eval run; \
	"$$python" site/bin/relive report run

# `make bench WORKLOADS="per-cycle pixels"` runs only those.
bench: .venv-bench/.installed
	.venv-bench/bin/python -m benchmarks $(WORKLOADS)

# The generated parts of the manual.
docs: .venv/.dev
	.venv/bin/python -m docs.config_reference
	.venv/bin/python -m docs.api_reference
	.venv/bin/python -m benchmarks.learning.report

# torch goes first, so that nothing else chooses its build.
.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python $(PIP) -c constraints.txt torch
	.venv/bin/python $(PIP) -c constraints.txt -e .
	touch $@

.venv/.dev: .venv/.installed
	.venv/bin/python $(PIP) -c constraints.txt -e '.[dev]'
	touch $@

.venv-floors/.installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-floors
	.venv-floors/bin/python $(PIP) uv
	.venv-floors/bin/uv pip install --quiet --python .venv-floors --resolution lowest-direct -e '.[dev]'
	touch $@

# The peers have an environment of their own.
.venv-bench/.installed: pyproject.toml constraints.txt benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python $(PIP) -c constraints.txt torch
	.venv-bench/bin/python $(PIP) -c constraints.txt -r benchmarks/requirements.txt -e '.[onnx]'
	.venv-bench/bin/python $(PIP) --no-deps godot-rl==0.8.2  # It pins older versions of the other peers.
	touch $@
