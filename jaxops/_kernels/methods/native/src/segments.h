// Merging segments. An id that is negative or out of range is skipped.
#pragma once

#include <utility>

#include "axes.h"
#include "lanes.h"
#include "threads.h"

namespace jaxops {

// The ids of one row.
struct Ids {
  const int32_t* first;
  int64_t step;
  int64_t count;

  // The segment of a position, or `count` for none.
  [[nodiscard]] int64_t operator[](int64_t position) const {
    return std::min<int64_t>(static_cast<uint32_t>(first[position * step]), count);
  }
};

// Each chunk of positions has to clear and merge a table of its own, so it needs this many elements
// for each segment.
constexpr int64_t kElementsPerEntry = 4;

// The positions of each segment in turn, by a counting sort. Each thread takes a chunk of them.
class Members {
 public:
  Members(Pool& pool, const Ids& ids, int64_t length)
      : starts_(ids.count + 1), positions_(length + kAhead) {
    const int64_t shortest = kElementsPerEntry * ids.count + kElementsPerTask;
    const int64_t chunks = std::max<int64_t>(1, std::min(length / shortest, pool.num_threads()));
    const int64_t each = ceil_div(length, chunks);
    std::vector<std::vector<int32_t>> tables(chunks, std::vector<int32_t>(ids.count + 1));
    const auto each_position = [&](auto visit) {
      in_parallel(pool, chunks, each, [&](int64_t begin, int64_t end) {
        for (int64_t chunk = begin; chunk < end; ++chunk) {
          const Ids own = ids;  // a copy, which no store to the table can change
          int32_t* const table = tables[chunk].data();
          const int64_t stop = std::min(length, (chunk + 1) * each);
          for (int64_t at = chunk * each; at < stop; ++at) visit(table[own[at]], at);
        }
      });
    };
    each_position([](int32_t& count, int64_t /*position*/) { ++count; });
    int32_t total = 0;
    for (int64_t segment = 0; segment <= ids.count; ++segment) {
      starts_[segment] = total;
      for (auto& table : tables) total = std::exchange(table[segment], total) + total;
    }
    each_position([list = positions_.data()](int32_t& next, int64_t position) {
      list[next++] = static_cast<int32_t>(position);
    });
  }

  // The list has `kAhead` spare entries at its end, so that a reader may prefetch past a group.
  [[nodiscard]] Group operator()(int64_t segment) const {
    return {starts_[segment + 1] - starts_[segment], 0, 0, &positions_[starts_[segment]]};
  }

