# RUNTIME is tf1 or tf2. Empty keeps what VENV has, or else takes what this machine can run.
RUNTIME ?=
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = $(BIN)/pytest --numprocesses=2 --dist=worksteal

# For `make camvid` and `make bench-accuracy`: a copy of the data, extra unlabelled footage, and any further flags.
CAMVID ?=
UNLABELED ?=
RUN_DIR ?= runs/$@
ARGS ?=

BENCHMARKS = $(addprefix bench-,check cluster counts fashion frames label memory objects own-estimator penn-fudan precision self-training serving steady sweep)

.PHONY: demo setup camvid test-unit test test-tf2 test-all docs lint bazel-test bench-accuracy bench-live bench-speed bench-suggest bench-ranges bench-kills $(BENCHMARKS)

demo: setup
	$(BIN)/naive-student train --gin_file=demo.gin --run_dir="$(RUN_DIR)" $(ARGS)

setup:
	@tools/setup "$(RUNTIME)" "$(VENV)"

camvid: setup
	$(if $(CAMVID),,$(BIN)/python -m naive_student.input_fns.datasets.camvid_download data/camvid)
	$(BIN)/naive-student train --gin_file=camvid.gin --data_dir="$(or $(CAMVID),data/camvid)" \
		--run_dir="$(RUN_DIR)" $(if $(UNLABELED),--unlabeled="$(UNLABELED)") $(ARGS)

test-unit: setup
	$(PYTEST) -m "not slow" --ignore=tests/end_to_end $(ARGS)

test: setup
	$(PYTEST) -m "not slow" $(ARGS)

# A short set on TensorFlow 2.15, in an environment beside VENV, which must have TensorFlow 1.15.
TF2_TESTS = tests/estimators tests/experiments tests/hooks tests/input_fns tests/base \
	$(addprefix tests/end_to_end/test_,$(addsuffix _runs.py,runtime cluster method pretrained export workload))
test-tf2: setup
	TF1_PYTHON="$(abspath $(BIN))/python" $(MAKE) test RUNTIME=tf2 VENV=.venv-tf2 ARGS="$(TF2_TESTS)"

# PyTorch is the reference for the imported networks, and lives in an environment of its own.
TORCH_PYTHON ?= .venv-torch/bin/python
test-all: setup $(TORCH_PYTHON) .venv-yolo/bin/python
	TORCH_PYTHON="$(abspath $(TORCH_PYTHON))" $(PYTEST) $(ARGS)

.venv-torch/bin/python .venv-yolo/bin/python: .venv-%/bin/python:
	python3 -m venv .venv-$*
	$@ -m pip install --quiet --requirement requirements/$*.txt || { rm -r .venv-$*; false; }

docs: setup
	$(BIN)/python tools/settings_page.py >docs/settings.md

# mypy needs the folder to have the package's name.
lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	link=$$(mktemp -d) && trap 'rm -r "$$link"' EXIT && ln -s "$(CURDIR)" "$$link/naive_student" && \
		cd "$$link" && "$(abspath $(BIN))/mypy" --config-file naive_student/pyproject.toml -p naive_student

bazel-test: setup
	PATH="$(abspath $(BIN)):$$PATH" bazel test //...

$(BENCHMARKS): bench-%: setup
	$(BIN)/python benchmarks/$(subst -,_,$*).py $(ARGS)

bench-kills: setup
	$(BIN)/python tests/random_kills.py $(ARGS)

bench-speed: setup $(TORCH_PYTHON) .venv-yolo/bin/python
	$(BIN)/python benchmarks/speed.py "$(abspath $(TORCH_PYTHON))" "$(abspath .venv-yolo/bin/python)" $(ARGS)

bench-live: setup .venv-yolo/bin/python
	$(BIN)/python benchmarks/live.py "$(abspath .venv-yolo/bin/python)" "$(or $(NAIVE_STUDENT_DATA),data)" $(ARGS)

bench-accuracy: setup
	$(BIN)/python benchmarks/accuracy.py "$(or $(NAIVE_STUDENT_DATA),data)" \
		$(if $(CAMVID),--camvid="$(CAMVID)") $(ARGS)

bench-suggest bench-ranges: bench-%: setup
	$(BIN)/python benchmarks/$*.py "$(or $(NAIVE_STUDENT_DATA),data)" $(ARGS)
