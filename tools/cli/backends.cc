#include "backends.h"

#include "formats/text.h"

#ifdef ATTNKIT_ONEDNN
#include "attnkit/onednn.h"
#endif

namespace attnkit::cli {

std::vector<BackendInfo> all_backends() {
  BackendInfo onednn{"onednn", "oneDNN's primitives, on an instruction set of its own choice", {}};
#ifdef ATTNKIT_ONEDNN
  onednn.kind = onednn_backend();
#else
  onednn.reason = "this program was built without -DATTNKIT_ONEDNN=ON";
#endif
  return {{"highway", "attnkit's own kernels", highway_backend()},
          onednn,
          {"reference", "plain f64 loops", reference_backend()}};
}

Context make_context(std::string_view name, const std::string& target, int threads) {
  std::string usable;
  std::string_view reason = "there is none of that name";
  for (const BackendInfo& backend : all_backends()) {
    if (backend.kind && (name.empty() || backend.name == name)) {
      return Context({.backend = *backend.kind, .target = target, .threads = threads});
    }
    if (backend.name == name) reason = backend.reason;
    if (backend.kind) usable += text(usable.empty() ? "" : ", ", backend.name);
  }
  refuse("cannot use the backend ", quote(name), ": ", reason, ". These can run: ", usable);
}

}  // namespace attnkit::cli