 private:
  std::vector<int32_t> starts_;
  std::vector<int32_t> positions_;
};

// Each chunk of positions adds its elements to a table of all the segments, and those are merged.
// A table has `width` monoids for each segment, and as many again for what is in none.
// `fill(table, begin, end)` adds some positions, and `write(segment, number, monoid)` takes a
// result.
template <class Monoid, class Fill, class Write>
void merge_in_tables(Pool& pool, const Ids& ids, int64_t length, int64_t columns, int64_t width,
                     Fill fill, Write write) {
  constexpr int64_t kMostChunks = 16;
  const int64_t shortest = kElementsPerEntry * ids.count + ceil_div(kElementsPerTask, columns);
  int64_t chunks = 1;
  while (chunks < kMostChunks && 2 * chunks * shortest <= length) chunks *= 2;
  const int64_t each = ceil_div(length, chunks);
  std::vector<std::vector<Monoid>> tables(chunks);
  in_parallel(pool, chunks, each * columns, [&](int64_t begin, int64_t end) {
    for (int64_t chunk = begin; chunk < end; ++chunk) {
      tables[chunk].resize((ids.count + 1) * width);
      fill(tables[chunk].data(), chunk * each, std::min(length, (chunk + 1) * each));
    }
  });
  in_parallel(pool, ids.count, chunks * columns, [&](int64_t begin, int64_t end) {
    for (int64_t segment = begin; segment < end; ++segment) {
      for (int64_t number = 0; number < width; ++number) {
        Monoid monoid = tables[0][segment * width + number];
        for (int64_t chunk = 1; chunk < chunks; ++chunk)
          monoid.merge(tables[chunk][segment * width + number]);
        write(segment, number, monoid);
      }
    }
  });
}

// For very few columns, each has tables of its own.
template <class Monoid, class T>
void merge_column(Pool& pool, const Input<T>& input, const Output<T>& output, const Ids& ids,
                  int64_t row, int64_t column) {
  // A table that outgrows the L2 cache has its entries prefetched.
  const bool is_large = ids.count * sizeof(Monoid) > 1 << 19;
  const auto fill = [&](Monoid* table, int64_t begin, int64_t end) {
    std::array<const T*, Monoid::kArrays> arrays{};
    std::array<int64_t, Monoid::kArrays> steps{};
    for (int n = 0; n < Monoid::kArrays; ++n) {
      arrays[n] = input.values[n].start(row, column);
      steps[n] = input.values[n].step;
    }
    const uint8_t* mask = input.mask.start(row, column);
    const auto add_each = [=, own = ids](auto keeps) {
      for (int64_t position = begin; position < end; ++position) {
        if (is_large) __builtin_prefetch(table + own[std::min(position + 32, end - 1)]);
        Monoid& monoid = table[std::max(own[position], keeps(position) ? 0 : own.count)];
        std::array<double, Monoid::kArrays> values{};
        for (int n = 0; n < Monoid::kArrays; ++n) values[n] = arrays[n][position * steps[n]];
        monoid.add(values, true, Latest{position});
      }
    };
    input.keeps_all
        ? add_each([](int64_t /*position*/) { return true; })
        : add_each([&](int64_t position) { return mask[position * input.mask.step] != 0; });
  };
  merge_in_tables<Monoid>(pool, ids, input.length, 1, 1, fill,
                          [&](int64_t segment, int64_t /*number*/, const Monoid& monoid) {
                            write_results(output, output.at(row, segment, column), 1, monoid);
                          });
}

// For enough columns to fill a vector or two, the entries of a table are vectors.
template <class Monoid, class T>
void merge_rows(Pool& pool, const Input<T>& input, const Output<T>& output, const Ids& ids,
                int64_t row) {
  const int64_t width = ceil_div(input.columns, kLanes);
  std::vector<Lanes<T, Monoid::kArrays>> vectors;
  Series series(row * input.columns, 1, input.columns);
  for (int64_t done = 0; done < input.columns; done += kLanes)
    vectors.emplace_back(input, series, input.columns - done, 0, 0);
  const auto in_turn = [](int64_t position) { return position; };
  const auto fill = [&](Monoid* table, int64_t begin, int64_t end) __attribute__((flatten)) {
    for (int64_t number = 0; number < width; ++number) {
      const auto lanes = vectors[number];  // a copy, which no store to the table can change
      lanes.each(begin, end, in_turn,
                 [own = ids, width, entries = table + number](int64_t position, const auto& found) {
                   entries[own[position] * width].add(found.values, found.kept, Latest{position});
                 });
    }
  };
  merge_in_tables<Monoid>(pool, ids, input.length, input.columns, width, fill,
                          [&](int64_t segment, int64_t number, const Monoid& monoid) {
                            write_results(output, output.at(row, segment, number * kLanes),
                                          input.columns - number * kLanes, monoid);
                          });
}

// For many columns: each segment reads its own elements, a strip of columns at a time.
template <class Monoid, class T>
void merge_members(Pool& pool, const Input<T>& input, const Output<T>& output, const Ids& ids,
                   int64_t row) {
  const Members members(pool, ids, input.length);
  const int64_t width = std::min(input.columns, kStripVectors * kLanes);
  const int64_t count = ceil_div(input.columns, width) * ids.count;

  in_parallel(pool, count, width * (input.length / ids.count + 1), [&](int64_t begin, int64_t end) {
    Strip<T, Monoid> strip;
    for (int64_t item = begin; item < end; ++item) {
      const int64_t segment = item % ids.count;
      const int64_t column = item / ids.count * width;
      const int64_t some = std::min(width, input.columns - column);
      if (item == begin || segment == 0) {
        strip.aim(input, Series(row * input.columns + column, 1, input.columns), some, 0);
      }
      const Group group = members(segment);
      strip.merge(group.size, [listed = group.listed](int64_t number) { return listed[number]; });
      strip.write_to(output, output.at(row, segment, column), some);
    }
  });
}

template <template <class, class> class Monoid, class T>
void merge_segments(Pool& pool, const Input<T>& input, const Output<T>& output,
                    const Operand<int32_t>& all_ids) {
  constexpr int64_t kFewColumns = 2;
  const bool is_narrow = input.columns <= kFewColumns;
  // With more columns, or with a table that outgrows the cache, listing the members is faster.
  const bool is_small = output.outputs * input.columns * sizeof(Monoid<T, double>) <= 1 << 18;
  const bool suits_table = input.columns <= (is_small ? 8 : 4);
  const int64_t per_row = is_narrow ? input.columns : 1;
  const int64_t elements = (input.length + output.outputs) * (input.columns / per_row);

  in_parallel(pool, input.rows * per_row, elements, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t row = item / per_row;
      const Ids ids{all_ids.start(row, 0), all_ids.step, output.outputs};
      if (is_narrow) {
        merge_column<Monoid<T, double>>(pool, input, output, ids, row, item % per_row);
      } else if (suits_table) {
        merge_rows<Monoid<T, Reals>>(pool, input, output, ids, row);
      } else {
        merge_members<Monoid<T, Reals>>(pool, input, output, ids, row);
      }
    }
  });
}

}  // namespace jaxops
