// Takes the place of every TBB header. Loading TBB takes a third of a small chain's time, and its scheduler divides
// a sum differently on every run.
#pragma once
#include <algorithm>
#include <deque>
#include <functional>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace stanserve::threads {

// Into how many parts work is divided: the request's threads_per_chain.
inline size_t parts = 1;
// Calls the task with each number below `count`. It is in threads.hpp.
void run(size_t count, const std::function<void(size_t)>& task);

}  // namespace stanserve::threads

namespace tbb {

template <typename T>
using concurrent_vector = std::vector<T>;

template <typename Index>
struct blocked_range {
  Index first, last;
  size_t grain;
  blocked_range(Index first, Index last, size_t grain = 1) : first(first), last(last), grain(grain) {}
  Index begin() const { return first; }
  Index end() const { return last; }
  size_t size() const { return last - first; }
  bool empty() const { return !(first < last); }
  blocked_range part(size_t number, size_t parts) const {
    return {Index(first + size() * number / parts), Index(first + size() * (number + 1) / parts), grain};
  }
};

struct split {};
struct simple_partitioner {};

#ifdef STAN_THREADS

// With just the calls that Stan's `profile` makes.
template <typename Key, typename... Rest>
class concurrent_unordered_map : public std::unordered_map<Key, Rest...> {
  using plain = std::unordered_map<Key, Rest...>;
  std::mutex mutex_;

 public:
  auto find(const Key& key) {
    std::lock_guard held(mutex_);
    return plain::find(key);
  }
  auto& operator[](const Key& key) {
    std::lock_guard held(mutex_);
    return plain::operator[](key);
  }
};

template <typename Range, typename Body>
void parallel_for(const Range& range, const Body& body, simple_partitioner = {}) {
  size_t parts = std::min(stanserve::threads::parts, range.size());
  stanserve::threads::run(parts, [&](size_t number) { body(range.part(number, parts)); });
}

// Each part takes its share of the range in slices of at most the grain size, and the parts are added in order.
template <typename Range, typename Body>
void parallel_deterministic_reduce(const Range& range, Body& body, simple_partitioner = {}) {
  size_t parts = std::min(stanserve::threads::parts, range.size());
  std::deque<Body> others;
  while (others.size() + 1 < parts)
    others.emplace_back(body, split());
  stanserve::threads::run(parts, [&](size_t number) {
    Range share = range.part(number, parts);
    for (auto first = share.begin(); first < share.end(); first += range.grain)
      (number ? others[number - 1] : body)(Range(first, std::min(first + range.grain, share.end())));
  });
  for (Body& other : others)
    body.join(other);
}

// To `reduce_sum`, a grain size of 1 leaves the slices to the scheduler.
template <typename Range, typename Body>
void parallel_reduce(const Range& range, Body& body) {
  parallel_deterministic_reduce(Range(range.begin(), range.end(), range.grain > 1 ? range.grain : range.size()), body);
}

#else

template <typename... Parts>
using concurrent_unordered_map = std::unordered_map<Parts...>;

// One index a call, since Pathfinder gives up the rest of a call's range when a path fails.
template <typename Range, typename Body>
void parallel_for(const Range& range, const Body& body, simple_partitioner = {}) {
  for (auto index = range.begin(); index < range.end(); ++index)
    body(Range(index, index + 1));
}

// Stan names these, but calls them only when it is built with threads.
template <typename... Arguments>
void parallel_reduce(Arguments&&...);
template <typename... Arguments>
void parallel_deterministic_reduce(Arguments&&...);

#endif

namespace this_task_arena {
template <typename Body>
void isolate(const Body& body) {
  body();
}
}  // namespace this_task_arena

struct global_control {
  enum parameter { max_allowed_parallelism };
  global_control(parameter, size_t) {}
};

struct task_arena {
  task_arena(int, unsigned) {}
  void initialize() {}
};

}  // namespace tbb
