PYTHON ?= python3
# tflite-runtime has no build for a newer Python.
TFLITE_PYTHON ?= python3.11
# The oldest Python that a round must run on.
BOARD_PYTHON ?= python3.10
# A folder of real models with its models.tsv. Without it, the tests that need them are skipped.
MODELS ?=
EXTRAS ?= all

BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check
# pip compiles no bytecode for an editable install, and PYTHONDONTWRITEBYTECODE would keep it so.
COMPILE := $(BIN)/python -m compileall -q orchestrator backends
TFLITE_ENV := .venv-tflite-runtime
BOARD_ENV := .venv-board
ARM_ENV := .venv-arm64
ANDROID_ENV := .venv-android
comma := ,
FULL := .venv/installed-$(subst $(comma),-,$(EXTRAS))
# The shell looks, because the same call of make may have installed the environment.
if_installed = "$$(test -e $(1)/installed && echo "$$PWD/$(1)/$(2)")"
python_of = $(call if_installed,$(1),bin/python)
PYTEST := INFERLAP_ANDROID_LIBRARY=$(call if_installed,$(ANDROID_ENV),litert_lm/liblitert-lm.so) \
	INFERLAP_MODELS="$(MODELS)" INFERLAP_TFLITE_PYTHON=$(call python_of,$(TFLITE_ENV)) \
	INFERLAP_BOARD_PYTHON=$(call python_of,$(BOARD_ENV)) INFERLAP_ARM_PYTHON=$(call python_of,$(ARM_ENV)) $(BIN)/pytest

.PHONY: demo gpu test test-quick test-pmu lint tflite-runtime board-python arm-python android-library

demo: .venv/installed
	$(BIN)/inferlap run

# The two builds of onnxruntime have the same files, and an extra of pip's cannot take a dependency away.
gpu: .venv/installed
	$(BIN)/python -m pip uninstall --quiet -y onnxruntime onnxruntime-gpu
	$(BIN)/python $(INSTALL) "onnxruntime-gpu[cuda,cudnn]"

test: $(FULL)
	$(PYTEST) -n 2 --dist loadfile

test-quick: $(FULL)
	$(PYTEST) -n 2 --dist loadfile -m "not slow"

test-pmu: .venv/installed
	PYTHONPATH=tests $(BIN)/python tests/pmu/check.py

lint: $(FULL)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

tflite-runtime: $(TFLITE_ENV)/installed

board-python: $(BOARD_ENV)/installed

arm-python: $(ARM_ENV)/installed

android-library: $(ANDROID_ENV)/installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) -c constraints.txt -e .
	$(COMPILE)
	touch $@

$(FULL): pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) -c constraints.txt -e ".[$(EXTRAS),dev]"
	$(COMPILE)
	touch $@ .venv/installed

$(TFLITE_ENV)/installed:
	$(TFLITE_PYTHON) -m venv $(TFLITE_ENV)
	$(TFLITE_ENV)/bin/python $(INSTALL) tflite-runtime==2.14.0 "numpy<2"
	touch $@

$(BOARD_ENV)/installed:
	$(BOARD_PYTHON) -m venv $(BOARD_ENV)
	$(BOARD_ENV)/bin/python $(INSTALL) tflite-runtime==2.14.0 "numpy<2"
	touch $@

$(ARM_ENV)/installed: | $(BIN)/python
	$(BIN)/python tests/arm64.py $(ARM_ENV)
	touch $@

$(ANDROID_ENV)/installed: | $(BIN)/python
	$(BIN)/python $(INSTALL) -c constraints.txt --no-deps --platform android_23_arm64_v8a --target $(ANDROID_ENV) litert-lm-api
	touch $@
