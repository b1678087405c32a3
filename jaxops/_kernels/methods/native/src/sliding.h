// Finding the elements of given ranks in windows that overlap, whatever their size.
//
// The elements under a chunk of windows are sorted once, which gives each a *slot*. A window is
// then a set of slots. As it slides, one slot comes and one goes, so a cursor moves one step.
#pragma once

#include <numeric>

#include "selection.h"
#include "threads.h"

namespace jaxops {

// A radix sort by the keys, which leaves equal ones in the order of their positions.
template <class T, class Entry>
void sort_by_key(std::vector<Entry>& entries, std::vector<Entry>& spare) {
  constexpr int kDigits = sizeof(T);
  const auto digit = [](Entry entry, int number) {
    return static_cast<uint8_t>(entry >> (32 + 8 * number));
  };
  std::array<std::array<uint32_t, 256>, kDigits> starts{};
  for (const Entry entry : entries) {
    for (int number = 0; number < kDigits; ++number) ++starts[number][digit(entry, number)];
  }
  spare.resize(entries.size());
  for (int number = 0; number < kDigits; ++number) {
    auto& own = starts[number];
    std::exclusive_scan(own.begin(), own.end(), own.begin(), 0U);
    for (const Entry entry : entries) spare[own[digit(entry, number)]++] = entry;
    entries.swap(spare);
  }
}

// A set of slots as bits, with a second level that skips the words which are empty.
class Slots {
 public:
  // Slot 0 and the slot after `last` are always in the set, so that every search ends.
  void reset(int64_t last) {
    words_.assign((last + 2) / 64 + 1, 0);
    used_.assign(words_.size() / 64 + 1, 0);
    toggle(0);
    toggle(last + 1);
  }

  void toggle(int64_t slot) {
    const int64_t word = slot >> 6;
    words_[word] ^= bit(slot);
    used_[word >> 6] = (used_[word >> 6] & ~bit(word)) | (words_[word] != 0 ? bit(word) : 0);
  }

  // The least slot in the set that is `slot` or more.
  [[nodiscard]] int64_t from(int64_t slot) const {
    const int64_t word = slot >> 6;
    if (const uint64_t here = words_[word] >> (slot & 63)) return slot + __builtin_ctzll(here);
    int64_t group = word >> 6;
    uint64_t others = used_[group] & ~(2 * bit(word) - 1);
    while (others == 0) others = used_[++group];
    const int64_t next = 64 * group + __builtin_ctzll(others);
    return 64 * next + __builtin_ctzll(words_[next]);
  }

  // The greatest slot in the set that is less than `slot`.
  [[nodiscard]] int64_t before(int64_t slot) const {
    int64_t word = slot >> 6;
    uint64_t here = words_[word] & (bit(slot) - 1);
    if (here == 0) {
      int64_t group = word >> 6;
      uint64_t others = used_[group] & (bit(word) - 1);
      while (others == 0) others = used_[--group];
      word = 64 * group + 63 - __builtin_clzll(others);
      here = words_[word];
    }
    return 64 * word + 63 - __builtin_clzll(here);
  }

 private:
  static uint64_t bit(int64_t number) { return 1ULL << (number & 63); }

  std::vector<uint64_t> words_;
  std::vector<uint64_t> used_;
};

template <class T>
class SlidingWindow {
 public:
  // Sorts the elements of a `run`, and empties the window.
  void cover(const Column<T>& column, const Group& run) {
    start_ = begin_ = end_ = run.start;
    entries_.resize(run.size);
    entries_.resize(column.collect(entries_.data(), run, 0, run.size) - entries_.data());
    sort_by_key<T>(entries_, spare_);
    const auto nan = std::lower_bound(entries_.begin(), entries_.end(), Entries<T>::kFirstNan);
    first_nan_ = nan - entries_.begin() + 1;
    last_ = static_cast<int64_t>(entries_.size());
    slot_of_.assign(run.size, 0);
    for (int64_t slot = 1; slot <= last_; ++slot) {
      slot_of_[position(slot) - start_] = static_cast<uint32_t>(slot);
    }
    slots_.reset(last_);
    cursors_.assign(column.ranks.size(), {last_ / 2 + 1, 0});
    count_ = 0;
  }

  // Moves on to a later `run` among the positions covered.
  void move_to(const Group& run) {
    for (; end_ < run.start + run.size; ++end_) change(end_, 1);
    for (; begin_ < run.start; ++begin_) change(begin_, -1);
  }

  // The position of the element that a rank asks for, or -1.
  int64_t find(const Column<T>& column, size_t number, int64_t group) {
    if (count_ == 0) return -1;
    if (first_nan_ <= last_ && slots_.from(first_nan_) <= last_) {
      return position(slots_.from(first_nan_));
    }
    const int64_t rank = column.rank(number, group, count_);
    auto [slot, below] = cursors_[number];
    for (; below > rank; --below) slot = slots_.before(slot);
    for (slot = slots_.from(slot); below < rank; ++below) slot = slots_.from(slot + 1);
    cursors_[number] = {slot, below};
    return position(slot);
  }

 private:
  struct Cursor {
    int64_t slot;
    int64_t below;  // how many of the window's slots are less
  };

  [[nodiscard]] int64_t position(int64_t slot) const {
    return Entries<T>::position(entries_[slot - 1]);
  }

  void change(int64_t position, int64_t by) {
    const int64_t slot = slot_of_[position - start_];
    if (slot == 0) return;  // it is masked
    slots_.toggle(slot);
    count_ += by;
    for (Cursor& cursor : cursors_) cursor.below += by * static_cast<int64_t>(slot < cursor.slot);
  }

  std::vector<typename Entries<T>::Entry> entries_;
  std::vector<typename Entries<T>::Entry> spare_;
  std::vector<uint32_t> slot_of_;
  std::vector<Cursor> cursors_;
  Slots slots_;
  int64_t first_nan_ = 0;
  int64_t last_ = 0;
  int64_t start_ = 0;
  int64_t begin_ = 0;
  int64_t end_ = 0;
  int64_t count_ = 0;
};

template <class T>
void select_sliding(Pool& pool, const Input<T>& input, const Output<T>& output, const Ranks& ranks,
                    const Windows& windows) {
  // Longer chunks sort fewer elements twice, and shorter ones keep a window's slots closer.
  const int64_t per_chunk = ceil_div(3 * windows.size + 256, windows.stride);
  const int64_t chunks = ceil_div(output.outputs, per_chunk);
  const int64_t count = input.rows * chunks * input.columns;

  in_parallel(pool, count, 4 * per_chunk * windows.stride, [&](int64_t begin, int64_t end) {
    SlidingWindow<T> window;
    Series series(begin, chunks, input.columns);
    for (int64_t item = begin; item < end; ++item, series.advance()) {
      const Column<T> column{input, output, ranks, series.row, series.column};
      const int64_t start = series.chunk * per_chunk;
      const int64_t stop = std::min(output.outputs, start + per_chunk);
      window.cover(column, Group::of(windows, start, stop - start, input.length));
      for (int64_t group = start; group < stop; ++group) {
        const Group run = Group::of(windows, group, 1, input.length);
        window.move_to(run);
        for (size_t number = 0; number < ranks.size(); ++number) {
          column.set(number, group, window.find(column, number, group), run.first);
        }
      }
    }
  });
}

}  // namespace jaxops
