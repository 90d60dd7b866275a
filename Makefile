PYTHON ?= python3.15
BIN := .venv/bin

.PHONY: demo test test-slow test-long gpu-check lint generated

demo: .venv/installed
	$(BIN)/archspec compile
	$(BIN)/archspec train

test: .venv/installed
	$(BIN)/pytest -q -n auto --maxprocesses 8

# These train on Debian's dataset-fashion-mnist, and download a small DINOv2 and a small T5.
test-slow: .venv/installed
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal -m 'slow and not long'

# All slow tests, with three times the examples in each fuzzer, and with the long ones: each family
# and condition learns, and compiles on the mock GPU. Run it after a change to a layer or the step.
test-long: .venv/installed
	FUZZ_IN_FULL=1 $(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal -m slow

# Each CUDA path against the CPU's result, then the GPU's ratios, which a failure does not hold up.
gpu-check: .venv/installed
	$(BIN)/pytest -q -n auto --maxprocesses 4 -m gpu; status=$$?; \
		$(BIN)/python -m benchmarks.gpu && exit $$status

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/archspec compile --check

# Every committed file that archspec itself writes.
generated: .venv/installed
	$(BIN)/archspec compile
	$(BIN)/archspec schema > specs/schema.json
	$(BIN)/archspec schema --reference > docs/reference.md
	for spec in pixelu_h16 pixsgr_b16 ddpm_unet; do \
		$(BIN)/archspec draw $$spec --out docs/images/$$spec.svg --force; done

.venv/installed: pyproject.toml
	test -x $(BIN)/python3.15 || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
