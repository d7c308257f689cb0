PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

LOWEST := $(VENV)-lowest

.PHONY: demo test test-slow test-native test-lowest lint reference

demo: $(READY)
	$(BIN)/uq-jax compare --workdir=runs/converged

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile

# Only the numerical tests gain by being compiled as for users, which takes twice as long.
NUMERICAL := tests/evaluation tests/metrics tests/calibrators

test-slow: $(READY)
	$(BIN)/pytest -n 2 -m slow --optimised $(NUMERICAL)
	$(BIN)/pytest -n 2 --dist loadfile -m slow $(addprefix --ignore ,$(NUMERICAL) tests/test_notebooks.py)

# The usual tests run the widest vectors of this machine. These run plain JAX, and then the kernel
# under the address and undefined-behaviour sanitizers, also as on an x86 without AVX.
SANITIZERS := -O1 -fsanitize=address,undefined -fno-sanitize-recover=all
SANITIZED := ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD="$$(c++ -print-file-name=libasan.so) $$(c++ -print-file-name=libstdc++.so)" \
	$(BIN)/pytest --capture=sys tests/native/test_kernel.py -k "not plain"

test-native: $(READY)
	UQ_JAX_NATIVE=0 $(BIN)/pytest -n 2 tests/evaluation/test_subsets.py tests/calibrators/test_temperature.py \
		tests/evaluation/test_curve.py::test_the_default_curve_matches_float64
	UQ_JAX_CXXFLAGS="$(SANITIZERS)" $(SANITIZED)
ifeq ($(shell uname -m),x86_64)
	UQ_JAX_CXXFLAGS="$(SANITIZERS) -mno-avx" $(SANITIZED)
endif

# The notebooks between them train, score and report with every dependency.
test-lowest: $(LOWEST)/.ready
	$(LOWEST)/bin/pytest -n 2 -m "" --optimised tests/test_notebooks.py tests/predictions tests/store tests/report

reference: $(READY)
	$(BIN)/python -m scripts.build_reference build/reference

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PYRIGHT_PYTHON_IGNORE_WARNINGS=1 $(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports

define install
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet -r $<
	$(@D)/bin/pip install --quiet --no-deps --editable .
	-$(@D)/bin/python -m uq_jax.native
	touch $@
endef

$(READY): requirements.txt pyproject.toml
	$(install)

$(LOWEST)/.ready: requirements-lowest.txt pyproject.toml
	$(install)
