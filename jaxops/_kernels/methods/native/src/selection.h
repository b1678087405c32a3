// Finding the elements of given ranks, one group at a time.
//
// The results are the value for each rank and then, if they are asked for, the *places*: where in
// its group a stable sort would find each. A group with NaN gives its first NaN for every rank.
// With no ranks, the one result is the place of the group's mode.
#pragma once

#include <cmath>
#include <limits>
#include <type_traits>

#include "lanes.h"
#include "segments.h"
#include "threads.h"

namespace jaxops {

using Ranks = std::vector<Operand<int32_t>>;

// An *entry* is one integer that orders elements as a stable sort does: a key, then the position.
template <class T>
struct Entries {
  using Key = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  using Entry = std::conditional_t<sizeof(T) == 4, uint64_t, __uint128_t>;
  static constexpr int kKeyBits = 8 * sizeof(Key);
  static constexpr Key kNan = ~Key{0};
  // No entry of integers reaches this, since a position is below 2^31.
  static constexpr Entry kFirstNan = std::is_floating_point_v<T> ? Entry{kNan} << 32 : ~Entry{0};

  // An entry that still has the bits of its element in place of the key.
  static Entry unordered(T x, int64_t position) {
    return Entry{bit_cast<Key>(x)} << 32 | static_cast<uint32_t>(position);
  }

  // Gives those their keys, in a loop that vectorises, and returns whether any is NaN. It works on
  // the bits alone, because XLA has arithmetic flush subnormal numbers to 0.
  static bool put_in_keys(Entry* begin, Entry* end) {
    constexpr Entry kSign = Entry{1} << (kKeyBits + 31);
    constexpr Entry kPosition = UINT32_MAX;
    const Entry infinity = unordered(std::numeric_limits<T>::infinity(), 0);
    Entry has_nan = 0;
    for (Entry* entry = begin; entry < end; ++entry) {
      if constexpr (std::is_floating_point_v<T>) {
        const Entry size = *entry & (kSign - 1) & ~kPosition;
        const Entry nan = size > infinity ? kFirstNan : 0;
        const Entry key = (*entry & kSign) == 0 ? kSign + size : kSign - size;  // so -0 equals 0
        *entry = key | nan | (*entry & kPosition);
        has_nan |= nan;
      } else {
        *entry ^= kSign;
      }
    }
    return has_nan != 0;
  }

  static int64_t position(Entry entry) { return static_cast<uint32_t>(entry); }
};

// Where a group's element at `position` is, counting from `first`. Both are -1 if there is none.
inline double place_of(int64_t position, int64_t first) {
  return static_cast<double>(position < 0 ? -1 : position - first);
}

// One rank of the groups of one column: what each asks for, and where its results go.
template <class T>
struct Ranked {
  const T* x;
  int64_t x_step;
  const int32_t* asked;
  int64_t asked_step;
  int64_t first_result;
  int64_t result_step;
  T* values;
  Result<T> places;  // which may be nowhere

  // Held within a group of `count` elements, whatever was asked for.
  [[nodiscard]] int64_t rank(int64_t group, int64_t count) const {
    return std::max<int64_t>(0, std::min<int64_t>(asked[group * asked_step], count - 1));
  }

  void set(int64_t group, int64_t position, int64_t first) const {
    const int64_t at = first_result + group * result_step;
    values[at] = position < 0 ? T{0} : x[position * x_step];
    if (places.values || places.integers) places.set(at, place_of(position, first));
  }
};

// One column of one row, from which entries are collected and for which results are written.
template <class T>
struct Column {
  using Entry = typename Entries<T>::Entry;

  const Input<T>& input;
  const Output<T>& output;
  const Ranks& ranks;
  int64_t row;
  int64_t column;
  const T* x = input.x().start(row, column);
  const uint8_t* mask = input.mask.start(row, column);

