# Each target sets up what it needs in .venv, at the versions in requirements.lock.
PYTHON ?= python3
BIN := .venv/bin
# A variable, because $(call) would split its argument at the commas.
TEST_EXTRAS := test,models,cluster
INSPECT := inspect-ai==0.3.299
# uv installs several times faster than pip. If it is not on PATH, pip adds it to .venv. `make UV=` uses only pip.
UV ?= $(or $(shell command -v uv),$(BIN)/uv)
PIP_INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint requirements.lock
UV_INSTALL := "$(UV)" pip install --quiet --python $(BIN)/python --constraint requirements.lock
# $(call install,REQUIREMENTS,UV_OPTIONS) uses pip if uv fails, for example where only pip's index is reachable.
install = $(if $(UV),$(UV_INSTALL) $(1) $(2) ||) $(PIP_INSTALL) $(1)
# Some packages ship files for newer Python versions, which do not compile.
COMPILE_BYTECODE := $(BIN)/python -W ignore -m compileall -qq -j 0 -x /tests/ .venv/lib || true

# The commands of `make report` share one process, and so import the package once.
define REPORT_SCRIPT
import contextlib, io, sys
from evaltools.cli import main

def run_command(command):
    if exit_code := main(command.split()):
        sys.exit(exit_code)

with contextlib.redirect_stdout(io.StringIO()):
    run_command("score data/golden_v1.jsonl data/recorded/baseline --to runs/example-baseline")
    run_command("score data/golden_v1.jsonl data/recorded/candidate --to runs/example-candidate")
run_command("compare runs/example-baseline runs/example-candidate")
run_command("report runs/example-candidate --baseline runs/example-baseline")
endef

.PHONY: report reports lab test doctest test-browser test-colab check docs bench lock

# Only the modules that the report imports are compiled, and its kernel reuses their bytecode.
report: export REPORT_SCRIPT := $(REPORT_SCRIPT)
report: .venv/.report  ## Score the example's recorded runs and print the path of their report
	@PYTHONDONTWRITEBYTECODE= $(BIN)/python -c "$$REPORT_SCRIPT"

reports: .venv/.test  ## Run every notebook into HTML, with an index page
	@$(BIN)/evaltools report --to runs/notebooks --code \
		$(addprefix --notebook ,$(basename $(notdir $(wildcard notebooks/*.ipynb) $(sort $(wildcard notebooks/lessons/*.ipynb)))))

lab: .venv/.base  ## Open JupyterLab on the notebooks
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter lab notebooks

test: .venv/.test doctest
	OMP_NUM_THREADS=1 $(BIN)/pytest -m "not browser" --numprocesses auto --maxprocesses 8 --dist loadfile $(ARGS)

# A process of its own, because collecting doctests imports every module. The sandbox guest has no examples.
doctest: .venv/.test  ## Run the examples in the docstrings
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --doctest-modules evaltools --ignore evaltools/sandbox/guest -o python_files=

test-browser: .venv/.test  ## Drive the widgets in a real JupyterLab; needs Chromium
	$(BIN)/pytest -m browser $(ARGS)

test-colab: .venv/.test  ## Run the report and browser tests on Colab's kernel and widget packages
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target .venv/colab -r tests/colab-requirements.txt
	PYTHONPATH="$(CURDIR)/.venv/colab" JUPYTER_PATH="$(CURDIR)/.venv/colab/share/jupyter" \
		$(BIN)/pytest tests/reports/test_report.py tests/browser $(ARGS)

check: .venv/.test docs  ## Lint, type-check, check the import layers and build the docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.docs  ## Build the manual and the API reference into site/; open site/index.html
	$(BIN)/mkdocs build --strict

bench: .venv/.bench .venv/.inspect  ## Benchmark every feature against its reference library
	$(BIN)/python -m compileall -q evaltools
	$(BIN)/python benchmarks/run_all.py $(ARGS)

lock: .venv/.installer  ## Resolve requirements.lock again, after a change to pyproject.toml
	$(PIP_INSTALL) uv
	echo "torch==2.13.0" | $(BIN)/uv pip compile pyproject.toml --constraint - --all-extras --universal \
		--python-version 3.11 --no-header --no-annotate --quiet --output-file requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installer: | $(BIN)/python
	$(if $(filter $(BIN)/uv,$(UV)),-$(PIP_INSTALL) uv)
	@touch $@

# All of evaltools except JupyterLab's server.
.venv/.report: pyproject.toml requirements.lock | .venv/.installer
	@echo jupyterlab > .venv/report-excludes.txt
	$(call install,--editable .,--excludes .venv/report-excludes.txt)
	@touch $@

.venv/.base: pyproject.toml requirements.lock | .venv/.installer
	$(call install,--editable .)
	$(COMPILE_BYTECODE)
	@touch .venv/.report $@

# pip installs torch, since its configuration can select a build, such as the CPU one, that uv would not find.
.venv/.test: .venv/.base
	$(PIP_INSTALL) torch
	$(call install,--editable ".[$(TEST_EXTRAS)]")
	$(COMPILE_BYTECODE)
	@touch $@

.venv/.docs: .venv/.base
	$(call install,--editable ".[docs]")
	$(COMPILE_BYTECODE)
	@touch $@

.venv/.bench: .venv/.test
	$(call install,--editable ".[bench]")
	$(COMPILE_BYTECODE)
	@touch $@

# Inspect is a peer in the benchmarks. Its requirements conflict with the lock, so it has its own environment.
.venv/.inspect: | .venv/.installer
	$(PYTHON) -m venv .venv/inspect
	$(if $(UV),"$(UV)" pip install --quiet --compile-bytecode --python .venv/inspect/bin/python $(INSPECT) ||) \
		.venv/inspect/bin/python -m pip install --quiet $(INSPECT)
	@touch $@
