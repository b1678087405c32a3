// Merging windows along one axis, at a cost that does not depend on their size.
//
// The positions are cut into blocks of that size. A window is then the end of one block, merged
// with the start of the next. Nothing is ever subtracted, so no error outlasts a window.
#pragma once

#include "lanes.h"
#include "threads.h"

namespace jaxops {

// Calls `emit(number, monoid)` for `count` windows, the first of which starts where the lanes do.
// The order of the elements must not matter to the monoid.
template <class Monoid, class T, class Emit>
void slide(const Lanes<T>& lanes, const Windows& windows, int64_t count,
           std::vector<Elements>& block, std::vector<Monoid>& ends, Emit emit) {
  const int64_t size = windows.size;
  const auto load = [&](int64_t first) {
    lanes.each(
        first, first + size, [](int64_t offset) { return offset; },
        [&](int64_t offset, const Elements& found) { block[offset - first] = found; });
  };
  load(0);
  for (int64_t first = 0, number = 0; number < count; first += size) {
    Monoid end;
    for (int64_t tap = size; tap-- > 0;) {
      end.add(block[tap].values, block[tap].kept, 0);
      ends[tap] = end;
    }
    load(first + size);
    Monoid start;
    for (int64_t tap = 0; tap < size && number < count; ++tap) {
      if (first + tap == number * windows.stride) {
        Monoid window = ends[tap];
        window.merge(start);
        emit(number++, window);
      }
      start.add(block[tap].values, block[tap].kept, 0);
    }
  }
}

template <template <class, class> class Monoid, class T>
void merge_windows(Pool& pool, const Input<T>& input, const Output<T>& output,
                   const Windows& windows) {
  for (const auto& result : output.results) require(result.reals, "windows give no integers");
  // Each chunk of outputs reads one block more than its share. Its length is not a power of two, so
  // that the lanes do not compete for one set of the cache.
  const int64_t per_chunk =
      std::min(output.outputs, ceil_div(4 * windows.size + 500, windows.stride));
  const int64_t chunks = ceil_div(output.outputs, per_chunk);
  const int64_t count = input.rows * chunks * input.columns;
  const int64_t spacing = per_chunk * windows.stride;

  in_parallel(pool, ceil_div(count, kLanes), kLanes * spacing, [&](int64_t begin, int64_t end) {
    std::vector<Elements> block(windows.size);
    std::vector<Monoid<T, Reals>> ends(windows.size);
    for (int64_t first = begin * kLanes; first < end * kLanes; first += kLanes) {
      std::array<int64_t, kLanes> at{};
      std::array<int64_t, kLanes> wanted{};  // outputs, of which a spare lane has none
      Series series(first, chunks, input.columns);
      for (int lane = 0; lane < kLanes && first + lane < count; ++lane, series.advance()) {
        at[lane] = output.at(series.row, series.chunk * per_chunk, series.column);
        wanted[lane] = std::min(per_chunk, output.outputs - series.chunk * per_chunk);
      }
      series = Series(first, chunks, input.columns);
      const Lanes<T> lanes(input, series, count - first, spacing, windows.lo);
      const int64_t by_all = *std::min_element(wanted.begin(), wanted.end());
      const bool are_adjacent = at.back() == at[0] + kLanes - 1;

      slide(lanes, windows, per_chunk, block, ends, [&](int64_t number, const auto& window) {
        const int64_t offset = number * input.columns;
        if (are_adjacent && number < by_all) return write(output, at[0] + offset, kLanes, window);
        const auto found = window.results(output.divisor);
        for (size_t result = 0; result < output.results.size(); ++result) {
          const auto narrow = __builtin_convertvector(found[result], Vector<T>);
          T* const data = output.results[result].reals + offset;
          for (int lane = 0; lane < kLanes; ++lane) {
            if (number < by_all || number < wanted[lane]) data[at[lane]] = narrow[lane];
          }
        }
      });
    }
  });
}

}  // namespace jaxops
