// Loading the program that is linked into this executable, with its data. Every way of running it starts here.
#pragma once
#include "data.hpp"
#include "io/slabs.hpp"
#include "target.hpp"

stan::model::model_base& new_model(stan::io::var_context&, unsigned int seed, std::ostream* messages);

namespace stanserve {

// Exit codes, as stanserve_worker.chains.failures reads them.
constexpr int data_refused = 65;
constexpr int out_of_memory = 66;

// The executable's arguments, as name=value. Only the first of a name counts, so `file` is the data's.
struct arguments : std::map<std::string, std::string> {
  arguments(int argc, const char* argv[]) {
    for (std::string argument : std::vector<const char*>(argv + 1, argv + argc))
      emplace(argument.substr(0, argument.find('=')), argument.substr(argument.find('=') + 1));
  }
  size_t number(const char* name) const { return std::stoul(at(name)); }
};

[[noreturn]] inline void exit_with(const std::exception& error, int code) {
  std::cout << std::endl << error.what() << std::endl;
  std::_Exit(dynamic_cast<const std::bad_alloc*>(&error) ? out_of_memory : code);
}

inline stan::json::own_json_data read_values(const std::string& path) {
  std::ifstream file(path);
  return stan::json::own_json_data(file);
}

inline model_base& load_model(stan::io::var_context& data, unsigned int seed) {
  try {
    model_base& model = new_model(data, seed, &std::cout);
    std::vector<std::string> names;
    std::vector<std::vector<size_t>> sizes;
    model.get_param_names(names);
    model.get_dims(sizes);
    for (size_t i = 0; i < names.size(); ++i)
      if (std::count(sizes[i].begin(), sizes[i].end(), 0))
        stan::json::empty_parameters[names[i]] = sizes[i];
    return model;
  } catch (const std::exception& error) {
    exit_with(error, data_refused);
  }
}

inline model_base& load_model(const std::string& data_path, unsigned int seed) {
  auto data = read_values(data_path);
  return load_model(data, seed);
}

// The program's log density on the unconstrained scale, up to a constant.
class program_density final : public target {
  const model_base& model_;
  mutable column<var> variables_;

 public:
  mutable std::string last_rejection;

  explicit program_density(const model_base& model) : model_(model), variables_(model.num_params_r()) {}
  size_t num_params_r() const override { return model_.num_params_r(); }

  void evaluate(const VectorXd& at, double& value, VectorXd& gradient) const override {
    try {
      stan::math::nested_rev_autodiff tape;
      for (Eigen::Index i = 0; i < at.size(); ++i)
        variables_[i] = at[i];
      var total = model_.log_prob_propto_jacobian(variables_, &std::cout);
      value = total.val();
      stan::math::grad(total.vi_);
      gradient = variables_.adj();
    } catch (const std::domain_error& error) {
      std::cout << "A proposal was rejected. " << error.what() << '\n';
      last_rejection = error.what();
      throw;
    }
  }
};

// The variable that a column such as `theta.1` is part of.
inline std::string variable_of(const std::string& name) { return name.substr(0, name.find_first_of(".:")); }

// The parameters that have any coordinates. The slots of a tuple count as one.
inline std::vector<variable> free_variables(const model_base& model) {
  std::vector<std::string> names;
  model.unconstrained_param_names(names, false, false);
  std::vector<variable> found;
  for (int i = 0; i < int(model.num_params_r()); ++i) {
    if (i == 0 || variable_of(names.at(i)) != variable_of(names[i - 1]))
      found.push_back({i, 0});
    ++found.back().size;
  }
  return found;
}

// Writes sizes.txt, since a header leaves out containers of size zero and says nothing of degrees of freedom.
inline void write_sizes(const model_base& model) {
  std::vector<std::string> names, unconstrained;
  std::vector<std::vector<size_t>> sizes;
  model.get_param_names(names);
  model.get_dims(sizes);
  model.unconstrained_param_names(unconstrained, false, false);
  std::map<std::string, size_t> free;
  for (const auto& name : unconstrained)
    ++free[variable_of(name)];

  std::string lines;
  for (size_t i = 0; i < names.size(); ++i) {
    lines += names[i] + ' ' + std::to_string(free[names[i].substr(0, names[i].find('.'))]);
    for (size_t size : sizes[i])
      lines += ' ' + std::to_string(size);
    lines += '\n';
  }
  write_file("sizes.txt", lines);
}

int run_cmdstan(int argc, const char* argv[]);

}  // namespace stanserve
