# Each target makes the environments that it needs, in .venv*/.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
NATIVE := CMakeLists.txt pyproject.toml $(shell find native -name "*.cc" -o -name "*.h")
BENCH ?= read
CONDA ?= $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))
# Without the system's libjpeg-turbo, the tests and benchmarks use conda-forge's.
HAS_JPEG := $(shell $(CXX) -E -include jpeglib.h -x c++ /dev/null 2>&1 | grep -m1 jpeg_crop_scanline)
JPEG := $(if $(HAS_JPEG),,$(if $(CONDA),.venv-jpeg/ready))
# CMake adds no run path of its own for a library inside the source tree.
JPEG_OPTIONS := -Ccmake.define.JPEG_ROOT="$(CURDIR)/.venv-jpeg" \
	-Ccmake.define.CMAKE_INSTALL_RPATH="$(CURDIR)/.venv-jpeg/lib"
# Packages are installed uncompiled, so what the tests import is compiled once, on first use.
unexport PYTHONDONTWRITEBYTECODE

PYTHONS := $(shell sed -n 's/.*Python :: \(3\.[0-9]*\)",/\1/p' pyproject.toml)
OLDEST := $(firstword $(PYTHONS))
NEWEST := $(lastword $(PYTHONS))
RELEASE_TESTS := $(addprefix release-test-,$(PYTHONS:%=wheel-%) lowest-$(OLDEST) sdist-$(NEWEST) \
	git-$(OLDEST) git-$(NEWEST) spark-$(OLDEST))
LIBJPEG := libjpeg-turbo=3.2.0
SUBDIR := linux-$(subst x86_64,64,$(shell uname -m))
RELEASED := 3becb01
HAS_HISTORY := $(shell git rev-parse -q --verify '$(RELEASED)^{commit}' 2> /dev/null)
# The other programs that the tests run.
PEERS := .venv-petastorm/ready $(if $(CONDA),.venv-s3/ready) $(if $(HAS_HISTORY),.venv-released/ready)
QUICK := $(addprefix tests/,native core/test_pool.py core/test_types.py \
	storage/test_compression.py storage/test_local.py formats/test_damage.py formats/test_index.py \
	formats/test_schema.py formats/parquet/test_reading.py dataset/test_views.py feed/test_feed.py \
	feed/test_order.py feed/test_released_order.py feed/test_undecodable.py cli/test_verify.py)
# This one needs PyTorch.
QUICK += --deselect tests/feed/test_undecodable.py::test_workers_give_the_same_batches

# A lock holds for one Python on one platform. Any other gets the newest versions.
LOCKS := .ci/locks/$(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_config_var("SOABI"))')
lock = $(wildcard $(LOCKS)/$1.txt)
locked = $(addprefix -c ,$(call lock,$1))
# A local version, as in 2.13.0+cpu, names a build that only some indexes have.
freeze = $(if $(wildcard $1/bin/pip),$1/bin/pip list --format=freeze --exclude pip \
	--exclude recordfeed | sed 's/+.*//' > $(LOCKS)/$2.txt)

define install
$(PYTHON) -m venv $(@D)
$(@D)/bin/pip install -q --no-compile $(call locked,$1) -r $<
@touch $@
endef

define create
$(or $(CONDA),$(error $(@D) comes from conda-forge: install micromamba, mamba or conda)) \
	create -q -y -p "$(CURDIR)/$(@D)" --override-channels -c conda-forge $1
@touch $@
endef

.PHONY: demo quick test test-latest lint bench fuzz docs wheels release-test $(RELEASE_TESTS) lock clean

## demo: install the package alone, then read, feed, stop and resume. DATA=<glob> names your files.
demo: .venv-demo/ready
	@.venv-demo/bin/python examples/demo.py
export DATA

## quick: ruff and the core's tests, with no TensorFlow, PyTorch, Spark or Ray.
quick: .venv-quick/built
	.venv-quick/bin/ruff check
	.venv-quick/bin/ruff format --check
	.venv-quick/bin/pytest -q -n 2 $(QUICK) $(ARGS)

## test: the linters, then every test. ARGS goes to pytest.
test: lint $(PEERS)
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

## test-latest: the same, in a new environment with the newest versions that pip finds.
test-latest: $(PEERS)
	rm -rf .venv-latest
	$(MAKE) test VENV=.venv-latest LOCKS=none PEERS=

lint: $(VENV)/built
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(shell find native fuzz tests/native -name "*.cc" -o -name "*.h")

