// The little that the C++ tests and the fuzzers need of a test framework.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(...)                                                                   \
  do {                                                                               \
    if (!(__VA_ARGS__)) {                                                            \
      std::fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #__VA_ARGS__); \
      std::abort();                                                                  \
    }                                                                                \
  } while (false)

struct Test {
  const char* name;
  void (*run)();
};

inline std::vector<Test>& all_tests() {
  static std::vector<Test> tests;
  return tests;
}

#define TEST(name)                                                                               \
  static void name();                                                                            \
  [[maybe_unused]] static const Test name##_added = all_tests().emplace_back(Test{#name, name}); \
  static void name()
