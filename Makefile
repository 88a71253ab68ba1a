# Every target sets up what it needs: uv if there is none, then Python and the packages.
UV := $(shell command -v uv || echo .tools/bin/uv)
RUN := $(UV) run
PYTEST := $(RUN) pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-slow lint docs package benchmarks

demo: $(UV)
	$(RUN) --no-dev python examples/demo.py

test: lint
	$(PYTEST)

test-slow: $(UV)
	$(PYTEST) -m slow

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
