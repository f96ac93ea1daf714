// CmdStan's own command, compiled with a few of the names that it uses pointed at our versions. It runs every
// method but sampling. Its samplers stay in, as the reference that the driver is tested against.
#include "model/prelude.hpp"
// The prelude must come first.
#include <stan/model/gradient.hpp>

#include "model/program.hpp"
// The rest builds on program.hpp.
#include "io/cmdstan_writer.hpp"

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

#define json_data own_json_data
#define new_model new_described_model
#include <cmdstan/command.hpp>
#undef new_model
#include "optimum.hpp"

static const stan::model::model_base* loaded_model;

stan::model::model_base& new_described_model(stan::io::var_context& data, unsigned int seed, std::ostream*) {
  auto& model = stanserve::load_model(data, seed);
  stanserve::write_sizes(model);
  loaded_model = &model;
  return model;
}

int stanserve::run_cmdstan(int argc, const char* argv[]) {
  arguments given(argc, argv);
  std::vector<double> optimum;
  written_point = given["method"] == "optimize" ? &optimum : nullptr;
  int status = cmdstan::command(argc, argv) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
  if (std::exchange(written_point, nullptr))
    check_mode(*loaded_model, optimum, given.number("jacobian"), given.number("iter"),
               stan::services::util::create_rng(given.number("seed"), given.number("id")));
  return status;
}
