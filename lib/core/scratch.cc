#include "core/scratch.h"

namespace attnkit {

Scratch::Scratch(ScratchPool& pool, Index bytes) : slot_(&spare_) {
  for (ScratchPool::Slot& slot : pool.slots_) {
    if (!slot.busy.exchange(true)) {
      slot_.reset(&slot);
      break;
    }
  }
  Buffer& buffer = slot_->buffer;
  if (buffer.data() == nullptr || buffer.size() < bytes) {
    buffer = Buffer();  // first, so that the old and the new are never held together
    buffer = Buffer(bytes);
  }
}

}  // namespace attnkit
