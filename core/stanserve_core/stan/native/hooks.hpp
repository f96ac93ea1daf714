// CmdStan's command, compiled with a few of the names that it uses pointed at our own versions.
#include <stan/io/json/json_data.hpp>
#include <stan/model/gradient.hpp>

#include "writer.hpp"

namespace stan::json {

// The sizes of the parameters that have no elements. JSON's `[]` cannot say that a matrix is 0 by 2.
inline std::map<std::string, std::vector<size_t>> empty_parameters;

// Stan's reader misplaces values in arrays of tuples, so each slot of a tuple arrives as a flat list
// of its own, with a list of its sizes. See stanserve_core.stan.tuples.
class flat_tuple_data : public json_data {
  using text = const std::string&;
  static bool is_slot(text name) { return name.find('.') != std::string::npos; }
  static std::string key(text name, text part = "values") {
    std::string flat = name;
    std::replace(flat.begin(), flat.end(), '.', '_');
    return is_slot(name) ? "stanserve" + std::to_string(name.find('.')) + "_" + flat + "_" + part : name;
  }

 public:
  using json_data::json_data;
  bool contains_i(text name) const override { return json_data::contains_i(key(name)); }
  bool contains_r(text name) const override { return json_data::contains_r(key(name)); }
  std::vector<int> vals_i(text name) const override { return json_data::vals_i(key(name)); }
  std::vector<double> vals_r(text name) const override { return json_data::vals_r(key(name)); }
  std::vector<std::complex<double>> vals_c(text name) const override { return json_data::vals_c(key(name)); }
  std::vector<size_t> dims_i(text name) const override { return dims_r(name); }
  std::vector<size_t> dims_r(text name) const override {
    if (empty_parameters.count(name) && contains_r(name) && vals_r(name).empty())
      return empty_parameters[name];
    if (!is_slot(name))
      return json_data::dims_r(name);
    std::vector<int> sizes = json_data::vals_i(key(name, "sizes"));
    return {sizes.begin(), sizes.end()};
  }
};

}  // namespace stan::json

namespace stan::model {

// Stan's version makes a new stream for the program's prints, which costs more than a small gradient.
template <>
inline void gradient(const model_base& model, const Eigen::VectorXd& at, double& value,
                     Eigen::VectorXd& slope, callbacks::logger& logger) {
  static std::stringstream printed;
  auto pass_on = [&] {
    if (printed.tellp() > 0) {
      logger.info(printed);
      printed.str("");
    }
  };
  try {
    math::gradient(model_functional<model_base>(model, &printed), at, value, slope);
  } catch (const std::exception&) {
    pass_on();
    throw;
  }
  pass_on();
}

}  // namespace stan::model

#define json_data flat_tuple_data
#define new_model new_described_model
#include <cmdstan/command.hpp>
#undef new_model
