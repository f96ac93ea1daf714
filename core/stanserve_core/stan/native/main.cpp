// CmdStan's own command, with the few additions that the worker relies on.
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <locale>

#define new_model new_described_model
#include <cmdstan/command.hpp>
#undef new_model

stan::model::model_base& new_model(stan::io::var_context&, unsigned int, std::ostream*);

namespace {

// Exit codes, as stanserve_worker.failures reads them.
constexpr int data_refused = 65;
constexpr int out_of_memory = 66;

// At 17 digits, writes the shortest text that reads back as the same double, without printf's cost.
struct exact_numbers : std::num_put<char> {
  iter_type do_put(iter_type out, std::ios_base& stream, char fill, double value) const override {
    if (stream.precision() != 17 || stream.width() != 0)
      return std::num_put<char>::do_put(out, stream, fill, value);
    char text[32];
    return std::copy(text, std::to_chars(text, text + sizeof text, value).ptr, out);
  }
};

// Output headers leave out containers of size zero, and say nothing of degrees of freedom.
void describe(const stan::model::model_base& model) {
  std::vector<std::string> names, unconstrained;
  std::vector<std::vector<size_t>> sizes;
  model.get_param_names(names);
  model.get_dims(sizes);
  model.unconstrained_param_names(unconstrained, false, false);
  std::map<std::string, size_t> free;
  for (const auto& name : unconstrained)
    ++free[name.substr(0, name.find_first_of(".:"))];

  std::ofstream file("sizes.txt");
  for (size_t i = 0; i < names.size(); ++i) {
    file << names[i] << ' ' << free[names[i].substr(0, names[i].find('.'))];
    for (size_t size : sizes[i])
      file << ' ' << size;
    file << '\n';
  }
}

int report(const std::exception& error, int code) {
  std::cout << std::endl << error.what() << std::endl;
  return dynamic_cast<const std::bad_alloc*>(&error) ? out_of_memory : code;
}

constexpr size_t widest_vector = 64;

}  // namespace

// Eigen splits a sum or a map between scalar and vector instructions at the first aligned address,
// so rounding follows where the heap put an array, and the heap follows the length of timing
// messages. Aligning whatever can hold a vector register's worth keeps draws the same, bit for bit.
void* operator new(size_t size) {
  size_t alignment = size < 32 ? 16 : widest_vector;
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

// The same for the blocks of Stan's autodiff arena, which come from malloc and start at 64 KiB.
extern "C" void* __real_malloc(size_t);
extern "C" void* __wrap_malloc(size_t size) {
  if (size < 65536)
    return __real_malloc(size);
  void* block;
  return posix_memalign(&block, widest_vector, size) ? nullptr : block;
}

stan::model::model_base& new_described_model(stan::io::var_context& data, unsigned int seed,
                                             std::ostream* messages) {
  try {
    auto& model = new_model(data, seed, messages);
    describe(model);
    return model;
  } catch (const std::exception& error) {
    std::_Exit(report(error, data_refused));
  }
}

int main(int argc, const char* argv[]) {
  std::locale::global(std::locale(std::locale::classic(), new exact_numbers));
  try {
    return cmdstan::command(argc, argv) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
  } catch (const std::exception& error) {
    return report(error, EXIT_FAILURE);
  }
}
