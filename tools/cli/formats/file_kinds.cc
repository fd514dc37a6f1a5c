#include "formats/file_kinds.h"

#include "formats/npy.h"
#include "formats/text.h"

namespace attnkit::cli {
namespace {

std::string_view identify(std::string_view bytes) {
  const std::string_view start = bytes.substr(0, 4096);
  const bool zip = start.starts_with("PK\x03\x04");
  const bool pickle = start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;

  if (start.empty()) return "empty. Download or save it again";
  if (start.starts_with(kNpyMagic)) {
    return "a .npy file, which holds one array. Save the tensors by name with "
           "safetensors.numpy.save_file(tensors, \"model.safetensors\")";
  }
  if (pickle || (zip && start.contains("data.pkl"))) {
    return "a PyTorch checkpoint (.pt, .pth or .bin) or another pickle. Convert a state_dict with "
           "safetensors.torch.save_file(torch.load(path), \"model.safetensors\")";
  }
  if (zip && start.contains(".npy")) {
    return "a NumPy .npz archive. Convert it with "
           "safetensors.numpy.save_file(dict(numpy.load(path)), \"model.safetensors\")";
  }
  if (zip || start.starts_with("\x1f\x8b")) return "a compressed archive. Unpack it first";
  if (start.starts_with("version https://git-lfs")) {
    return "a Git LFS pointer. Fetch the real file with `git lfs pull`";
  }
  if (start.starts_with("GGUF")) return "a GGUF file. Use the model's safetensors release";
  if (start.starts_with('{') && start.contains("\"weight_map\"")) {
    return "the index of a sharded checkpoint. Pass the shard that its weight_map gives for the "
           "layer";
  }
  if (start.starts_with('{')) return "JSON text. Pass the file that holds the tensors";
  if (start.contains("<html") || start.contains("<HTML")) {
    return "a web page. Download the raw file, not the page that shows it";
  }
  return "of no known format";
}

}  // namespace

void refuse_kind(const File& file, std::string_view wanted) {
  refuse(file.name, " is not ", wanted, ": it is ", identify(file.bytes));
}

void require_size(const File& file, std::uint64_t end, std::string_view part) {
  if (end <= file.bytes.size()) return;
  refuse(file.name, " is cut off: it has ", file.bytes.size(), " bytes, and ", part,
         " ends at byte ", end, ". Download or save it again");
}

}  // namespace attnkit::cli
