cmake_minimum_required(VERSION 3.18...4.0)
project(recordfeed LANGUAGES CXX)

option(RECORDFEED_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

# No file gets an instruction-set flag: native/cpu.cc picks among the kernels at run time.
file(GLOB sources CONFIGURE_DEPENDS native/*.cc native/python/*.cc)
nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_include_directories(_native PRIVATE native)
target_link_libraries(_native PRIVATE Threads::Threads)
target_compile_options(_native PRIVATE -Wall -Wextra $<$<BOOL:${RECORDFEED_WERROR}>:-Werror>)

install(TARGETS _native LIBRARY DESTINATION recordfeed)