## bench: BENCH names the scripts in benchmarks/ to run.
bench: $(VENV)/built .venv-tfx/ready .venv-petastorm/ready $(if $(filter images,$(BENCH)),.venv-dali/ready)
	$(BIN)/pip install -q tfrecord-lite matplotlib scikit-image
	$(BIN)/python benchmarks/workloads.py > /dev/null
	for name in $(BENCH); do $(BIN)/python benchmarks/$$name.py || exit; done

## fuzz: each fuzzer in turn, for FUZZ_SECONDS.
fuzz: fuzz-native $(VENV)/built
	FUZZ_SECONDS=$(FUZZ_SECONDS) $(BIN)/python fuzz/codec_reader.py
	FUZZ_SECONDS=$(FUZZ_SECONDS) $(BIN)/python fuzz/index_reader.py
	FUZZ_SECONDS=$(FUZZ_SECONDS) $(BIN)/python fuzz/image_reader.py
	FUZZ_SECONDS=$(FUZZ_SECONDS) $(BIN)/python fuzz/pickle_reader.py
	FUZZ_SECONDS=$(FUZZ_SECONDS) $(BIN)/python fuzz/bagz_reader.py

## docs: the manual as a site, in build/site. A broken link fails it.
docs: .venv-docs/ready
	NO_MKDOCS_2_WARNING=1 .venv-docs/bin/mkdocs build --strict

## wheels: the sdist and the manylinux wheels of the last commit, in dist/.
wheels: .venv-wheels/ready .venv-manylinux/ready .venv-python3.11/ready .venv-python3.12/ready
	bash .ci/wheels $(call locked,wheels)

## release-test: the wheels, the sdist and a git URL on the Pythons and lowest versions declared.
release-test: $(RELEASE_TESTS)

$(RELEASE_TESTS): release-test-%: wheels .venv-jpeg/ready $(PYTHONS:%=.venv-python%/ready)
	QUICK="$(QUICK)" bash .ci/release-test $(subst -, ,$*)

## lock: record the versions in each environment that exists, for this Python and platform.
lock:
	@mkdir -p $(LOCKS)
	$(call freeze,$(VENV),test)
	$(call freeze,.venv-petastorm,petastorm)
	$(call freeze,.venv-docs,docs)
	$(call freeze,.venv-wheels,wheels)

clean:
	rm -rf .venv* build dist

.venv-demo/ready: $(NATIVE) $(shell find src -type f -not -name '*.pyc')
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q $(call locked,test) .
	@touch $@

$(VENV)/ready: tests/requirements.txt tests/requirements-quick.txt $(call lock,test)
	$(call install,test)

.venv-quick/ready: tests/requirements-quick.txt $(call lock,test)
	$(call install,test)

$(VENV)/built .venv-quick/built: %/built: %/ready $(JPEG) $(NATIVE)
	$*/bin/pip install -q --no-compile $(call locked,test) --no-build-isolation \
		-Ccmake.define.RECORDFEED_WERROR=ON -Cbuild-dir=build/editable$* \
		$(if $(JPEG),$(JPEG_OPTIONS)) -e '.[images]'
	@touch $@

# The first release, alone: it borrows the test environment's packages. Its speed does not matter,
# so it is built the quickest way.
.venv-released/ready: | $(VENV)/ready
	rm -rf $(@D) && mkdir -p $(@D)/source
	git archive $(RELEASED) | tar -x -C $(@D)/source
	$(BIN)/pip install -q --no-deps --no-build-isolation --target $(@D)/site \
		-Ccmake.define.CMAKE_CXX_FLAGS_RELEASE=-O0 $(@D)/source
	@touch $@

# The original Petastorm and tfx-bsl each need old versions of pyarrow.
.venv-petastorm/ready: tests/requirements-petastorm.txt $(call lock,petastorm)
	$(call install,petastorm)

.venv-docs/ready: .ci/requirements-docs.txt $(call lock,docs)
	$(call install,docs)

.venv-wheels/ready: .ci/requirements-wheels.txt $(call lock,wheels)
	$(call install,wheels)

# A real S3 server. Without it one test skips, which fails in CI.
.venv-s3/ready:
	$(call create,rclone=1.73.3)

.venv-jpeg/ready:
	$(call create,$(LIBJPEG))

# A compiler that links against glibc 2.28, whatever the system has.
.venv-manylinux/ready:
	$(call create,gxx_$(SUBDIR)=14.4.0 sysroot_$(SUBDIR)=2.28 patchelf=0.19.2 $(LIBJPEG))

.venv-python%/ready:
	$(call create,python=$*)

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
