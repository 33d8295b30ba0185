cmake_minimum_required(VERSION 3.18...4.0)
project(recordfeed LANGUAGES CXX)

option(RECORDFEED_WERROR "Treat compiler warnings as errors" OFF)
option(RECORDFEED_REQUIRE_JPEG "Fail without libjpeg-turbo, and do not build a slower package" OFF)
set(RECORDFEED_NOTICES "" CACHE PATH "A folder with the licences of the libraries that the wheel holds")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

# No file gets an instruction-set flag: native/cpu.cc picks among the kernels at run time.
file(GLOB sources CONFIGURE_DEPENDS native/*.cc native/*/*.cc)
nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_include_directories(_native PRIVATE native)
target_link_libraries(_native PRIVATE Threads::Threads)
target_compile_options(_native PRIVATE -Wall -Wextra $<$<BOOL:${RECORDFEED_WERROR}>:-Werror>)
# A fused multiply and add rounds once, so crops and pixels would depend on the processor.
target_compile_options(_native PRIVATE -ffp-contract=off)

# Only libjpeg-turbo decodes part of a JPEG. Without it the same pixels come from a whole decode.
find_package(JPEG)
if(JPEG_FOUND)
  include(CheckCXXSourceCompiles)
  set(CMAKE_REQUIRED_LIBRARIES JPEG::JPEG)
  # Older versions had faults in skipping rows.
  check_cxx_source_compiles("#include <cstdio>
    #include <jpeglib.h>
    static_assert(LIBJPEG_TURBO_VERSION_NUMBER >= 2001000);
    int main() { return jpeg_skip_scanlines(nullptr, 0); }" JPEG_CROPS)
endif()
if(JPEG_FOUND AND JPEG_CROPS)
  target_compile_definitions(_native PRIVATE RECORDFEED_JPEG)
  target_link_libraries(_native PRIVATE JPEG::JPEG)
  set_target_properties(_native PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
elseif(RECORDFEED_REQUIRE_JPEG)
  message(FATAL_ERROR "libjpeg-turbo 2.1 or later was not found. Install its headers, or set JPEG_ROOT.")
endif()

install(TARGETS _native LIBRARY DESTINATION recordfeed)
if(RECORDFEED_NOTICES)
  install(DIRECTORY "${RECORDFEED_NOTICES}/" DESTINATION "${SKBUILD_METADATA_DIR}/licenses")
endif()
