// The max or the min of whole axes of floats, for the versions of XLA whose own drop NaN.
//
// It compares integers that are in the order of the floats. A compiler can vectorise that by
// itself, and the result is the same in any order.
#pragma once

#include "lanes.h"
#include "threads.h"

namespace jaxops {

// `kSign` is 1 for a max, and -1 for a min. The extreme has the greatest key, and NaN a greater
// one.
template <int kSign>
struct Keys {
  static constexpr uint32_t kNegated = kSign > 0 ? 0 : 1U << 31;
  // In the order of the bits, this many NaNs lie below -inf. Less this, they wrap round to the top.
  static constexpr uint32_t kNans = (1U << 23) - 1;

  // Negative floats fall as their bits rise, so those are flipped. Doing that twice undoes it.
  static uint32_t flipped(uint32_t bits) { return bits ^ ((0 - (bits >> 31)) >> 1); }

  static int32_t of(float x) {
    return bit_cast<int32_t>(flipped(bit_cast<uint32_t>(x) ^ kNegated) - kNans);
  }
  static float value(int32_t key) {
    return bit_cast<float>(flipped(bit_cast<uint32_t>(key) + kNans) ^ kNegated);
  }
};

// An array whose rows are each cut into chunks of one length, and the results of those. The last
// chunk of a row may overlap the one before it, which an extreme does not mind.
template <int kSign>
struct ComparedChunks {
  using Own = Keys<kSign>;

  const float* x;
  float* y;
  int64_t length;  // of a row
  int64_t columns;
  int64_t each;  // the length of a chunk
  int64_t per_row;
  int64_t count;

  [[nodiscard]] const float* start(int64_t chunk) const {
    return x +
           (chunk / per_row * length + std::min(chunk % per_row * each, length - each)) * columns;
  }

  // For one column. Memory is twice as fast if several chunks that lie far apart are read at once.
  void compare_runs(Pool& pool) const {
    constexpr int kAtOnce = 4;
    const int64_t apart = ceil_div(count, kAtOnce);
    in_parallel(pool, apart, kAtOnce * each, [&](int64_t begin, int64_t end) {
      for (int64_t first = begin; first < end; ++first) {
        std::array<const float*, kAtOnce> runs{};
        std::array<int32_t, kAtOnce> best{};
        best.fill(INT32_MIN);
        for (int n = 0; n < kAtOnce; ++n) runs[n] = start(std::min(first + n * apart, count - 1));
        for (int64_t at = 0; at < each; ++at) {
          for (int n = 0; n < kAtOnce; ++n) best[n] = std::max(best[n], Own::of(runs[n][at]));
        }
        for (int n = 0; n < kAtOnce && first + n * apart < count; ++n) {
          y[first + n * apart] = Own::value(best[n]);
        }
      }
    });
  }

  void compare_columns(Pool& pool) const {
    constexpr int64_t kMost = 1024;  // so that their keys stay in the first cache
    const int64_t strips = ceil_div(columns, kMost);
    in_parallel(pool, count * strips, each * columns / strips, [&](int64_t begin, int64_t end) {
      std::array<int32_t, kMost> best{};
      for (int64_t item = begin; item < end; ++item) {
        const int64_t column = item % strips * kMost;
        const int64_t some = std::min(kMost, columns - column);
        const float* row = start(item / strips) + column;
        std::fill_n(best.begin(), some, INT32_MIN);
        for (int64_t at = 0; at < each; ++at, row += columns) {
          for (int64_t n = 0; n < some; ++n) best[n] = std::max(best[n], Own::of(row[n]));
        }
        std::transform(best.begin(), best.begin() + some, y + item / strips * columns + column,
                       Own::value);
      }
    });
  }
};

// `x` is a whole array. With few rows, each is cut into chunks, whose results are compared in turn.
template <int kSign>
// NOLINTNEXTLINE(misc-no-recursion)
void extremes_of_axes(Pool& pool, const float* x, int64_t rows, int64_t length, int64_t columns,
                      float* y) {
  constexpr int64_t kEnoughChunks = 128;
  constexpr int64_t kShortestChunk = 256;
  const int64_t chunks =
      std::clamp<int64_t>(length / kShortestChunk, 1, ceil_div(kEnoughChunks, rows));
  std::vector<float> partial(chunks > 1 ? rows * chunks * columns : 0);
  float* const found = chunks > 1 ? partial.data() : y;
  const ComparedChunks<kSign> cut{x,      found,        length, columns, ceil_div(length, chunks),
                                  chunks, rows * chunks};
  columns == 1 ? cut.compare_runs(pool) : cut.compare_columns(pool);
  if (chunks > 1) extremes_of_axes<kSign>(pool, found, rows, chunks, columns, y);
}

}  // namespace jaxops
