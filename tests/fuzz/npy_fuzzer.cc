#include "formats/npy.h"
#include "readers.h"

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace attnkit::cli;
  const File file = file_of(data, size);
  expect_clean_refusal([&] { read_all(parse_npy(file), file); });
  return 0;
}
