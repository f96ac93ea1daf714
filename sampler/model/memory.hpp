// How an executable allocates, and counts its work. The linker sends malloc, free, realloc, log, log1p and exp here.
#include <algorithm>
#include <csetjmp>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>
#include <utility>

constexpr size_t vector_register = 32;

// Eigen splits a sum or a map between scalar and vector instructions at the first aligned address,
// so rounding follows where the heap put an array, and the heap follows the length of timing
// messages. Aligning whatever can fill a vector register keeps draws the same, bit for bit.
void* operator new(size_t size) {
  size_t alignment = size < vector_register ? 16 : vector_register;
  void* block = size > SIZE_MAX - alignment ? nullptr : std::malloc(size + alignment);
  if (!block)
    throw std::bad_alloc();
  auto* start = reinterpret_cast<void**>((reinterpret_cast<uintptr_t>(block) + alignment) & -alignment);
  start[-1] = block;
  return start;
}

void operator delete(void* start) noexcept {
  if (start)
    std::free(static_cast<void**>(start)[-1]);
}

// Stan's NUTS makes and frees dozens of short vectors for each gradient. Shelf k keeps blocks of 32 << k bytes
// for reuse, and the C library takes over when one is full. A build with threads leaves everything to the library.
namespace shelves {

#ifdef STAN_THREADS
constexpr size_t count = 0;
#else
constexpr size_t count = 8;
#endif
constexpr size_t room = 1 << 20, smallest = 32;
alignas(64) inline char space[count][room];
inline size_t used[count];
inline void* freed[count];

// `count` or more for a block of the C library's.
inline size_t holding(void* block) {
  return (reinterpret_cast<uintptr_t>(block) - reinterpret_cast<uintptr_t>(space)) / room;
}

}  // namespace shelves

// How many more small blocks, logs and exps a computation may take before it is ended as a runaway
// (commands/search.hpp). A solver takes blocks at every step, and the series of a distribution function the others.
// Large blocks never fail so, since Stan's arena does not survive that.
namespace stanserve::memory {

constexpr int64_t unlimited = INT64_MAX;
inline thread_local int64_t allowance = unlimited;
inline std::jmp_buf way_out;  // The callers of log and exp are compiled to expect no exception.

inline double counted(double value) {
  if (--allowance < 0)
    std::longjmp(way_out, 1);
  return value;
}

}  // namespace stanserve::memory

extern "C" {

void* __real_malloc(size_t);
void* __real_realloc(void*, size_t);
void __real_free(void*);
double __real_log1p(double);
// Under these names the C library does not first go through a wrapper that sets errno. They take any value.
double __log_finite(double);
double __exp_finite(double);

double __wrap_log(double value) { return __log_finite(stanserve::memory::counted(value)); }
double __wrap_exp(double value) { return __exp_finite(stanserve::memory::counted(value)); }

// The C library's own takes twice as long. The second term gives back the digits that 1 + value lost.
double __wrap_log1p(double value) {
  const double sum = 1 + value;
  return sum > 0 && sum < 1e15 && value != 0 ? __log_finite(sum) - ((sum - 1) - value) / sum : __real_log1p(value);
}

void* __wrap_malloc(size_t size) {
  using namespace shelves;
  using namespace stanserve::memory;
  if (size < 65536 && --allowance < 0) {
    allowance = unlimited;
    return nullptr;
  }
  size_t shelf = 64 - __builtin_clzl((size - 1) | (smallest - 1)) - __builtin_ctzl(smallest);
  if (shelf < count) {
    if (void* block = freed[shelf]) {
      freed[shelf] = *static_cast<void**>(block);
      return block;
    }
    if (used[shelf] < room)
      return space[shelf] + std::exchange(used[shelf], used[shelf] + (smallest << shelf));
  }
  // The blocks of Stan's autodiff arena start at 64 KiB, and must be aligned too.
  if (size < 65536)
    return __real_malloc(size);
  void* block;
  return posix_memalign(&block, vector_register, size) ? nullptr : block;
}

void __wrap_free(void* block) {
  using namespace shelves;
  if (size_t shelf = holding(block); shelf < count)
    *static_cast<void**>(block) = std::exchange(freed[shelf], block);
  else
    __real_free(block);
}

void* __wrap_realloc(void* block, size_t size) {
  using namespace shelves;
  size_t shelf = holding(block);
  if (shelf >= count)
    return __real_realloc(block, size);
  void* moved = __wrap_malloc(size);
  if (moved) {
    std::memcpy(moved, block, std::min(size, smallest << shelf));
    __wrap_free(block);
  }
  return moved;
}
}
