#include "formats/layer_weights.h"
#include "formats/safetensors.h"
#include "readers.h"

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace attnkit::cli;
  const File file = file_of(data, size);
  expect_clean_refusal([&] {
    const Safetensors tensors(file);
    for (const auto& entry : tensors.entries()) {
      expect_clean_refusal([&] { read_all(tensors.array(entry.first), file); });
    }
    for (const char* prefix : {"", "a"}) {
      expect_clean_refusal([&] { find_layer(tensors, prefix, std::nullopt); });
    }
  });
  return 0;
}
