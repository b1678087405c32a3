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
  // The slots start here and are followed by a spare word, so a search may read a word either way.
  static constexpr int64_t kFirst = 64;

  // The slot before the first, and `end`, are always in the set, so that every search ends.
  void reset(int64_t end) {
    words_.assign(end / 64 + 2, 0);
    used_.assign(words_.size() / 64 + 1, 0);
    toggle(kFirst - 1);
    toggle(end);
  }

  void toggle(int64_t slot) {
    const int64_t word = slot >> 6;
    const bool was_or_will_be_empty = (words_[word] & ~bit(slot)) == 0;
    words_[word] ^= bit(slot);
    if (was_or_will_be_empty) used_[word >> 6] ^= bit(word);
  }

  // The slot in the set that is so many `steps` after `from(slot)`, or before it. That is nearly
  // always one step at most, in a direction that a branch could not predict, to a slot nearby.
  [[nodiscard]] int64_t seek(int64_t slot, int64_t steps) const {
    const uint64_t under = bits_from(slot - 64);
    uint64_t over = bits_from(slot);
    over &= over - static_cast<uint64_t>(steps > 0);
    if (std::abs(steps) <= 1 && under != 0 && over != 0) {
      const int64_t is_back = steps >> 63;  // as a mask
      return slot + ((is_back & ~__builtin_clzll(under)) | (~is_back & __builtin_ctzll(over)));
    }
    for (slot = from(slot); steps > 0; --steps) slot = from(slot + 1);
    for (; steps < 0; ++steps) slot = before(slot);
    return slot;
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

 private:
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

  static uint64_t bit(int64_t number) { return 1ULL << (number & 63); }

  // Those of 64 slots.
  [[nodiscard]] uint64_t bits_from(int64_t slot) const {
    return words_[slot >> 6] >> (slot & 63) | words_[(slot >> 6) + 1] << 1 << (~slot & 63);
  }

  std::vector<uint64_t> words_;
  std::vector<uint64_t> used_;
};

// It keeps its memory from one chunk to the next.
template <class T>
class SlidingWindow {
 public:
  // Sorts the elements of a `run`.
  void cover(const Column<T>& column, const Group& run) {
    start_ = run.start;
    entries_.resize(run.size);
    entries_.resize(column.collect(entries_.data(), run, 0, run.size) - entries_.data());
    Entries<T>::put_in_keys(entries_.data(), entries_.data() + entries_.size());
    sort_by_key<T>(entries_, spare_);
    const auto nan = std::lower_bound(entries_.begin(), entries_.end(), Entries<T>::kFirstNan);
    first_nan_ = Slots::kFirst + (nan - entries_.begin());
    end_ = Slots::kFirst + static_cast<int64_t>(entries_.size());
    slot_of_.assign(run.size, 0);
    for (int64_t slot = Slots::kFirst; slot < end_; ++slot) {
      slot_of_[position(slot) - start_] = static_cast<uint32_t>(slot);
    }
  }

  // Writes the results of some ranks, for the windows from `first` to `stop`, which are covered.
  template <size_t kRanks>
  [[gnu::flatten]] void slide(const std::array<Ranked<T>, kRanks> ranks, const Windows windows,
                              int64_t first, int64_t stop) {
    std::array<Cursor, kRanks> cursors{};
    int64_t count = 0;
    const auto change = [&](int64_t place, int64_t by) {
      const int64_t slot = slot_of_[place];
      if (slot == 0) return;  // it is masked
      slots_.toggle(slot);
      count += by;
      for (Cursor& cursor : cursors) cursor.below += by * static_cast<int64_t>(slot < cursor.slot);
    };
    slots_.reset(end_);
    const auto covered = static_cast<int64_t>(slot_of_.size());
    for (int64_t group = first, begin = 0, end = 0; group < stop; ++group) {
      const int64_t start = group * windows.stride - windows.lo;
      for (; end < std::min(start - start_ + windows.size, covered); ++end) change(end, 1);
      for (; begin < std::min(start - start_, covered); ++begin) change(begin, -1);
      const int64_t nan = first_nan_ < end_ ? slots_.from(first_nan_) : end_;
#pragma GCC unroll 2
      for (size_t n = 0; n < kRanks; ++n) {
        if (count == 0 || nan < end_) {
          ranks[n].set(group, count == 0 ? -1 : position(nan), start);
          continue;
        }
        const int64_t rank = ranks[n].rank(group, count);
        cursors[n] = {slots_.seek(cursors[n].slot, rank - cursors[n].below), rank};
        ranks[n].set(group, position(cursors[n].slot), start);
      }
    }
  }

 private:
  struct Cursor {
    int64_t slot = Slots::kFirst;
    int64_t below = 0;  // how many of the window's slots are less
  };

  [[nodiscard]] int64_t position(int64_t slot) const {
    return Entries<T>::position(entries_[slot - Slots::kFirst]);
  }

  std::vector<typename Entries<T>::Entry> entries_;
  std::vector<typename Entries<T>::Entry> spare_;
  std::vector<uint32_t> slot_of_;
  Slots slots_;
  int64_t first_nan_ = 0;
  int64_t end_ = 0;    // of the slots
  int64_t start_ = 0;  // the first position that is covered
};

template <class T>
void select_sliding(Pool& pool, const Input<T>& input, const Output<T>& output, const Ranks& ranks,
                    const Windows& windows) {
  // Longer chunks sort fewer elements twice, and shorter ones keep a window's slots closer.
  const int64_t per_chunk = ceil_div(4 * windows.size + 256, windows.stride);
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
      // The two neighbours of a quantile share a pass.
      for (size_t n = 0; n + 1 < ranks.size(); n += 2) {
        window.slide(std::array{column.ranked(n), column.ranked(n + 1)}, windows, start, stop);
      }
      if (ranks.size() % 2 == 1) {
        window.slide(std::array{column.ranked(ranks.size() - 1)}, windows, start, stop);
      }
    }
  });
}

}  // namespace jaxops
