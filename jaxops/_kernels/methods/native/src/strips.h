// How a walk along prefixes is shared out over lanes and threads.
//
// Each lane of a vector walks along one series. With few series, each is cut into *chunks* to fill
// the lanes and the threads. The vectors of a strip take their blocks in turn.
#pragma once

#include "running.h"

namespace jaxops {

// One struct for each vector of a strip.
template <class Struct>
using PerVector = Few<Struct, kStripVectors>;

template <class T, int kArrays>
class Strips {
 public:
  using Strip = std::vector<Inputs<T, kArrays>>;

  Strips(Pool& pool, const Input<T>& input, const Links<T>& links)
      : pool_(pool), input_(input), links_(links), length_(length_of_a_chunk()) {}

  [[nodiscard]] int64_t length() const { return length_; }  // of a chunk
  [[nodiscard]] int64_t series() const { return input_.rows * input_.columns; }
  [[nodiscard]] int64_t chunks() const { return ceil_div(input_.length, length_); }  // of a series
  [[nodiscard]] int64_t vectors() const { return ceil_div(series() * chunks(), kLanes); }

  void keep_each_series_whole() { length_ = input_.length; }

  // The number of a chunk among those of all the series.
  [[nodiscard]] int64_t number_of(int64_t series, int64_t chunk) const {
    return (series / input_.columns * chunks() + chunk) * input_.columns + series % input_.columns;
  }

  // Calls `body(first_vector, strip)`, from several threads.
  template <class Body>
  void each(Body body) const {
    const int64_t width = std::clamp<int64_t>(input_.columns / (2 * kLanes), 1, kStripVectors);
    const auto some = [&](int64_t begin, int64_t end) {
      Strip strip;
      for (int64_t first = begin * width; first < end * width; first += width) {
        strip.clear();
        for (int64_t vector = first; vector < std::min(vectors(), first + width); ++vector) {
          strip.emplace_back(stretches_of(vector), input_, links_);
        }
        body(first, strip);
      }
    };
    in_parallel(pool_, ceil_div(vectors(), width), width * kLanes * length_, some);
  }

  // Calls `visit(vector, first_step, block)`, from step `start` on.
  template <class Visit>
  void each_block(const Strip& strip, Visit visit, int64_t start = 0) const {
    Loaded<kArrays> block;
    for (int64_t first = start; first < std::min(length_, input_.length); first += kSteps) {
      for (size_t vector = 0; vector < strip.size(); ++vector) {
        strip[vector].load(first, block);
        visit(vector, first, block);
      }
    }
  }

 private:
  // It depends on the shape alone, and so the results do too. A chunk is whole blocks, so only the
  // last of a series walks past its end. Their number is odd, or the lanes would all be at
  // addresses that map to one set of the cache.
  [[nodiscard]] int64_t length_of_a_chunk() const {
    constexpr int64_t kEnoughSeries = 8;
    constexpr int64_t kWantedChunks = 32;
    constexpr int64_t kShortestChunk = 256;
    if (series() >= kEnoughSeries) return input_.length;
    const int64_t chunks =
        std::clamp<int64_t>(input_.length / kShortestChunk, 1, kWantedChunks / series());
    return (ceil_div(input_.length, chunks * kSteps) | 1) * kSteps;
  }

  [[nodiscard]] Stretches stretches_of(int64_t vector) const {
    const int64_t first = vector * kLanes;
    return {Series(first, chunks(), input_.columns), series() * chunks() - first, length_,
            input_.length, links_.reverse};
  }

  Pool& pool_;
  const Input<T>& input_;
  const Links<T>& links_;
  int64_t length_;
};

// The chunks of a series lie in different lanes. These two move one to and from all the lanes.
template <class Struct>
Struct of_chunk(const std::vector<Struct>& vectors, int64_t number) {
  auto fields = bit_cast<Fields<Bits<Reals>, Struct>>(vectors[number / kLanes]);
  for (auto& field : fields) field = Bits<Reals>{} + field[number % kLanes];
  return bit_cast<Struct>(fields);
}

template <class Struct>
void set_chunk(std::vector<Struct>& vectors, int64_t number, const Struct& value) {
  Flags<Reals> is_own{};
  is_own[number % kLanes] = -1;
  vectors[number / kLanes] = chosen(is_own, value, vectors[number / kLanes]);
}

}  // namespace jaxops
