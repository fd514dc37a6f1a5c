// Which pages of a KV cache each sequence holds. It knows nothing of what is in them.
#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "core/index.h"

namespace attnkit {

// A method that throws has changed nothing.
class PageTable {
 public:
  using Page = std::int32_t;
  struct Entry {
    Index length = 0;
    std::vector<Page> pages;
  };
  // A sequence left a shared page for one of its own, and its tokens there must follow.
  struct Move {
    Page from;
    Page to;
    Index tokens;
  };

  PageTable(Index pages, Index page_size);

  Index add(Entry entry);  // shares the entry's pages; returns the new sequence's id
  void truncate(Index id, Index length);
  void remove(Index id);
  // Lengthens ids[i] by starts[i + 1] - starts[i]. The moves are valid until the next call.
  std::span<const Move> grow(std::span<const Index> ids, std::span<const Index> starts);

  const Entry& at(Index id) const;
  Index free_pages() const { return std::ssize(free_); }

 private:
  Entry& entry(Index id);
  Index pages_needed(std::span<const Index> ids, std::span<const Index> starts);
  bool ends_in_shared_page(const Entry& entry) const;
  Page take_page();

  Index page_size_;
  Index next_id_ = 0;
  std::unordered_map<Index, Entry> entries_;
  std::vector<Index> holders_;  // for each page
  std::vector<Page> free_;
  std::vector<Move> moves_;
  std::vector<Index> sorted_ids_;
};

}  // namespace attnkit
