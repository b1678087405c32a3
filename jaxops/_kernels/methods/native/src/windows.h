// Merging windows along one axis, at a cost that does not depend on their size.
//
// The positions are cut into blocks of that size. A window is then the end of one block, merged
// with the start of the next. Nothing is ever subtracted, so no error outlasts a window.
#pragma once

#include "monoids.h"
#include "tracks.h"

namespace jaxops {

// Slides windows along some lanes. It keeps its memory from one use to the next.
template <class T, class Monoid>
class Slider {
 public:
  explicit Slider(const Windows& windows)
      : size_(windows.size), stride_(windows.stride), block_(size_), ends_(size_) {}

  // Calls `emit(number, monoid)` for `count` windows, the first of which starts where the lanes do.
  // The monoid is given the elements out of order, each with its offset.
  template <class Emit>
  [[gnu::flatten]] void slide(const Lanes<T, Monoid::kArrays>& lanes, int64_t count, Emit emit) {
    // Local copies stay in registers. The compiler would reload the originals after each store.
    const int64_t size = size_;
    const int64_t stride = stride_;
    auto* const block = block_.data();
    Monoid* const ends = ends_.data();
    lanes.read_run(0, size, block);
    for (int64_t first = 0, number = 0; number < count; first += size) {
      Monoid end;
      for (int64_t tap = size; tap-- > 0;) {
        end.add(block[tap].values, block[tap].kept < 0, Earliest{first + tap});
        ends[tap] = end;
      }
      lanes.read_run(first + size, std::min(size, (count - 1) * stride - first + 1), block);
      Monoid start;
      int64_t next = number * stride - first;  // the tap at which the next window starts
      for (int64_t tap = 0; tap < size && number < count; ++tap) {
        if (tap == next) {
          Monoid window = ends[tap];
          window.merge(start);
          emit(number++, window);
          next += stride;
        }
        start.add(block[tap].values, block[tap].kept < 0, Latest{first + size + tap});
      }
    }
  }

 private:
  int64_t size_;
  int64_t stride_;
  std::vector<Elements<Monoid::kArrays>> block_;
  std::vector<Monoid> ends_;
};

// Each series of results is cut into chunks, and each lane of a vector follows one chunk.
class Chunks {
 public:
  template <class T>
  Chunks(const Output<T>& output, int64_t rows, const Windows& windows)
      : length(length_for(output.outputs, output.columns, windows)),
        outputs_(output.outputs),
        per_series_(ceil_div(output.outputs, length)),
        columns_(output.columns),
        count_(rows * per_series_ * columns_) {}

  [[nodiscard]] int64_t vectors() const { return ceil_div(count_, kLanes); }

  // Those of a vector, whose chunks start `stride` elements for each result apart, less `lo`.
  template <int kArrays, class T>
  [[nodiscard]] Lanes<T, kArrays> lanes(const Input<T>& input, int64_t vector, int64_t stride,
                                        int64_t lo) const {
    Series series = first_of(vector);
    return {input, series, count_ - vector * kLanes, length * stride, lo};
  }

  [[nodiscard]] Stretches stretches(int64_t vector) const {
    return {first_of(vector), count_ - vector * kLanes, length, outputs_, false};
  }

  int64_t length;

 private:
  [[nodiscard]] Series first_of(int64_t vector) const {
    return {vector * kLanes, per_series_, columns_};
  }

  // A chunk has to read one window before its first result, so it is several windows long. Beside
  // other columns it is shorter, so that its rows are still in the cache when those are read.
  static int64_t length_for(int64_t outputs, int64_t columns, const Windows& windows) {
    const int64_t wanted = ceil_div(4 * windows.size + (columns > 1 ? 100 : 500), windows.stride);
    // It is odd, because at a power of two all the lanes would map to one set of the cache.
    return std::min(outputs, ceil_div(outputs, ceil_div(outputs, wanted)) | 1);
  }

  int64_t outputs_;
  int64_t per_series_;
  int64_t columns_;
  int64_t count_;
};

// Takes the results of one vector of chunks in turn, and writes them a block at a time.
template <class T>
class ChunkWriter {
 public:
  ChunkWriter(const Output<T>& output, const Chunks& chunks, int64_t vector)
      : tracks_(chunks.stretches(vector), output), last_(chunks.length - 1) {}

  template <size_t kResults>
  [[gnu::always_inline]] void operator()(int64_t number, const std::array<Reals, kResults>& found) {
    static_assert(kResults <= kMostResults);
    const int64_t step = number & (kSteps - 1);
    for (size_t n = 0; n < kResults; ++n) blocks_.value[n][step] = found[n];
    if (step == kSteps - 1 || number == last_) tracks_.write(number - step, blocks_.value.data());
  }

 private:
  Unset<std::array<Block, kMostResults>> blocks_;
  ResultTracks<T> tracks_;
  int64_t last_;
};

template <template <class, class> class Monoid, class T>
void merge_windows(Pool& pool, const Input<T>& input, const Output<T>& output,
                   const Windows& windows) {
  using Merged = Monoid<T, Reals>;
  const Chunks chunks(output, input.rows, windows);
  in_parallel(pool, chunks.vectors(), kLanes * chunks.length * windows.stride,
              [&](int64_t begin, int64_t end) {
                Slider<T, Merged> slider(windows);
                // A local copy stays in registers. The original would be reloaded after each store.
                const Formula formula = output.formula;
                for (int64_t vector = begin; vector < end; ++vector) {
                  ChunkWriter<T> writer(output, chunks, vector);
                  const auto lanes =
                      chunks.lanes<Merged::kArrays>(input, vector, windows.stride, windows.lo);
                  slider.slide(lanes, chunks.length, [&](int64_t number, const Merged& window) {
                    results_of(window, formula, [&](const auto& found) { writer(number, found); });
                  });
                }
              });
}

}  // namespace jaxops
