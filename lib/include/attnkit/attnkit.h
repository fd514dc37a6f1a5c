// The whole C++ API.
#pragma once

#include "attnkit/attention.h"  // IWYU pragma: export
#include "attnkit/context.h"    // IWYU pragma: export
#include "attnkit/error.h"      // IWYU pragma: export
#include "attnkit/gemm.h"       // IWYU pragma: export
#include "attnkit/kv_cache.h"   // IWYU pragma: export
#include "attnkit/layers.h"     // IWYU pragma: export
#include "attnkit/softmax.h"    // IWYU pragma: export
#include "attnkit/view.h"       // IWYU pragma: export
