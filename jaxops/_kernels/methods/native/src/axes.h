// Merging whole axes.
#pragma once

#include "monoids.h"
#include "threads.h"

namespace jaxops {

// Each vector of a strip stays in registers for this many positions.
constexpr int64_t kBlockPositions = 16;

template <class T, class Monoid>
class Strip {
 public:
  // Takes the next `count` series.
  void aim(const Input<T>& input, Series series, int64_t count, int64_t spacing) {
    lanes_.clear();
    for (int64_t done = 0; done < count; done += kLanes) {
      lanes_.emplace_back(input, series, count - done, spacing, 0);
    }
  }

  // Merges the elements at `offset_of(0)` to `offset_of(length - 1)`. Without `flatten`, GCC does
  // not inline the reads, and keeps the monoid in memory instead of registers, which doubles the
  // time.
  template <class OffsetOf>
  [[gnu::flatten]] void merge(int64_t length, OffsetOf offset_of) {
    std::fill_n(merged_.begin(), lanes_.size(), Monoid{});
    const int64_t block = lanes_.size() > 1 ? kBlockPositions : length;
    for (int64_t begin = 0; begin < length; begin += block) {
      const int64_t end = std::min(length, begin + block);
      for (size_t vector = 0; vector < lanes_.size(); ++vector) {
        Monoid monoid = merged_[vector];
        lanes_[vector].each(begin, end, offset_of, [&](int64_t offset, const auto& found) {
          monoid.add(found.values, found.kept, Latest{offset});
        });
        merged_[vector] = monoid;
      }
    }
  }

  void write_to(const Output<T>& output, int64_t at, int64_t count) const {
    for (int64_t done = 0; done < count; done += kLanes) {
      write_results(output, at + done, count - done, merged_[done / kLanes]);
    }
  }

  // The monoid of one series, whose fields are doubles.
  template <class Scalar>
  [[nodiscard]] Scalar of_series(int64_t number) const {
    return lane_of<Scalar>(merged_[number / kLanes], number % kLanes);
  }

 private:
  std::array<Monoid, kStripVectors> merged_;
  std::vector<Lanes<T, Monoid::kArrays>> lanes_;
};

// How many series make a strip.
inline int64_t strip_width(int64_t columns) {
  return std::clamp<int64_t>(columns / kLanes, 1, kStripVectors) * kLanes;
}

// With few series, each is cut into chunks to fill the lanes and the threads. So is a series that
// is too long for one anchor. Their number depends on the shape alone, and so the results do too.
inline int64_t chunks_of_an_axis(int64_t rows, int64_t length, int64_t columns) {
  constexpr int64_t kEnoughStrips = 32;
  constexpr int64_t kShortestChunk = 512;
  const int64_t wanted = kEnoughStrips * strip_width(columns) / (rows * columns);
  return std::max(ceil_div(length, kMostFromAnAnchor), std::min(wanted, length / kShortestChunk));
}

template <template <class, class> class Monoid, class T>
void merge_axes(Pool& pool, const Input<T>& input, const Output<T>& output) {
  require(output.outputs == 1, "an axis has one output");
  const int64_t columns = input.columns;
  const int64_t chunks = chunks_of_an_axis(input.rows, input.length, columns);
  const int64_t length = ceil_div(input.length, chunks);
  const int64_t count = input.rows * chunks * columns;
  const int64_t width = strip_width(columns);
  std::vector<Monoid<T, double>> parts(chunks > 1 ? count : 0);

  in_parallel(pool, ceil_div(count, width), width * length, [&](int64_t begin, int64_t end) {
    Strip<T, Monoid<T, Reals>> strip;
    for (int64_t first = begin * width; first < end * width; first += width) {
      const int64_t some = std::min(width, count - first);
      strip.aim(input, Series(first, chunks, columns), some, length);
      strip.merge(length, [](int64_t number) { return number; });
      if (chunks == 1) strip.write_to(output, first, some);
      for (int64_t number = 0; number < some && chunks > 1; ++number) {
        parts[first + number] = strip.template of_series<Monoid<T, double>>(number);
      }
    }
  });

  for (int64_t at = 0; at < input.rows * columns && chunks > 1; ++at) {
    const int64_t first = at / columns * chunks * columns + at % columns;
    auto& whole = parts[first];
    for (int64_t chunk = 1; chunk < chunks; ++chunk) whole.merge(parts[first + chunk * columns]);
    write_results(output, at, 1, whole);
  }
}

}  // namespace jaxops
