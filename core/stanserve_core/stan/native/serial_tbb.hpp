// Takes the place of every TBB header. A chain has one core, and loading TBB takes a third of a small one's time.
#ifndef STANSERVE_SERIAL_TBB_HPP
#define STANSERVE_SERIAL_TBB_HPP
#include <unordered_map>
#include <vector>

namespace tbb {

template <typename T>
using concurrent_vector = std::vector<T>;
template <typename... Parts>
using concurrent_unordered_map = std::unordered_map<Parts...>;

template <typename Index>
struct blocked_range {
  Index first, last;
  blocked_range(Index first, Index last, size_t grain = 1) : first(first), last(last) {}
  Index begin() const { return first; }
  Index end() const { return last; }
  size_t size() const { return last - first; }
  bool empty() const { return !(first < last); }
};

struct split {};
struct simple_partitioner {};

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
namespace this_task_arena {
template <typename Body>
void isolate(const Body&);
}

struct global_control {
  enum parameter { max_allowed_parallelism };
  global_control(parameter, size_t) {}
};

struct task_arena {
  task_arena(int, unsigned) {}
  void initialize() {}
};

}  // namespace tbb

#endif
