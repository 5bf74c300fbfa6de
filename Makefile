PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
READY := .venv/ready
# Numba rejects NumPy 2.6, so it has a virtual environment in which NumPy is not pinned.
NUMBA := .venv/numba
PARALLEL := --numprocesses auto --maxprocesses 4 --dist worksteal
INSTALL := $(BIN)/uv pip install --quiet
export UV_COMPILE_BYTECODE ?= 1
# The tests start hundreds of Python processes, and each would compile every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test-unit test test-extended test-long test-numba test-emulated-gpu test-gpu lint benchmark benchmark-peers benchmark-search benchmark-tvm benchmark-gpu benchmark-models benchmark-service benchmark-shared-machine benchmark-everyday benchmark-coverage benchmark-runtime-sizes benchmark-first-call benchmark-applications fuzz

setup: $(READY)

$(READY): pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(INSTALL) --python .venv --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/python examples/demo.py

test-unit: $(READY)
	$(BIN)/pytest -m unit

test: $(READY)
	$(BIN)/pytest $(PARALLEL)

test-extended: $(READY)
	$(BIN)/pytest -m "extended and not gpu and not numba" $(PARALLEL)

test-long: $(READY)
	$(BIN)/pytest -m "" tests/compiler/test_generated.py tests/cuda/test_generated.py --hypothesis-profile long

$(NUMBA)/ready: $(READY)
	$(PYTHON) -m venv --clear --without-pip $(NUMBA)
	grep --invert-match '^numpy==' constraints.txt > $(NUMBA)/constraints.txt
	$(INSTALL) --python $(NUMBA) --constraint $(NUMBA)/constraints.txt --editable '.[dev]' numba
	touch $@

test-numba: $(NUMBA)/ready
	$(NUMBA)/bin/pytest -m numba

# A process finds the emulated driver only if it starts with this library path.
test-emulated-gpu: $(READY)
	driver=$$($(BIN)/python -c 'from tests.cuda.emulation import build_driver; print(build_driver())') && \
	LD_LIBRARY_PATH=$$driver EMULATED_DRIVER=$$driver PYTHONPATH="$(CURDIR)/tests/cuda/stand_ins:$(CURDIR)" \
	$(BIN)/pytest -m gpu -k "not real_only" tests/cuda

test-gpu: .venv/cuda
	$(NUMBA)/bin/pytest -m gpu --numprocesses auto tests/cuda

fuzz: .venv/fuzz
	$(BIN)/python -m tools.fuzz source
	$(BIN)/python -m tools.fuzz recipe
	$(BIN)/pytest -m "" tests/api/test_schemathesis.py --hypothesis-profile long

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(READY)
	$(BIN)/python -m benchmarks.matmul
	$(BIN)/python -m benchmarks.long_kernels
	$(BIN)/python -m benchmarks.memory

.venv/peers .venv/cuda: $(NUMBA)/ready
	$(INSTALL) --python $(NUMBA) --constraint $(NUMBA)/constraints.txt --editable '.[$(@F)]'
	touch $@

.venv/tvm .venv/onnxruntime .venv/fuzz: $(READY)
	$(INSTALL) --python .venv --constraint constraints.txt --editable '.[$(@F)]'
	touch $@

# DaCe also needs Debian's g++, libopenblas-dev and liblapacke-dev.
benchmark-peers: .venv/peers
	$(NUMBA)/bin/python -m benchmarks.suite $(OPTIONS)

benchmark-search: .venv/peers
	$(NUMBA)/bin/python -m benchmarks.search.throughput
	$(NUMBA)/bin/python -m benchmarks.search.transfer
	$(NUMBA)/bin/python -m benchmarks.search.budgets $(OPTIONS)

benchmark-tvm: .venv/tvm
	$(BIN)/python -m benchmarks.search.beside_tvm $(OPTIONS)

benchmark-models: .venv/onnxruntime
	$(BIN)/python -m benchmarks.models $(OPTIONS)

benchmark-service: $(READY)
	$(BIN)/python -m benchmarks.service.queries
	$(BIN)/python -m benchmarks.service.nodes
	$(BIN)/python -m benchmarks.service.load
	$(BIN)/python -m benchmarks.service.dashboard

benchmark-shared-machine: $(READY)
	$(BIN)/python -m benchmarks.shared_machine $(OPTIONS)

benchmark-everyday: $(READY)
	$(BIN)/python -m benchmarks.everyday

benchmark-coverage: $(NUMBA)/ready
	$(NUMBA)/bin/python -m benchmarks.coverage $(OPTIONS)

benchmark-runtime-sizes: $(NUMBA)/ready
	$(NUMBA)/bin/python -m benchmarks.runtime_sizes $(OPTIONS)

benchmark-applications: $(NUMBA)/ready
	$(NUMBA)/bin/python -m benchmarks.whole_programs $(OPTIONS)

benchmark-first-call: $(NUMBA)/ready
	$(NUMBA)/bin/python -m benchmarks.first_call $(OPTIONS)

benchmark-gpu: .venv/cuda
	$(NUMBA)/bin/python -m benchmarks.gpu $(OPTIONS)
