#include "core/page_table.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/errors.h"

namespace attnkit {

PageTable::PageTable(Index pages, Index page_size)
    : page_size_(page_size), holders_(pages), free_(pages) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

const PageTable::Entry& PageTable::at(Index id) const {
  const auto found = entries_.find(id);
  require(found != entries_.end(), "sequence ", id, " is not in this cache, or has been freed");
  return found->second;
}

PageTable::Entry& PageTable::entry(Index id) { return const_cast<Entry&>(at(id)); }

Index PageTable::add(Entry entry) {
  const Entry& added = entries_.emplace(next_id_, std::move(entry)).first->second;
  for (const Page page : added.pages) ++holders_[page];
  return next_id_++;
}

void PageTable::truncate(Index id, Index length) {
  Entry& sequence = entry(id);
  require(0 <= length && length <= sequence.length, "length is ", length, " but sequence ", id,
          " can be cut only to between 0 and ", sequence.length, " tokens");
  sequence.length = length;
  while (std::ssize(sequence.pages) > ceil_div(length, page_size_)) {
    const Page page = sequence.pages.back();
    sequence.pages.pop_back();
    if (--holders_[page] == 0) free_.push_back(page);
  }
}

void PageTable::remove(Index id) {
  truncate(id, 0);
  entries_.erase(id);
}

bool PageTable::ends_in_shared_page(const Entry& entry) const {
  return entry.length % page_size_ != 0 && holders_[entry.pages.back()] > 1;
}

PageTable::Page PageTable::take_page() {
  const Page page = free_.back();
  free_.pop_back();
  holders_[page] = 1;
  return page;
}

// A dry run of grow. The last holder of a shared page keeps it, so the counts fall as it goes.
Index PageTable::pages_needed(std::span<const Index> ids, std::span<const Index> starts) {
  Index needed = 0;
  moves_.clear();
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const Entry& sequence = at(ids[i]);
    const Index added = starts[i + 1] - starts[i];
    needed += ceil_div(sequence.length + added, page_size_) - std::ssize(sequence.pages);
    if (added > 0 && ends_in_shared_page(sequence)) {
      moves_.push_back({sequence.pages.back(), 0, 0});
      --holders_[sequence.pages.back()];
    }
  }
  for (const Move& move : moves_) ++holders_[move.from];
  return needed + std::ssize(moves_);
}

std::span<const PageTable::Move> PageTable::grow(std::span<const Index> ids,
                                                 std::span<const Index> starts) {
  for (const Index id : ids) at(id);
  sorted_ids_.assign(ids.begin(), ids.end());
  std::ranges::sort(sorted_ids_);
  if (const auto twice = std::ranges::adjacent_find(sorted_ids_); twice != sorted_ids_.end()) {
    fail(ErrorCode::invalid_argument, "sequences names ", *twice, " twice; each may appear once");
  }
  moves_.reserve(ids.size());
  if (const Index needed = pages_needed(ids, starts); needed > free_pages()) {
    fail(ErrorCode::cache_full, "the cache is full: this append needs ", needed, " more pages but ",
         free_pages(), " are free");
  }
  for (std::size_t i = 0; i < ids.size(); ++i) {
    Entry& sequence = entry(ids[i]);
    const std::size_t pages = ceil_div(sequence.length + starts[i + 1] - starts[i], page_size_);
    if (pages > sequence.pages.capacity()) sequence.pages.reserve(2 * pages);
  }

  // Nothing below can fail.
  moves_.clear();
  for (std::size_t i = 0; i < ids.size(); ++i) {
    Entry& sequence = entry(ids[i]);
    const Index added = starts[i + 1] - starts[i];
    if (added > 0 && ends_in_shared_page(sequence)) {
      Page& last = sequence.pages.back();
      --holders_[last];
      moves_.push_back({last, take_page(), sequence.length % page_size_});
      last = moves_.back().to;
    }
    sequence.length += added;
    while (std::ssize(sequence.pages) < ceil_div(sequence.length, page_size_)) {
      sequence.pages.push_back(take_page());
    }
  }
  return moves_;
}

}  // namespace attnkit
