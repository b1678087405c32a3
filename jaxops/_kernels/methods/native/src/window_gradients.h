// The backward pass of windows at stride 1.
//
// It is cut into chunks of elements, each of which merges again all the windows that hold one of
// them. So it needs nothing from the forward pass, and no two threads add to one gradient.
#pragma once

#include "windows.h"

namespace jaxops {

// `Pulled` takes `note` of each window and its cotangent, and then makes gradients of them.
template <class Pulled, class T>
void pull_windows(Pool& pool, const Input<T>& input, const Input<T>& cotangent,
                  const Output<T>& gradients, const Windows& windows) {
  using Merged = typename Pulled::Merged;
  require(windows.stride == 1, "a backward pass needs a stride of 1");
  const Chunks chunks(gradients, input.rows, windows);
  const int64_t reach = windows.size - 1;
  const int64_t count = chunks.length + reach;  // of the windows that a chunk is in

  in_parallel(pool, chunks.vectors(), chunks.length * kLanes * 2, [&](int64_t begin, int64_t end) {
    Slider<T, Merged> slider(windows);
    std::vector<Elements<1>> cotangents(count);  // which are 0 for a window that does not exist
    Pulled pulled(chunks.length, windows.size, gradients.formula);
    for (int64_t vector = begin; vector < end; ++vector) {
      chunks.lanes<1>(cotangent, vector, 1, reach - windows.lo)
          .read_run(0, count, cotangents.data());
      slider.slide(chunks.lanes<Merged::kArrays>(input, vector, 1, reach), count,
                   [&](int64_t number, const Merged& window) {
                     pulled.note(number, window, cotangents[number].values[0]);
                   });
      pulled.finish(chunks.lanes<Merged::kArrays>(input, vector, 1, 0),
                    ChunkWriter<T>(gradients, chunks, vector));
    }
  });
}

// Each window asks the same few terms of all its elements. This adds them up for each element.
template <size_t kTerms, int kArrays>
class Requests {
 public:
  using Terms = std::array<Reals, kTerms>;

  Requests(int64_t length, int64_t size)
      : length_(length), size_(size), windows_(length + 2 * size), ends_(size), block_(size) {}

  Terms& of_window(int64_t number) { return windows_[number]; }

  // Calls `visit(number, elements, terms)`. An element is in the `size` windows from its own number
  // on, and they are added up as `Slider` would.
  template <class Lanes, class Visit>
  [[gnu::flatten]] void each(const Lanes& lanes, Visit visit) {
    // Local copies stay in registers. The compiler would reload the originals after each store.
    const int64_t size = size_;
    const Terms* const windows = windows_.data();
    Terms* const ends = ends_.data();
    Elements<kArrays>* const block = block_.data();
    for (int64_t first = 0; first < length_; first += size) {
      Terms end{};
      for (int64_t tap = size; tap-- > 0;) ends[tap] = end = sum(end, windows[first + tap]);
      const int64_t count = std::min(size, length_ - first);
      lanes.read_run(first, count, block);
      Terms start{};
      for (int64_t tap = 0; tap < count; ++tap) {
        visit(first + tap, block[tap], sum(ends[tap], start));
        start = sum(start, windows[first + tap + size]);
      }
    }
  }

 private:
  static Terms sum(Terms a, const Terms& b) {
    for (size_t term = 0; term < kTerms; ++term) a[term] += b[term];
    return a;
  }

  int64_t length_;
  int64_t size_;
  std::vector<Terms> windows_;
  std::vector<Terms> ends_;
  std::vector<Elements<kArrays>> block_;
};

// For a sum or a mean, where each window that has enough elements asks the same of them all.
template <bool kIsMean>
class PulledEvenly {
 public:
  using Merged = Counted<Nothing, Reals>;

  PulledEvenly(int64_t length, int64_t size, const Formula& formula)
      : min_count_(formula.min_count), requests_(length, size) {}

  [[gnu::always_inline]] void note(int64_t number, const Merged& window, Reals g) {
    const Reals share = kIsMean ? g / window.count : g;
    requests_.of_window(number) = {window.count >= min_count_ ? share : Reals{}};
  }

  template <class Lanes, class Writer>
  void finish(const Lanes& lanes, Writer write) {
    requests_.each(lanes, [&](int64_t number, const auto& found, const auto& terms) {
      write(number, std::array{found.kept < 0 ? terms[0] : Reals{}});
    });
  }

 private:
  double min_count_;
  Requests<1, 1> requests_;
};

// For second moments of floats. Each window asks for a gradient that is linear in the element, and
// doubles have the digits to add those up about 0, however large the mean is.
template <class Monoid>
class PulledByMoments {
 public:
  using Merged = Monoid;

  PulledByMoments(int64_t length, int64_t size, const Formula& formula)
      : formula_(formula), requests_(length, size) {}

  [[gnu::always_inline]] void note(int64_t number, const Monoid& merged, Reals g) {
    const auto pull = merged.pull(g, formula_, tally_of(merged));
    typename Lines::Terms line{};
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
    requests_.of_window(number) = line;
  }

  template <class Lanes, class Writer>
  void finish(const Lanes& lanes, Writer write) {
    requests_.each(lanes, [&](int64_t number, const auto& found, const auto& line) {
      const Reals weight = finite(decltype(settled(Monoid{}))::weight_of(found.values, found.kept));
      std::array<Reals, kSeries> gradients{};
      for (int s = 0; s < kSeries; ++s) {
        Reals slope = line[s * kTerms + kSeries];
        for (int t = 0; t < kSeries; ++t) slope += line[s * kTerms + t] * finite(found.values[t]);
        gradients[s] = found.kept < 0 ? weight * slope : Reals{};
      }
      write(number, gradients);
    });
  }

 private:
  static constexpr int kSeries = Monoid::kSeries;
  // For the gradient of each series, a line has the factor of each series, and a constant.
  static constexpr int kTerms = kSeries + 1;
  using Lines = Requests<size_t{kSeries} * kTerms, Monoid::kArrays>;

  Formula formula_;
  Lines requests_;
};

// For a max or a min, where each window that has enough elements gives its cotangent to its winner.
template <class Monoid>
class PulledByWinners {
 public:
  using Merged = Counted<Monoid, Reals>;

  PulledByWinners(int64_t length, int64_t size, const Formula& formula)
      : min_count_(formula.min_count),
        length_(length),
        reach_(size - 1),
        totals_(length + 2 * size) {}

  // The windows that one element wins follow one another. So each lane keeps the total of its
  // current run, and stores that under the winner. The last store of a run is its whole total.
  [[gnu::always_inline]] void note(int64_t number, const Merged& window, Reals g) {
    g = window.count >= min_count_ ? g : Reals{};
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
  double min_count_;
  int64_t length_;
  int64_t reach_;
  std::vector<std::array<double, kLanes>> totals_;
};

}  // namespace jaxops
