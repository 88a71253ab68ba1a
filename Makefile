# Every target sets up what it needs: uv if there is none, then Python and the packages.
UV := $(shell command -v uv || echo .tools/bin/uv)
RUN := $(UV) run

.PHONY: demo test lint benchmarks

demo: $(UV)
	$(RUN) --no-dev python examples/demo.py

test: lint
	$(RUN) pytest

lint: $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

benchmarks: $(UV)
	$(RUN) --group benchmarks python -m benchmarks

.tools/bin/uv:
	python3 -m venv .tools
	.tools/bin/pip install --quiet uv
