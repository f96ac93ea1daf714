// Checks the point at which one of Stan's optimisers stopped, for stanserve_worker.methods.modes.
//
// Each line of mode.txt has a finding of summit.hpp and a parameter that it concerns. If a higher point was
// found, higher.bin holds the optimiser's row of output for it.
#include "mode/summit.hpp"
#include "model/program.hpp"

namespace stanserve {

struct program_surface final : surface {
  const model_base& model;
  const bool jacobian;
  stan::rng_t& random;
  std::vector<std::string> names;  // Of the unconstrained values.

  program_surface(const model_base& model, bool jacobian, stan::rng_t& random)
      : model(model), jacobian(jacobian), random(random) {
    std::vector<std::string> declared;
    model.unconstrained_param_names(names, false, false);
    model.constrained_param_names(declared, false, false);
    std::map<std::string, int> numbers;
    for (auto [columns, owners] : {std::pair{&declared, &declared_owners}, {&names, &free_owners}})
      for (const std::string& name : *columns)
        owners->push_back(numbers.emplace(variable_of(name), numbers.size()).first->second);
  }

  size_t num_params_r() const override { return names.size(); }
  void evaluate(const VectorXd& at, double& value, VectorXd& slope) const override {
    stan::math::gradient([&](column<var> theta) { return density(model, jacobian, theta, nullptr); }, at, value, slope);
  }
  VectorXd constrain(VectorXd at) const override {
    VectorXd values;
    model.write_array(random, at, values, false, false);
    return values;
  }
};

inline void check_mode(const model_base& model, std::vector<double> stopped, bool jacobian, int iterations,
                       stan::rng_t random) {
  std::ofstream findings("mode.txt");
  double written[3] = {};  // The slab's height, lp__ and converged__.
  std::ifstream("output.bin", std::ios::binary).read(reinterpret_cast<char*>(written), sizeof written);
  if (stopped.empty() || written[2] == stan::optimization::TERM_MAXIT)
    return;
  program_surface density(model, jacobian, random);
  summit found(density, VectorXd::Map(stopped.data(), stopped.size()), iterations);
  for (const auto& [finding, coordinates] : {std::pair{"rising", found.rising}, {"flat", found.flat},
                                             {"sharp", found.sharp}, {"bounded", found.bounded}})
    for (int coordinate : coordinates)
      findings << finding << ' ' << density.names[coordinate] << '\n';
  if (!found.rising.empty() || !found.is_above_start())
    return;
  VectorXd values;
  try {
    model.write_array(random, found.top.position, values, true, true, &std::cout);
  } catch (const std::domain_error& error) {
    std::cout << error.what() << std::endl;
  }
  VectorXd row(2 + values.size());
  row << found.top.log_density, stan::optimization::TERM_ABSF, values;
  slab_writer higher("higher.bin", row.size());
  higher.add(row.data(), row.size());
  higher.flush();
}

}  // namespace stanserve
