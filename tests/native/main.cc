// Runs every C++ test. An argument names the CPU path that must be in use.
#include "check.h"
#include "cpu.h"

int main(int count, char** arguments) {
  if (count > 1) CHECK(std::string_view(arguments[1]) == recordfeed::kernels.name);
  CHECK(!all_tests().empty());
  for (const Test& test : all_tests()) {
    test.run();
    std::printf("ok %s\n", test.name);
  }
  std::printf("%zu passed on the %s path\n", all_tests().size(), recordfeed::kernels.name);
}
