// Stands in for libFuzzer: runs each file in a folder, whole and cut off at every length.
#include <filesystem>
#include <fstream>
#include <iterator>
#include <vector>

#include "fuzzer.h"

int main(int argc, char** argv) {
  expect(argc == 2, "the one argument is a folder of inputs");
  int files = 0;
  for (const auto& entry : std::filesystem::directory_iterator(argv[1])) {
    std::ifstream file(entry.path(), std::ios::binary);
    const std::vector<std::uint8_t> bytes(std::istreambuf_iterator<char>(file), {});
    for (std::size_t size = 0; size <= bytes.size(); ++size) {
      LLVMFuzzerTestOneInput(bytes.data(), size);
    }
    ++files;
  }
  expect(files > 0, "the folder holds inputs");
  std::printf("replayed %d inputs\n", files);
}
