// Checks the point at which one of Stan's optimisers stopped, for stanserve_worker.methods.modes.
//
// Each line of mode.txt has a finding of summit.hpp and a parameter that it concerns. If a higher point was
// found, higher.bin holds the optimiser's row of output for it.
#include "slabs.hpp"
#include "summit.hpp"

namespace stanserve {

inline surface surface_of(const model_base& model, bool jacobian, stan::rng_t& random) {
  std::vector<std::string> free, declared;
  model.unconstrained_param_names(free, false, false);
  model.constrained_param_names(declared, false, false);
  std::map<std::string, int> numbers;
  auto owners = [&](const std::vector<std::string>& names) {
    std::vector<int> found;
    for (const std::string& name : names)
      found.push_back(numbers.emplace(name.substr(0, name.find_first_of(".:")), numbers.size()).first->second);
    return found;
  };
  auto evaluate = [&model, jacobian](const VectorXd& at) {
    surface_point found{at};
    try {
      auto log_density = [&](column<var> theta) { return density(model, jacobian, theta, nullptr); };
      stan::math::gradient(log_density, at, found.height, found.slope);
      if (std::isfinite(found.height) && found.slope.allFinite() && at.allFinite())
        return found;
    } catch (const std::exception&) {  // The check goes far afield, where a model may fail in any way.
    }
    return surface_point{at, VectorXd::Zero(at.size()), -INFINITY};
  };
  auto constrain = [&model, &random](VectorXd at) {
    VectorXd values;
    model.write_array(random, at, values, false, false);
    return values;
  };
  std::vector<int> declared_owners = owners(declared);
  return {evaluate, constrain, owners(free), declared_owners};
}

inline void check_mode(const model_base& model, std::vector<double> stopped, bool jacobian, int iterations,
                       stan::rng_t random) {
  std::ofstream findings("mode.txt");
  double written[3] = {};  // The slab's height, lp__ and converged__.
  std::ifstream("output.bin", std::ios::binary).read(reinterpret_cast<char*>(written), sizeof written);
  if (stopped.empty() || written[2] == stan::optimization::TERM_MAXIT)
    return;
  surface density = surface_of(model, jacobian, random);
  VectorXd start = Eigen::Map<VectorXd>(stopped.data(), stopped.size());
  summit found(density, start, iterations);

  std::vector<std::string> names;
  model.unconstrained_param_names(names, false, false);
  for (const auto& [finding, coordinates] : {std::pair{"rising", found.rising}, {"flat", found.flat},
                                             {"sharp", found.sharp}, {"bounded", found.bounded}})
    for (int coordinate : coordinates)
      findings << finding << ' ' << names[coordinate] << '\n';
  if (!found.rising.empty() || !found.is_above(found.top, density.evaluate(start)))
    return;
  VectorXd values;
  try {
    model.write_array(random, found.top.at, values, true, true, &std::cout);
  } catch (const std::domain_error& error) {
    std::cout << error.what() << std::endl;
  }
  VectorXd row(2 + values.size());
  row << found.top.height, stan::optimization::TERM_ABSF, values;
  slab_writer higher("higher.bin", row.size());
  higher.add(row.data(), row.size());
  higher.flush();
}

}  // namespace stanserve
