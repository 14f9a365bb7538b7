# One target for each chore. CONTRIBUTING.md describes them. Run them in an activated virtual environment.

BASELINE ?= baseline

.PHONY: install format lint types test-quick test coverage phone docs lock quality record-outputs compare-outputs ci

install:
	python -m pip install -r requirements.lock
	python -m pip install --no-deps -e .

format:
	ruff check --select I --fix .
	ruff format .

lint:
	ruff check .
	ruff format --check .
	lint-imports
	python docs/check_links.py

types:
	mypy

test-quick:
	python -m pytest -m "not slow"

test:
	python -m pytest

coverage:
	python -m pytest --cov --cov-report=term --cov-report=html:build/coverage

phone:
	cd phone && npm ci && npm run check && npm run build && npm test

docs:
	python docs/build_api.py

# Existing pins are kept. To move them, pass LOCK_FLAGS=--upgrade or LOCK_FLAGS="--upgrade-package NAME".
lock:
	uv pip compile --quiet pyproject.toml --extra dev --universal --python-version $$(cat .python-version) \
		--no-annotate --custom-compile-command "make lock" --output-file requirements.lock $(LOCK_FLAGS)

quality:
	python benchmarks/quality.py

record-outputs:
	python benchmarks/compare_outputs.py record $(BASELINE)

compare-outputs:
	python benchmarks/compare_outputs.py compare $(BASELINE)

ci:
	.ci/run