  // Writes the unordered entries that take part, of a group's members `begin` to `end`. Returns
  // their end. Each way to read has a loop of its own.
  Entry* collect(Entry* next, Group group, int64_t begin, int64_t end) const {
    const auto loop = [&, x = x, step = input.x().step](auto position_of, auto keeps) {
      for (int64_t number = begin; number < end; ++number) {
        const int64_t position = position_of(number);
        *next = Entries<T>::unordered(x[position * step], position);
        next += static_cast<int>(keeps(position));
      }
      return next;
    };
    const auto at = [&, mask = mask, step = input.mask.step](auto position_of) {
      if (input.keeps_all) return loop(position_of, [](int64_t /*position*/) { return true; });
      return loop(position_of, [=](int64_t position) { return mask[position * step] != 0; });
    };
    if (!group.listed) return at([&](int64_t number) { return group.start + number; });
    return at([&, x = x, step = input.x().step](int64_t number) -> int64_t {
      __builtin_prefetch(x + group.listed[number + kAhead] * step);
      return group.listed[number];
    });
  }

  [[nodiscard]] Ranked<T> ranked(size_t number) const {
    const size_t places = ranks.size() + number;
    return {x,
            input.x().step,
            ranks[number].start(row, column),
            ranks[number].step,
            output.at(row, 0, column),
            output.columns,
            output.results[number].values,
            places < output.results.size() ? output.results[places] : Result<T>{}};
  }
};

// Moves the entries up to `pivot` to the front, without the branches that random input mispredicts.
template <class Entry>
Entry* partition(Entry* begin, Entry* end, Entry pivot) {
  Entry* above = begin;
  for (Entry* next = begin; next < end; ++next) {
    const Entry entry = *next;
    *next = *above;
    *above = entry;
    above += static_cast<int>(entry <= pivot);
  }
  return above;
}

template <class Entry>
Entry* select(Entry* begin, Entry* wanted, Entry* end);

// From a sample, an entry that is likely to lie just beside the wanted one, towards the middle.
template <class Entry>
Entry pivot_for(Entry* begin, Entry* wanted, Entry* end) {  // NOLINT(misc-no-recursion)
  const int64_t size = end - begin;
  if (size < 200) {
    const Entry a = begin[size / 4], b = begin[size / 2], c = begin[size - 1 - size / 4];
    return std::max(std::min(a, b), std::min(std::max(a, b), c));
  }
  const auto count = static_cast<int64_t>(std::sqrt(size));
  for (int64_t at = 0; at < count; ++at) std::swap(begin[at], begin[at * count]);
  const int64_t rank = (wanted - begin) * count / size;
  Entry* const chosen = begin + rank + (2 * rank < count ? 1 : -1) * (1 + count / 16);
  select(begin, chosen, begin + count);
  return *chosen;
}

// `std::nth_element` for distinct integers. It returns where the entries after `wanted` stop being
// in their places too.
template <class Entry>
Entry* select(Entry* begin, Entry* wanted, Entry* end) {
  constexpr int64_t kFew = 16;
  // An input can be built so that every pivot is bad. After this many, the standard algorithm takes
  // over, which bounds the time.
  for (int turns_left = 64; end - begin > kFew; --turns_left) {
    if (turns_left == 0 || wanted == begin) {
      turns_left == 0 ? std::nth_element(begin, wanted, end)
                      : std::iter_swap(begin, std::min_element(begin, end));
      return wanted + 1;
    }
    Entry* above = partition(begin, end, pivot_for(begin, wanted, end));
    (wanted < above ? end : begin) = above;
  }
  // A few are sorted by counting, for each, those that are less.
  std::array<Entry, kFew> few{};
  std::array<int64_t, kFew> ranks{};
  std::copy(begin, end, few.begin());
  for (const Entry* entry = begin; entry < end; ++entry) {
// If GCC unrolled this loop, it would no longer vectorise it.
#pragma GCC unroll 1
    for (int64_t other = 0; other < kFew; ++other) ranks[other] += *entry < few[other] ? 1 : 0;
  }
  for (int64_t number = 0; number < end - begin; ++number) begin[ranks[number]] = few[number];
  return end;
}

// The first entry of the first longest run of equal keys.
template <class Entry>
Entry commonest(Entry* begin, Entry* end) {
  std::sort(begin, end);
  const Entry* best = begin;
  const Entry* run = begin;
  int64_t longest = 0;
  for (const Entry* entry = begin; entry < end; ++entry) {
    if (*entry >> 32 != *run >> 32) run = entry;
    if (entry - run > longest) best = run;
    longest = std::max<int64_t>(longest, entry - run);
  }
  return *best;
}

template <class T, class Entry>
void select_in_group(const Column<T>& column, Entry* begin, Entry* end, int64_t group,
                     int64_t first) {
  const auto is_nan = [](Entry one) { return one >= Entries<T>::kFirstNan; };
  Entry* const nan = Entries<T>::put_in_keys(begin, end) ? std::find_if(begin, end, is_nan) : end;
  if (column.ranks.empty()) {
    const int64_t mode =
        begin == end ? -1 : Entries<T>::position(nan != end ? *nan : commonest(begin, end));
    const int64_t at = column.output.at(column.row, group, column.column);
    return column.output.results[0].set(at, place_of(mode, first));
  }
  Entry* settled = begin;  // the entries from here up to `stop` are in their places
  Entry* stop = begin;
  for (size_t number = 0; number < column.ranks.size(); ++number) {
    const Ranked<T> ranked = column.ranked(number);
    if (begin == end || nan != end) {
      ranked.set(group, begin == end ? -1 : Entries<T>::position(*nan), first);
      continue;
    }
    Entry* const wanted = begin + ranked.rank(group, end - begin);
    if (wanted >= stop) stop = select(stop, wanted, end);
    if (wanted < settled) stop = select(begin, wanted, settled);
    settled = wanted;
    ranked.set(group, Entries<T>::position(*wanted), first);
  }
}

// In some `rows` from `first_row` on. Neighbouring columns share the reading of each block.
template <class T, class GroupOf>
void select_in_groups(Pool& pool, const Input<T>& input, const Output<T>& output,
                      const Ranks& ranks, int64_t first_row, int64_t rows, GroupOf group_of) {
  constexpr int64_t kWidth = 16;
  constexpr int64_t kBlock = 64;
  const int64_t per_thread = rows * output.outputs * input.columns / (pool.num_threads() + 1);
  const int64_t width = std::clamp<int64_t>(per_thread, 1, std::min(kWidth, input.columns));
  const int64_t strips = ceil_div(input.columns, width);
  const int64_t work = width * std::max(input.length / output.outputs, group_of(0).size);

  in_parallel(pool, rows * output.outputs * strips, work, [&](int64_t begin, int64_t end) {
    std::vector<typename Entries<T>::Entry> entries;
    std::array<typename Entries<T>::Entry*, kWidth> ends{};
    Series series(begin, output.outputs, strips);
    for (int64_t item = begin; item < end; ++item, series.advance()) {
      const Group group = group_of(series.chunk);
      const int64_t some = std::min(width, input.columns - series.column * width);
      const auto column = [&](int64_t n) {
        return Column<T>{input, output, ranks, first_row + series.row, series.column * width + n};
      };
      entries.resize(std::max<size_t>(entries.size(), some * group.size));
      for (int64_t n = 0; n < some; ++n) ends[n] = entries.data() + n * group.size;
      for (int64_t done = 0; done < group.size; done += kBlock) {
        const int64_t stop = std::min(done + kBlock, group.size);
        for (int64_t n = 0; n < some; ++n) ends[n] = column(n).collect(ends[n], group, done, stop);
      }
      for (int64_t n = 0; n < some; ++n) {
        select_in_group(column(n), entries.data() + n * group.size, ends[n], series.chunk,
                        group.first);
      }
    }
  });
}

template <class T>
void select_in_segments(Pool& pool, const Input<T>& input, const Output<T>& output,
                        const Ranks& ranks, const Operand<int32_t>& all_ids) {
  in_parallel(pool, input.rows, input.length * input.columns, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const Members members(pool, {all_ids.start(row, 0), all_ids.step, output.outputs},
                            input.length);
      select_in_groups(pool, input, output, ranks, row, 1, std::cref(members));
    }
  });
}

}  // namespace jaxops
