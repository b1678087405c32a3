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
        end.add(block[tap].values, block[tap].kept < 0, static_cast<double>(first + tap));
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
        start.add(block[tap].values, block[tap].kept < 0, static_cast<double>(first + size + tap));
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

// The backward pass of windows at stride 1. It is cut into chunks of elements, each of which merges
// again all the windows that hold one of them. So it needs nothing from the forward pass, and no
// two threads add to one gradient. `Pulled` turns those windows and their cotangents into
// gradients.
template <class Pulled, class T>
void pull_windows(Pool& pool, const Input<T>& input, const Input<T>& cotangent,
                  const Output<T>& gradients, const Windows& windows) {
  using Merged = typename Pulled::Merged;
  require(windows.stride == 1, "a backward pass needs a stride of 1");
  const Chunks chunks(gradients, input.rows, windows);
  const int64_t reach = windows.size - 1;
  const auto in_turn = [](int64_t offset) { return offset; };

  in_parallel(pool, chunks.vectors(), chunks.length * kLanes * 2, [&](int64_t begin, int64_t end) {
    Slider<T, Merged> slider(windows);
    std::vector<Reals> cotangents(chunks.length + reach);
    Pulled pulled(chunks.length, windows.size, gradients.formula);
    for (int64_t vector = begin; vector < end; ++vector) {
      chunks.lanes<1>(cotangent, vector, 1, reach - windows.lo)
          .each(0, chunks.length + reach, in_turn, [&](int64_t number, const Elements<1>& g) {
            cotangents[number] = g.kept ? g.values[0] : Reals{};
          });
      slider.slide(chunks.lanes<Merged::kArrays>(input, vector, 1, reach), chunks.length + reach,
                   [&](int64_t number, const Merged& window) {
                     pulled.note(number, window, cotangents[number]);
                   });
      pulled.finish(chunks.lanes<Merged::kArrays>(input, vector, 1, 0),
                    ChunkWriter<T>(gradients, chunks, vector));
    }
  });
}

// For second moments of floats. Each window asks for a gradient that is linear in the element, and
// doubles have the digits to add those up about 0, however large the mean is.
template <class Monoid>
class PulledByMoments {
 public:
  using Merged = Monoid;

  PulledByMoments(int64_t length, int64_t size, const Formula& formula)
      : length_(length), size_(size), formula_(formula), lines_(length + 2 * size), ends_(size) {}

  [[gnu::always_inline]] void note(int64_t number, const Monoid& merged, Reals g) {
    const auto pull = merged.pull(g, formula_, tally_of(merged));
    Line& line = lines_[number];
    line = {};
    for (int s = 0; s < kSeries; ++s) line[s * kTerms + kSeries] = pull.slopes[s];
    for (int p = 0; p < Monoid::kProducts; ++p) {
      const auto [s, t] = kPairs[p];
      // A constant series is at its mean, so it gives exactly 0, and not a difference of roundings.
      for (const auto& [by, of] : {std::pair{s, t}, std::pair{t, s}}) {
        const Reals rate = merged.products[2 * of] == 0 ? Reals{} : pull.curvatures[p];
        line[by * kTerms + of] += rate;
        line[by * kTerms + kSeries] -= rate * pull.centre[of];
      }
    }
  }

  // An element is in the `size` windows from its own number on. They are added up as `Slider` does.
  template <class Lanes, class Writer>
  [[gnu::flatten]] void finish(const Lanes& lanes, Writer write) {
    for (int64_t first = 0; first < length_; first += size_) {
      Line end{};
      for (int64_t tap = size_; tap-- > 0;) ends_[tap] = end = sum(end, lines_[first + tap]);
      Line start{};
      const auto in_turn = [](int64_t offset) { return offset; };
      lanes.each(first, std::min(first + size_, length_), in_turn,
                 [&](int64_t number, const auto& found) {
                   const Line line = sum(ends_[number - first], start);
                   start = sum(start, lines_[number + size_]);
                   const Reals weight =
                       finite(decltype(settled(Monoid{}))::weight_of(found.values, found.kept));
                   std::array<Reals, kSeries> gradients{};
                   for (int s = 0; s < kSeries; ++s) {
                     Reals slope = line[s * kTerms + kSeries];
                     for (int t = 0; t < kSeries; ++t)
                       slope += line[s * kTerms + t] * finite(found.values[t]);
                     gradients[s] = found.kept ? weight * slope : Reals{};
                   }
                   write(number, gradients);
                 });
    }
  }

 private:
  static constexpr int kSeries = Monoid::kSeries;
  static constexpr int kTerms = kSeries + 1;
  // For the gradient of each series: the factor of each series, and a constant.
  using Line = std::array<Reals, size_t{kSeries} * kTerms>;

  static Line sum(Line a, const Line& b) {
    for (size_t term = 0; term < a.size(); ++term) a[term] += b[term];
    return a;
  }

  int64_t length_;
  int64_t size_;
  Formula formula_;
  std::vector<Line> lines_;
  std::vector<Line> ends_;
};

// For a max or a min, where each window gives its cotangent to its winner.
template <class Monoid>
class PulledByWinners {
 public:
  using Merged = Monoid;

  PulledByWinners(int64_t length, int64_t size, const Formula& /*unused*/)
      : length_(length), reach_(size - 1), totals_(length + 2 * size) {}

  // The windows that one element wins follow one another. So each lane keeps the total of its
  // current run, and stores that under the winner. The last store of a run is its whole total.
  [[gnu::always_inline]] void note(int64_t number, const Monoid& window, Reals g) {
    run_ = (number > 0 ? window.winner == winner_ : Flags<Reals>{}) ? run_ + g : g;
    winner_ = window.winner;
    const auto slots = __builtin_convertvector(winner_ + 1, Vector<int32_t>);  // 0 is for no winner
    for (int lane = 0; lane < kLanes; ++lane) totals_[slots[lane]][lane] = run_[lane];
  }

  template <class Lanes, class Writer>
  void finish(const Lanes& /*unused*/, Writer write) {
    for (int64_t number = 0; number < length_; ++number) {
      write(number, std::array{bit_cast<Reals>(totals_[1 + reach_ + number])});
    }
    std::fill(totals_.begin(), totals_.end(), std::array<double, kLanes>{});
  }

 private:
  Reals winner_{};
  Reals run_{};
  int64_t length_;
  int64_t reach_;
  std::vector<std::array<double, kLanes>> totals_;
};

}  // namespace jaxops
