# Checks of the C++ core that run without Python. Included by the top Makefile.
#
#   native-test   the C++ tests under AddressSanitizer and UndefinedBehaviorSanitizer
#   arm-test      the same tests, cross-compiled and run under qemu-user
#   fuzz-native   each fuzzer in turn, for FUZZ_SECONDS; fuzz-native-<name> runs one
#
# On Debian these need: clang libclang-rt-dev g++-aarch64-linux-gnu qemu-user libprotobuf-dev
# protobuf-compiler libjpeg-dev.

FUZZ_SECONDS ?= 600
SANITIZED_CXX ?= clang++
ARM_CXX ?= aarch64-linux-gnu-g++

NATIVE_FLAGS := -std=c++20 -Wall -Wextra -Werror -Inative -Itests/native -pthread -ffp-contract=off
SANITIZED_FLAGS := $(NATIVE_FLAGS) -O1 -gline-tables-only -DRECORDFEED_EXACT_MEMORY \
	-D_GLIBCXX_ASSERTIONS -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all
NATIVE_HEADERS := $(wildcard native/*.h native/image/*.h tests/native/*.h)
NATIVE_OBJECTS := $(patsubst %.cc,%.o,$(wildcard native/*.cc native/image/*.cc))
NATIVE_TEST_OBJECTS := $(NATIVE_OBJECTS) $(patsubst %.cc,%.o,$(wildcard tests/native/*.cc))
FUZZERS := chunks framing decoder tensor tar
FUZZ_RUNS := $(FUZZERS:%=fuzz-native-%)
FUZZ = $< -max_total_time=$(FUZZ_SECONDS) -max_len=4096 -timeout=20 -verbosity=0 -print_final_stats=1 \
	-artifact_prefix=build/fuzz/$*- build/fuzz/$*-corpus

.PHONY: native-test arm-test fuzz-native $(FUZZ_RUNS) fuzz-native-jpeg

native-test: build/sanitized/tests-native
	$<

arm-test: build/arm/tests-native
	qemu-aarch64 -cpu max $< neon+crc

fuzz-native: $(FUZZ_RUNS) fuzz-native-jpeg

$(FUZZ_RUNS): fuzz-native-%: build/fuzz/%
	python3 fuzz/seeds.py $* build/fuzz/$*-corpus
	$(FUZZ)

fuzz-native-jpeg: fuzz-native-%: build/fuzz/% $(VENV)/built
	$(BIN)/python fuzz/image_reader.py build/fuzz/$*-corpus
	$(FUZZ)

build/sanitized/%.o: %.cc $(NATIVE_HEADERS)
	@mkdir -p $(@D)
	$(SANITIZED_CXX) $(SANITIZED_FLAGS) -c $< -o $@

build/arm/%.o: %.cc $(NATIVE_HEADERS)
	@mkdir -p $(@D)
	$(ARM_CXX) $(NATIVE_FLAGS) -O2 -c $< -o $@

build/sanitized/tests-native: $(NATIVE_TEST_OBJECTS:%=build/sanitized/%)
	$(SANITIZED_CXX) $(SANITIZED_FLAGS) $^ -o $@

build/arm/tests-native: $(NATIVE_TEST_OBJECTS:%=build/arm/%)
	$(ARM_CXX) -static -pthread $^ -o $@

# Protobuf is the oracle, not the subject, so it is built without instrumentation.
build/fuzz/oracle.pb.o: fuzz/oracle.proto
	@mkdir -p $(@D)
	protoc -Ifuzz --cpp_out=$(@D) $<
	$(SANITIZED_CXX) -std=c++20 -O1 -DNDEBUG -c $(@D)/oracle.pb.cc -o $@

$(FUZZERS:%=build/fuzz/%): build/fuzz/%: fuzz/%.cc build/fuzz/oracle.pb.o $(NATIVE_OBJECTS:%=build/sanitized/%)
	$(SANITIZED_CXX) $(SANITIZED_FLAGS) -DNDEBUG -fsanitize=fuzzer -isystem build/fuzz $^ \
		-lprotobuf-lite -o $@

# Only this fuzzer needs libjpeg-turbo, so it alone compiles the code that calls it.
build/fuzz/jpeg: fuzz/jpeg.cc native/image/jpeg.cc $(filter-out %/jpeg.o,$(NATIVE_OBJECTS:%=build/sanitized/%))
	@mkdir -p $(@D)
	$(SANITIZED_CXX) $(SANITIZED_FLAGS) -DRECORDFEED_JPEG -fsanitize=fuzzer $^ -ljpeg -o $@
