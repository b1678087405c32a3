// Work shared out over XLA's own thread pool.
#pragma once

#include <atomic>
#include <cfenv>
#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>

#include "arrays.h"

namespace jaxops {

using Pool = ffi::ThreadPool;

// Waking a thread takes about as long as merging this many elements.
constexpr int64_t kElementsPerTask = 1 << 15;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Tasks that any thread may take. It outlives the call, for helpers that start late.
class TaskQueue {
 public:
  TaskQueue(int64_t count, std::function<void(int64_t)> run) : count_(count), run_(std::move(run)) {
    std::fegetenv(&floats_);
  }

  void work() {
    std::fenv_t own;
    std::fegetenv(&own);
    std::fesetenv(&floats_);  // so that every thread treats subnormal numbers alike
    for (int64_t task = next_++; task < count_; task = next_++) {
      std::exception_ptr error;
      try {
        run_(task);
      } catch (...) {
        error = std::current_exception();
      }
      const std::lock_guard lock(mutex_);
      if (error) error_ = error;
      if (++finished_ == count_) done_.notify_all();
    }
    std::fesetenv(&own);
  }

  // The caller works too, so it waits only for tasks that are running, and a full pool cannot hang.
  void finish() {
    work();
    std::unique_lock lock(mutex_);
    done_.wait(lock, [this] { return finished_ == count_; });
    if (error_) std::rethrow_exception(error_);
  }

 private:
  int64_t count_;
  std::function<void(int64_t)> run_;
  std::fenv_t floats_{};
  std::atomic<int64_t> next_ = 0;
  int64_t finished_ = 0;
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable done_;
};

// Calls `body(begin, end)` on ranges that cover `count` items of about `elements` each.
inline void in_parallel(Pool& pool, int64_t count, int64_t elements,
                        const std::function<void(int64_t, int64_t)>& body) {
  const int64_t per_task = ceil_div(kElementsPerTask, std::max<int64_t>(elements, 1));
  const int64_t tasks = ceil_div(count, per_task);
  const int64_t threads = std::min(tasks, pool.num_threads());
  if (threads <= 1) return body(0, count);
  const auto queue = std::make_shared<TaskQueue>(
      tasks, [&](int64_t task) { body(task * per_task, std::min(count, (task + 1) * per_task)); });
  try {
    for (int64_t helper = 1; helper < threads; ++helper) pool.Schedule([queue] { queue->work(); });
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): fewer helpers will do
  }
  queue->finish();
}

}  // namespace jaxops
