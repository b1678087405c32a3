// Reading and writing arrays along an axis, a block of steps at a time.
//
// A *track* is where the lanes of a vector are in one array. Copying a block into vectors first
// leaves the arithmetic one loop, whatever the dtype, the layout and the direction of travel are.
#pragma once

#include "lanes.h"
#include "room.h"
#include "threads.h"

namespace jaxops {

// Longer blocks spread the cost of each call, but their rows would evict one another from the
// cache.
constexpr int64_t kSteps = 16;

// Some steps of each lane. Numbers are `Reals`, and bools are `Bits` that are 0 for false.
template <class V>
struct BlockOf {
  std::array<V, kSteps> steps;
  // 0 if the array does not vary along the axis, in which case only the first step is stored.
  int64_t last = kSteps - 1;

  V& operator[](int64_t step) { return steps[step]; }
  [[nodiscard]] V at(int64_t step) const { return steps[step & last]; }

  void fill_with(V value) {
    steps[0] = value;
    last = 0;
  }
};
using Block = BlockOf<Reals>;
using FlagBlock = BlockOf<Bits<Reals>>;

// The stretches of series that the lanes of a vector follow. Steps count in the direction of
// travel. Spare lanes repeat the last one that is in use.
struct Stretches {
  std::array<int64_t, kLanes> rows{};
  std::array<int64_t, kLanes> columns{};
  std::array<int64_t, kLanes> first_positions{};
  std::array<int64_t, kLanes> lengths{};
  int64_t in_use;
  int64_t direction;

  // The next `count` chunks from `series` on, which are `spacing` steps apart.
  Stretches(Series series, int64_t count, int64_t spacing, int64_t length, bool reverse)
      : in_use(std::min<int64_t>(count, kLanes)), direction(reverse ? -1 : 1) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const int64_t start = series.chunk * spacing;
      rows[lane] = series.row;
      columns[lane] = series.column;
      first_positions[lane] = reverse ? length - 1 - start : start;
      lengths[lane] = std::min(length - start, spacing);
      if (lane + 1 < in_use) series.advance();
    }
  }

  [[nodiscard]] int64_t shortest() const {
    return *std::min_element(lengths.begin(), lengths.end());
  }
};

template <class T>
class Track {
 public:
  using Value = std::remove_const_t<T>;
  static constexpr bool kIsFlag = std::is_same_v<Value, uint8_t>;
  using Wide = std::conditional_t<kIsFlag, Bits<Reals>, Reals>;

  Track() = default;

  // `start_of(row, column)` is the element at position 0, and the next position is `step` further.
  template <class StartOf>
  Track(const Stretches& stretches, int64_t step, StartOf start_of)
      : lengths_(stretches.lengths),
        shortest_(stretches.shortest()),
        step_(step * stretches.direction),
        in_use_(stretches.in_use) {
    for (int lane = 0; lane < kLanes; ++lane) {
      starts_[lane] = start_of(stretches.rows[lane], stretches.columns[lane]) +
                      stretches.first_positions[lane] * step;
      are_adjacent_ = are_adjacent_ && starts_[lane] - starts_[0] == lane;
      first_[lane] = step == 0 ? *starts_[lane] : 0;
    }
  }

  // The block from step `first` on. What a lane reads past the end of its stretch is not defined.
  void read(int64_t first, BlockOf<Wide>& block) const {
    if (step_ != 0) return read_or_zero(first, block);
    block.fill_with(first_);
  }

  // The same, with 0 past the end.
  [[gnu::noinline]] void read_or_zero(int64_t first, BlockOf<Wide>& block) const {
    const bool is_whole = first + kSteps <= shortest_;
    if (is_whole && are_adjacent_) return read_adjacent(first, block);
    if (is_whole && step_ == 1) return read_runs<1>(first, block);
    if (is_whole && step_ == -1) return read_runs<-1>(first, block);
    int64_t step = 0;
    for (; step < std::min(kSteps, shortest_ - first); ++step) {
      block[step] = are_adjacent_ ? row_at(at(0, first + step)) : gathered(first + step, kEachLane);
    }
    for (; step < kSteps; ++step) block[step] = Wide{};
    for (int lane = 0; lane < kLanes; ++lane) {
      for (step = std::max<int64_t>(shortest_ - first, 0);
           step < std::min(kSteps, lengths_[lane] - first); ++step) {
        block[step][lane] = *at(lane, first + step);
      }
    }
  }

  [[gnu::noinline]] void write(int64_t first, const Block& block) const {
    const bool is_whole = first + kSteps <= shortest_;
    if (is_whole && are_adjacent_) return write_adjacent(first, block);
    if (is_whole && step_ == 1) return write_runs<1>(first, block);
    if (is_whole && step_ == -1) return write_runs<-1>(first, block);
    for (int lane = 0; lane < in_use_; ++lane) {
      for (int64_t step = 0; step < std::min(kSteps, lengths_[lane] - first); ++step) {
        *at(lane, first + step) = static_cast<Value>(block.steps[step][lane]);
      }
    }
  }

  // For a track whose steps are neighbours in memory: `kLanes` of them from `first` on. Those of a
  // lane are one load, and a transpose then puts each step in a vector. Bools fit in one lane as
  // they are, and each step picks its byte.
  template <int kDirection>
  void read_square(int64_t first, Wide* steps) const {
    if constexpr (kIsFlag) {
      const Wide words = words_at(lowest<kDirection>(first), kEachLane);
      for (int n = 0; n < kLanes; ++n)
        steps[turn<kDirection>(n)] = words & (uint64_t{0xff} << 8 * n);
    } else {
      Square square = square_at(lowest<kDirection>(first), kEachLane);
      transpose(square);
      for (int n = 0; n < kLanes; ++n) steps[turn<kDirection>(n)] = widened(square[n], kEachLane);
    }
  }

