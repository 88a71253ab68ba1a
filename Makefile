# Every target sets up what it needs: uv if there is none, then Python and the packages.
UV := $(shell command -v uv || echo .tools/bin/uv)
RUN := $(UV) run
PYTEST := $(RUN) pytest --numprocesses auto --maxprocesses 4 --dist worksteal
KERNEL_TESTS := tests/runtime/test_kernels.py tests/runtime/test_random.py tests/distributions tests/test_odd_tables.py \
	$(addprefix tests/fitting/test_,agglomeration.py bounds.py lloyd.py multistart.py) \
	$(addprefix tests/estimators/test_,beta.py degenerate_rows.py kmeans.py)

.PHONY: demo test test-slow test-kernels lint docs notebooks package benchmarks

demo: $(UV)
	$(RUN) --no-dev python examples/demo.py

test: lint
	$(PYTEST)

test-slow: $(UV)
	$(PYTEST) -m slow

# Under bounds checks, at both vector widths. Naming AVX-512 gives 32 lanes; withdrawing it lets any AVX2 run them.
test-kernels: $(UV)
	for features in +avx2,+fma +avx512f,-avx512f; do \
		NUMBA_BOUNDSCHECK=1 NUMBA_CPU_NAME=generic NUMBA_CPU_FEATURES=$$features $(PYTEST) $(KERNEL_TESTS) || exit; \
	done

lint: $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

docs: $(UV)
	$(RUN) --group docs sphinx-build --quiet --fail-on-warning docs build/docs

notebooks: $(UV)
	$(RUN) python notebooks/refresh.py

package: $(UV)
	.ci/package

benchmarks: $(UV)
	$(RUN) --group benchmarks python -m benchmarks

.tools/bin/uv:
	python3 -m venv .tools
	.tools/bin/pip install --quiet uv
