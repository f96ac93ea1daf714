// The entry point of every model's executable: CmdStan's command, a check of its optimisers, and `method=replay`.
#include <malloc.h>

#include "prelude.hpp"
// The prelude must come first.
#include "hooks.hpp"
#include "memory.hpp"
#include "mode.hpp"
#include "replay.hpp"

stan::model::model_base& new_model(stan::io::var_context&, unsigned int, std::ostream*);

namespace {

// Exit codes, as stanserve_worker.failures reads them.
constexpr int data_refused = 65;
constexpr int out_of_memory = 66;

const stan::model::model_base* loaded_model;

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
    if (std::count(sizes[i].begin(), sizes[i].end(), 0))
      stan::json::empty_parameters[names[i]] = sizes[i];
  }
}

int report(const std::exception& error, int code) {
  std::cout << std::endl << error.what() << std::endl;
  return dynamic_cast<const std::bad_alloc*>(&error) ? out_of_memory : code;
}

int run(int argc, const char* argv[]) {
  std::map<std::string, std::string> given;  // The first value of each name, so `file` is the data's.
  for (std::string argument : std::vector<const char*>(argv + 1, argv + argc))
    given.emplace(argument.substr(0, argument.find('=')), argument.substr(argument.find('=') + 1));
  auto number = [&](const char* name) { return std::stoul(given.at(name)); };
  if (given["method"] != "replay") {
    std::vector<double> optimum;
    stanserve::written_point = given["method"] == "optimize" ? &optimum : nullptr;
    int status = cmdstan::command(argc, argv) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
    if (std::exchange(stanserve::written_point, nullptr))
      stanserve::check_mode(*loaded_model, optimum, number("jacobian"), number("iter"),
                            stan::services::util::create_rng(number("seed"), number("id")));
    return status;
  }
  auto& model = new_described_model(*cmdstan::get_var_context(given["file"]), number("data_seed"), &std::cout);
  try {
    replay(model, number("seed"), number("stream"), number("draws"), number("refresh"));
  } catch (const std::logic_error& error) {
    return report(error, data_refused);
  }
  return EXIT_SUCCESS;
}

}  // namespace

stan::model::model_base& new_described_model(stan::io::var_context& data, unsigned int seed,
                                             std::ostream* messages) {
  try {
    auto& model = new_model(data, seed, messages);
    describe(model);
    loaded_model = &model;
    return model;
  } catch (const std::exception& error) {
    std::_Exit(report(error, data_refused));
  }
}

int main(int argc, const char* argv[]) {
  // Otherwise a model's large temporaries go back to the kernel after each gradient, and fault in again.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  stan::math::ChainableStack tape;
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    return report(error, EXIT_FAILURE);
  }
}
