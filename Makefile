PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4

.PHONY: demo test test-cuda test-cluster test-bounds lint docs benchmark

demo: $(VENV)/.base
	$(BIN)/torchmanifold demo

test: $(VENV)/.test
	$(PYTEST)

test-cuda: $(VENV)/.test
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'torch sees no GPU'"
	$(BIN)/pytest -m cuda

test-cluster: $(VENV)/.cluster
	TORCHMANIFOLD_CLUSTER=1 $(PYTEST) -k cluster \
		$(addprefix tests/test_,parity.py search.py thinning.py graphs.py properties.py)

# Numba's cache does not know about bounds checks, so these kernels get one of their own.
test-bounds: $(VENV)/.test
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(VENV)/checked-kernels $(PYTEST) \
		$(addprefix tests/test_,parity.py search.py thinning.py properties.py hard_inputs.py \
		orientation.py triangulation.py)

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

benchmark: $(VENV)/.benchmark
	$(BIN)/python benchmarks/run.py $(PARTS)

$(VENV)/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable ".[all]"
	touch $@

# A CUDA build of torch pins its own Triton. Without one, the tests still interpret the kernels.
$(VENV)/.test: $(VENV)/.base
	$(INSTALL) --editable ".[test]"
	$(BIN)/python -c "import triton" 2>/dev/null || $(INSTALL) "triton==3.9.0; sys_platform == 'linux'"
	touch $@

# torch-cluster has no wheels. It compiles against the installed torch, which takes minutes.
$(VENV)/.cluster: $(VENV)/.test
	$(INSTALL) --upgrade setuptools wheel
	$(INSTALL) --no-build-isolation --editable ".[cluster]"
	touch $@

$(VENV)/.docs $(VENV)/.benchmark: $(VENV)/.%: $(VENV)/.base
	$(INSTALL) --editable ".[$*]"
	touch $@
