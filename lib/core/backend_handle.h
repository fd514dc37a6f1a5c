// What the C API's backend handle is. A backend in a library of its own defines its own handle.
#pragma once

#include "attnkit/c_api.h"
#include "attnkit/context.h"

struct attnkit_backend {
  attnkit::BackendKind (*kind)();
};
