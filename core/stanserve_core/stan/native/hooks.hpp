// CmdStan's command, compiled with a few of the names that it uses pointed at our own versions.
#include <charconv>
#include <cmdstan/file.hpp>
#include <locale>
#include <stan/io/json/json_data.hpp>
#include <stan/model/gradient.hpp>

namespace cmdstan::file {

// At 17 digits, writes the shortest text that reads back as the same double, without printf's cost.
struct exact_numbers : std::num_put<char> {
  iter_type do_put(iter_type out, std::ios_base& stream, char fill, double value) const override {
    if (stream.precision() != 17 || stream.width() != 0)
      return std::num_put<char>::do_put(out, stream, fill, value);
    char text[32];
    return std::copy(text, std::to_chars(text, text + sizeof text, value).ptr, out);
  }
};

inline std::unique_ptr<std::ofstream> create_exact(const std::string& name, int digits) {
  auto file = safe_create(name, digits);
  file->imbue(std::locale(std::locale::classic(), new exact_numbers));
  return file;
}

}  // namespace cmdstan::file

namespace stan::json {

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

namespace stan::math {

// Starting TBB takes a fifth of a small chain's time, and one chain of a sampler never calls it.
inline bool uses_tbb = true;
inline void init_threadpool_if_used(int threads) {
  if (uses_tbb)
    init_threadpool_tbb(threads);
}

}  // namespace stan::math

#define safe_create create_exact
#define json_data flat_tuple_data
#define init_threadpool_tbb init_threadpool_if_used
#define new_model new_described_model
#include <cmdstan/command.hpp>
#undef new_model
