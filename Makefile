PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint test-cuda benchmark

demo: $(VENV)/.base
	$(BIN)/torchmanifold demo

test: $(VENV)/.test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

test-cuda: $(VENV)/.test
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'torch sees no GPU'"
	$(BIN)/pytest -m cuda

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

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

$(VENV)/.benchmark: $(VENV)/.base
	$(INSTALL) --editable ".[benchmark]"
	touch $@
