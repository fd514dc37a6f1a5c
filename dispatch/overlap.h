// Whether views share memory. The exact question is NP-hard, so these may say yes for exotic
// strides, but never for slices or transposes of one array. Views must have passed check_view.
#pragma once

#include "attnkit/view.h"

namespace attnkit {

bool may_overlap(const View& a, const View& b);
bool may_overlap_itself(const View& view);

}  // namespace attnkit
