// What the CPU and the operating system offer. Highway's own probe is not used: it changes global
// state, and it cannot say what is missing.
#pragma once

#include <string>
#include <string_view>

#include "core/backend.h"

namespace attnkit {

// Those of `features`, a space-separated list, that this machine lacks; empty if it has them all.
std::string missing_features(std::string_view features);

CacheSizes cache_sizes();

#if defined(__x86_64__)
bool is_amd();
// Asks Linux to let this process use AMX. Returns why it refused, or nothing.
std::string request_amx_permission();
#endif

}  // namespace attnkit
