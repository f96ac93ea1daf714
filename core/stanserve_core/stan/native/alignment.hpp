// Eigen splits a sum or a map between scalar and vector instructions at the first aligned address,
// so rounding follows where the heap put an array, and the heap follows the length of timing
// messages. Aligning whatever can fill a vector register keeps draws the same, bit for bit.
#include <cstdint>
#include <cstdlib>
#include <new>

constexpr size_t vector_register = 32;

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

// The blocks of Stan's autodiff arena come from malloc, and start at 64 KiB.
extern "C" void* __real_malloc(size_t);
extern "C" void* __wrap_malloc(size_t size) {
  if (size < 65536)
    return __real_malloc(size);
  void* block;
  return posix_memalign(&block, vector_register, size) ? nullptr : block;
}
