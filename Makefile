# Each target makes the environments that it needs, in .venv*/.
PYTHON ?= python3
BIN := .venv/bin
NATIVE := CMakeLists.txt pyproject.toml $(shell find native -name "*.cc" -o -name "*.h")
BENCH ?= read
CONDA ?= $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))
# Without the system's libjpeg-turbo, the tests and benchmarks use conda-forge's.
HAS_JPEG := $(shell $(CXX) -E -include jpeglib.h -x c++ /dev/null 2>&1 | grep -m1 jpeg_crop_scanline)
JPEG := $(if $(HAS_JPEG),,$(if $(CONDA),.venv-jpeg/ready))
# Packages are installed uncompiled, so what the tests import is compiled once, on first use.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench fuzz release-test clean

## demo: install the package alone, then read, feed, stop and resume. DATA=<glob> names your files.
demo: .venv-demo/ready
	@.venv-demo/bin/python examples/demo.py
export DATA

## test: the linters, then every test. ARGS goes to pytest.
test: lint .venv-petastorm/ready $(if $(CONDA),.venv-s3/ready)
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: .venv/built
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(shell find native fuzz tests/native -name "*.cc" -o -name "*.h")

## bench: BENCH names the scripts in benchmarks/ to run.
bench: .venv/built .venv-tfx/ready .venv-petastorm/ready $(if $(filter images,$(BENCH)),.venv-dali/ready)
	$(BIN)/pip install -q tfrecord-lite matplotlib scikit-image
	$(BIN)/python benchmarks/workloads.py > /dev/null
	for name in $(BENCH); do $(BIN)/python benchmarks/$$name.py || exit; done

## fuzz: each fuzzer in turn, for FUZZ_SECONDS.
fuzz: fuzz-native .venv/built
	FUZZ_SECONDS=$(FUZZ_SECONDS) $(BIN)/python fuzz/codec_reader.py
	FUZZ_SECONDS=$(FUZZ_SECONDS) $(BIN)/python fuzz/index_reader.py
	FUZZ_SECONDS=$(FUZZ_SECONDS) $(BIN)/python fuzz/image_reader.py
	FUZZ_SECONDS=$(FUZZ_SECONDS) $(BIN)/python fuzz/pickle_reader.py
	FUZZ_SECONDS=$(FUZZ_SECONDS) $(BIN)/python fuzz/bagz_reader.py

## release-test: a wheel, an sdist and a git URL, each in a clean environment.
release-test:
	PYTHON=$(PYTHON) bash .ci/release-test

clean:
	rm -rf .venv* build dist

.venv-demo/ready: $(NATIVE) $(shell find src -type f -not -name '*.pyc')
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q .
	@touch $@

.venv/ready: tests/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(BIN)/pip install -q --no-compile -r $<
	@touch $@

.venv/built: .venv/ready $(JPEG) $(NATIVE)
	$(BIN)/pip install -q --no-build-isolation -Ccmake.define.RECORDFEED_WERROR=ON \
		$(if $(JPEG),-Ccmake.define.JPEG_ROOT="$(CURDIR)/.venv-jpeg") \
		-Cbuild-dir=build/editable -e '.[images]'
	@touch $@

# The original Petastorm and tfx-bsl each need old versions of pyarrow.
.venv-petastorm/ready: tests/requirements-petastorm.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q --no-compile -r $<
	@touch $@

# A real S3 server. Without it one test skips, which fails in CI.
.venv-s3/ready:
	$(or $(CONDA),$(error The S3 server comes from conda-forge: install micromamba, mamba or conda)) \
		create -q -y -p "$(CURDIR)/$(@D)" --override-channels -c conda-forge 'rclone>=1.65'
	@touch $@

.venv-jpeg/ready:
	$(CONDA) create -q -y -p "$(CURDIR)/$(@D)" --override-channels -c conda-forge 'libjpeg-turbo>=2.1'
	@touch $@

# DALI takes 1.1 GB.
.venv-dali/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q --no-compile nvidia-dali-cuda120 numpy
	@touch $@

.venv-tfx/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q --no-compile tfx-bsl
	@touch $@

include native/checks.mk
