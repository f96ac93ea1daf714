// Runs the parts of a `reduce_sum` or a `map_rect` side by side (see tbb.hpp).
//
// The parts are fixed by the request, and each has a tape of its own. So the result is the same, bit for bit, however
// many threads there are to run them.
#pragma once
#ifndef STAN_THREADS

namespace stanserve::threads {
inline void use(size_t) {}
}  // namespace stanserve::threads

#else
#include <atomic>
#include <condition_variable>
#include <thread>

namespace stanserve::threads {

class pool {
 public:
  void use(size_t count) {
    std::lock_guard held(mutex_);
    in_use_ = count;
    for (; started_ < count; ++started_)
      std::thread([this, number = started_] { help(number); }).detach();
  }

  void run(size_t count, const std::function<void(size_t)>& task) {
    if (is_within_part_) {
      for (size_t part = 0; part < count; ++part)
        task(part);
      return;
    }
    tapes_.resize(std::max(tapes_.size(), count));
    errors_.assign(count, nullptr);
    task_ = &task;
    unfinished_ = count;
    unclaimed_ = count;
    if (sleepers_ > 0) {
      std::lock_guard held(mutex_);
      wake_.notify_all();
    }
    work();
    while (unfinished_ > 0)
      std::this_thread::yield();
    for (const std::exception_ptr& error : errors_)
      if (error)
        std::rethrow_exception(error);
  }

 private:
  static constexpr int turns_awake = 2000;  // Of yielding, which outlast the sampler's work between two gradients.
  static inline thread_local bool is_within_part_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
  size_t started_ = 1;
  std::atomic<size_t> in_use_ = 1, sleepers_ = 0, unclaimed_ = 0, unfinished_ = 0;
  const std::function<void(size_t)>* task_ = nullptr;
  std::deque<stan::math::ScopedChainableStack> tapes_;
  std::vector<std::exception_ptr> errors_;

  void work() {
    for (size_t left = unclaimed_; left > 0;) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1))
        continue;
      size_t part = left - 1;
      is_within_part_ = true;
      try {
        tapes_[part].execute([&] { (*task_)(part); });
      } catch (...) {
        errors_[part] = std::current_exception();
      }
      is_within_part_ = false;
      --unfinished_;
      left = unclaimed_;
    }
  }

  // Waking a thread takes as long as a small gradient, so a helper watches for the next one before it sleeps.
  [[noreturn]] void help(size_t number) {
    auto is_needed = [&] { return number < in_use_ && unclaimed_ > 0; };
    while (true) {
      for (int turn = 0; turn < turns_awake && number < in_use_ && !is_needed(); ++turn)
        std::this_thread::yield();
      if (!is_needed()) {
        std::unique_lock held(mutex_);
        ++sleepers_;
        wake_.wait(held, is_needed);
        --sleepers_;
      }
      work();
    }
  }
};

inline pool& helpers = *new pool;

inline void use(size_t count) { helpers.use(count); }
void run(size_t count, const std::function<void(size_t)>& task) { helpers.run(count, task); }

}  // namespace stanserve::threads
#endif
