// Runs a program's transformed parameters and generated quantities on given draws.
//
// CmdStan's own version gives all chains one random stream, ties it to the seed of transformed data,
// and leaves out transformed parameters. Here draws.bin holds the parameters, as rows of doubles, and
// keep.txt names the variables wanted.
#pragma once
#include <set>
#include <stan/services/util/create_rng.hpp>

#include "model/program.hpp"

namespace stanserve {

inline void replay_draws(const model_base& model, stan::rng_t random, size_t draws, size_t refresh) {
  std::vector<std::string> parameters, columns;
  model.constrained_param_names(parameters, false, false);
  model.constrained_param_names(columns, true, true);
  std::ifstream given("draws.bin", std::ios::binary | std::ios::ate), keep("keep.txt");
  if (size_t(given.tellg()) != draws * parameters.size() * sizeof(double))
    throw std::invalid_argument("the parameters have other sizes than in the fit");
  given.seekg(0);

  std::set<std::string> wanted{std::istream_iterator<std::string>(keep), {}};
  std::vector<size_t> kept;
  std::vector<std::string> names;
  for (size_t i = 0; i < columns.size(); ++i)
    if (wanted.count(variable_of(columns[i]))) {
      names.push_back(columns[i]);
      kept.push_back(i);
    }
  write_header(names);
  write_file("output.bin", "");
  slab_writer output("output.bin", names.size());

  std::vector<double> constrained(parameters.size()), unconstrained, values, row(kept.size());
  std::vector<int> unused;
  for (size_t draw = 0; draw < draws; ++draw) {
    if (draw % refresh == 0)
      std::cout << "Iteration: " << draw + 1 << " / " << draws << " [" << 100 * draw / draws
                << "%]  (Sampling)" << std::endl;
    given.read(reinterpret_cast<char*>(constrained.data()), constrained.size() * sizeof(double));
    model.unconstrain_array(constrained, unconstrained, &std::cout);
    std::stringstream printed;
    std::string failure;
    try {
      model.write_array(random, unconstrained, unused, values, true, true, &printed);
    } catch (const std::domain_error& error) {
      failure = error.what();
    }
    for (const std::string& lines : {printed.str(), failure})
      if (!lines.empty())
        std::cout << lines << std::endl;
    for (size_t i = 0; i < kept.size(); ++i)
      row[i] = values[kept[i]];
    output.add(row.data(), row.size());
  }
  output.flush();
}

inline int replay(const arguments& given) {
  const model_base& model = load_model(given.at("file"), given.number("data_seed"));
  write_sizes(model);
  try {
    auto random = stan::services::util::create_rng(given.number("seed"), given.number("stream"));
    replay_draws(model, random, given.number("draws"), given.number("refresh"));
  } catch (const std::logic_error& error) {
    exit_with(error, data_refused);
  }
  return EXIT_SUCCESS;
}

}  // namespace stanserve