  template <int kDirection>
  void write_square(int64_t first, const Reals* steps) const {
    Square square;
    for (int n = 0; n < kLanes; ++n) {
      square[n] = __builtin_convertvector(steps[turn<kDirection>(n)], Vector<Value>);
    }
    transpose(square);
#pragma GCC unroll 8
    for (int lane = 0; lane < kLanes; ++lane) {
      const Vector<Value> run = square[lane];
      if (lane < in_use_) std::memcpy(starts_[lane] + lowest<kDirection>(first), &run, sizeof run);
    }
  }

 private:
  static constexpr int64_t kPerCacheLine = 64 / sizeof(T);
  using Square = std::array<Vector<Value>, kLanes>;

  [[nodiscard]] T* at(int lane, int64_t step) const { return starts_[lane] + step * step_; }

  static Wide row_at(const T* from) {
    if constexpr (kIsFlag) {
      return bools_at(from);
    } else {
      return widened(loaded<Vector<Value>>(from), kEachLane);
    }
  }

  template <size_t... kLane>
  [[nodiscard]] Wide gathered(int64_t step, std::index_sequence<kLane...> /*lanes*/) const {
    return Wide{static_cast<std::conditional_t<kIsFlag, uint64_t, double>>(*at(kLane, step))...};
  }

  // The lanes are neighbours in memory, so a step is one load. The steps are too far apart for the
  // processor to foresee, so this prefetches what the next vectors of the strip will read.
  void read_adjacent(int64_t first, BlockOf<Wide>& block) const {
    const T* from = at(0, first);
    const int64_t stride = step_;
#pragma GCC unroll 4
    for (int64_t step = 0; step < kSteps; ++step, from += stride) {
      __builtin_prefetch(from + kPerCacheLine);
      block[step] = row_at(from);
    }
  }

  void write_adjacent(int64_t first, const Block& block) const {
    T* to = at(0, first);
    const int64_t stride = step_;
#pragma GCC unroll 4
    for (int64_t step = 0; step < kSteps; ++step, to += stride) {
      store(to, block.steps[step]);
      __builtin_prefetch(to + kPerCacheLine, 1);
    }
  }

  // Where a square starts in memory, and which of its steps lies at place `n` from there.
  template <int kDirection>
  static int64_t lowest(int64_t first) {
    return kDirection > 0 ? first : -(first + kLanes - 1);
  }
  template <int kDirection>
  static int turn(int n) {
    return kDirection > 0 ? n : kLanes - 1 - n;
  }

  template <int kDirection>
  void read_runs(int64_t first, BlockOf<Wide>& block) const {
    for (int64_t done = 0; done < kSteps; done += kLanes) {
      read_square<kDirection>(first + done, &block[done]);
    }
  }

  template <size_t... kLane>
  [[nodiscard]] Wide words_at(int64_t offset, std::index_sequence<kLane...> /*lanes*/) const {
    return Wide{loaded<uint64_t>(starts_[kLane] + offset, kLanes)...};
  }

  template <size_t... kLane>
  [[nodiscard]] Square square_at(int64_t offset, std::index_sequence<kLane...> /*lanes*/) const {
    return {loaded<Vector<Value>>(starts_[kLane] + offset)...};
  }

  template <int kDirection>
  void write_runs(int64_t first, const Block& block) const {
    // A local copy stays in registers. The compiler would reload the original after each store.
    const Track track = *this;
    for (int64_t done = 0; done < kSteps; done += kLanes) {
      track.write_square<kDirection>(first + done, &block.steps[done]);
    }
  }

  Wide first_{};
  std::array<T*, kLanes> starts_{};
  std::array<int64_t, kLanes> lengths_{};
  int64_t shortest_ = 0;
  int64_t step_ = 0;
  int64_t in_use_ = 0;
  bool are_adjacent_ = true;
};

template <class T>
Track<const T> track_of(const Stretches& stretches, const Operand<T>& operand) {
  return {stretches, operand.step,
          [&](int64_t row, int64_t column) { return operand.start(row, column); }};
}

template <class T, class Value>
Track<Value> track_of(const Stretches& stretches, const Output<T>& output, Value* data) {
  return {stretches, output.columns,
          [&](int64_t row, int64_t column) { return data + output.at(row, 0, column); }};
}

constexpr size_t kMostResults = 11;  // the parts of the moments of two series

// Where the lanes of one vector are in each result.
template <class T>
struct ResultTracks {
  ResultTracks(const Stretches& stretches, const Output<T>& output) {
    for (const Result<T>& result : output.results) {
      if (result.values != nullptr) values.add(track_of(stretches, output, result.values));
      if (result.integers != nullptr) integers.add(track_of(stretches, output, result.integers));
    }
  }

  // Any results that are integers come last.
  void write(int64_t first, const Block* results) const {
    for (size_t n = 0; n < values.size(); ++n) values[n].write(first, results[n]);
    for (size_t n = 0; n < integers.size(); ++n)
      integers[n].write(first, results[values.size() + n]);
  }

  Few<Track<T>, kMostResults> values;
  Few<Track<int32_t>, 1> integers;  // the winners of an extreme, or a sum that counts
};

}  // namespace jaxops
