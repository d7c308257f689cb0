PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

LOWEST := $(VENV)-lowest

.PHONY: demo test test-slow test-lowest lint reference

demo: $(READY)
	$(BIN)/uq-jax compare --workdir=runs/converged

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile

# Only the numerical tests gain by being compiled as for users, which takes twice as long.
NUMERICAL := tests/evaluation tests/metrics tests/calibrators

test-slow: $(READY)
	$(BIN)/pytest -n 2 -m slow --optimised $(NUMERICAL)
	$(BIN)/pytest -n 2 --dist loadfile -m slow $(addprefix --ignore ,$(NUMERICAL) tests/test_notebooks.py)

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
	touch $@
endef

$(READY): requirements.txt pyproject.toml
	$(install)

$(LOWEST)/.ready: requirements-lowest.txt pyproject.toml
	$(install)
