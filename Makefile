# Every target sets up what it needs: uv if there is none, then Python and the packages.
UV := $(shell command -v uv || echo .tools/bin/uv)
RUN := $(UV) run

.PHONY: demo test lint docs package benchmarks

demo: $(UV)
	$(RUN) --no-dev python examples/demo.py

test: lint
	$(RUN) pytest --numprocesses auto --maxprocesses 4

lint: $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

docs: $(UV)
	$(RUN) --group docs sphinx-build --quiet --fail-on-warning docs build/docs

package: $(UV)
	.ci/package

benchmarks: $(UV)
	$(RUN) --group benchmarks python -m benchmarks

.tools/bin/uv:
	python3 -m venv .tools
	.tools/bin/pip install --quiet uv
