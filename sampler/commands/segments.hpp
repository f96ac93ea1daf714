// Advances chains a segment at a time: load a checkpoint, iterate, add the draws to a file, save a checkpoint.
//
// Each line of standard input is one segment, as JSON (stanserve_worker.chains.segments).
#pragma once
#include <rapidjson/document.h>

#include <chrono>
#include <set>
#include <stan/io/empty_var_context.hpp>

#include "chain/chain.hpp"
#include "model/threads.hpp"
#include "search.hpp"

namespace stanserve {

using json = rapidjson::Value;

template <typename Number>
std::vector<Number> numbers(const json& list) {
  std::vector<Number> found;
  for (const json& each : list.GetArray())
    found.push_back(each.GetDouble());
  return found;
}

inline chain_settings read_chain_settings(const json& given, const std::vector<variable>& variables) {
  const json& sampler = given["sampler"];
  const json& warmup = sampler["warmup"];
  return {given["seed"].GetUint(),
          given["stream"].GetUint(),
          given["thin"].GetInt64(),
          given["saves_warmup"].GetBool(),
          {sampler["algorithm"].GetString(), sampler["metric"].GetString(), sampler["adapts"].GetBool(),
           sampler["adapt_delta"].GetDouble(), sampler["step_size"].GetDouble(),
           sampler["integration_time"].GetDouble(), sampler["max_treedepth"].GetInt(),
           warmup.IsNull() ? std::nullopt : std::optional(warmup.GetInt64()), numbers<int64_t>(sampler["refits"]),
           numbers<int64_t>(sampler["windows"]), sampler["may_lengthen_step"].GetBool(), variables,
           sampler["may_swing"].GetBool()}};
}

inline chain_start read_start(const json& given) {
  std::unique_ptr<stan::io::var_context> inits = std::make_unique<stan::io::empty_var_context>();
  if (!given["inits_file"].IsNull())
    inits.reset(new auto(read_values(given["inits_file"].GetString())));
  return {given["radius"].GetDouble(), std::move(inits),
          given["opposite"].IsNull() ? std::nullopt : std::optional(given["opposite"].GetUint()),
          {numbers<double>(given["inv_metric"]), numbers<double>(given["scales"]), numbers<double>(given["directions"]),
           numbers<double>(given["stretches"]), numbers<double>(given["hierarchy"])}};
}

// Returns rows of a variable, one that it follows, and whether that is its scale. Variables go by their places.
inline std::set<std::array<int, 3>> links_between(const chain& run, const std::vector<variable>& variables) {
  constexpr size_t most = 200;  // Keeps an event within what the worker reads.
  std::vector<int> owners;
  for (size_t place = 0; place < variables.size(); ++place)
    owners.insert(owners.end(), variables[place].size, place);
  std::set<std::array<int, 3>> links;
  for (const dependence& each : run.dependences())
    if (links.size() < most)
      links.insert({owners[each.member], owners[each.parent], each.is_scale});
  return links;
}

inline event& describe_progress(event& report, const chain& run) {
  const tally& counts = run.counts;
  report.number("iteration", run.iteration).number("gradients", run.gradients);
  report.number("divergences", counts.divergences).number("treedepth_hits", counts.treedepth_hits);
  report.number("rough", counts.rough).number("ebfmi", counts.energy_jumps / counts.energy_squares);
  report.number("irreversible_steps", counts.irreversible_steps);
  report.number("swings", run.swings.taken).number("wild_swings", run.swings.wild);
  report.number("step_size", run.step_size).number("failed_draws", counts.failed_draws);
  report.number("warmup_seconds", run.warmup_seconds).number("sampling_seconds", run.sampling_seconds);
  report.text("last_rejection", run.density.last_rejection).text("first_failure", run.first_failure);
  if (const window_report* seen = run.last_window())
    report.object("window", {{"log_density", seen->log_density}, {"rise", seen->rise}, {"spread", seen->spread},
                             {"log_volume", seen->log_volume}, {"gain", seen->gain}, {"ess", seen->ess},
                             {"draws", seen->draws}, {"rank", seen->rank}});
  return report;
}

// The clock decides only where a segment ends, which changes no draw.
inline void run_segment(const model_base& model, const std::vector<std::string>& outputs,
                        const std::vector<variable>& variables, const json& segment, std::FILE* events) {
  auto now = [] { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); };
  const double began = now();
  threads::use(segment["threads"].GetUint());
  const chain_settings settings = read_chain_settings(segment["chain"], variables);
  std::vector<std::string> columns = chain::statistic_names(settings.sampler.algorithm);
  const size_t width = columns.size() + outputs.size();
  if (segment["describes"].GetBool()) {
    columns.insert(columns.end(), outputs.begin(), outputs.end());
    write_sizes(model);
    write_header(columns);
    event("described").send(events);
  }

  const bool resumes = segment["start"].IsNull();
  chain run = resumes ? chain(model, settings, read_file(segment["load"].GetString()))
                      : chain(model, settings, read_start(segment["start"]));
  // A large checkpoint lengthens the segment, so that loading and saving take under a hundredth of its time.
  const double seconds = std::max(segment["seconds"].GetDouble(), resumes ? 2 * 100 * (now() - began) : 0);
  slab_writer output(segment["draws"].GetString(), width);
  double last = now();
  const int64_t until = segment["until"].GetInt64();
  const uint64_t most_gradients = segment["most_gradients"].GetUint64();
  while (run.iteration < until && run.gradients < most_gradients) {
    double& spent = run.is_warming_up() ? run.warmup_seconds : run.sampling_seconds;
    run.advance(output, width);
    double before = std::exchange(last, now());
    spent += last - before;
    if (last > began + seconds)
      break;
  }
  output.flush();
  write_file(segment["save"].GetString(), checkpoint::save(run));
  event report("advanced");
  describe_progress(report, run).table("links", links_between(run, variables)).send(events);
}

inline int serve_segments(const arguments& given) {
  std::FILE* events = fdopen(given.number("events"), "w");
  threads::parts = given.number("parts");
  const model_base& model = load_model(given.at("file"), given.number("seed"));
  std::vector<std::string> outputs;
  model.constrained_param_names(outputs, true, true);
  const std::vector<variable> variables = free_variables(model);
  char* line = nullptr;
  for (size_t room = 0; getline(&line, &room, stdin) > 0;) {
    rapidjson::Document segment;
    segment.Parse<rapidjson::kParseFullPrecisionFlag>(line);
    try {
      if (segment.HasMember("search"))
        run_search(model, outputs.size(), variables, segment["search"], events);
      else
        run_segment(model, outputs, variables, segment, events);
    } catch (const failure& error) {
      event("failed").text("cause", error.cause).text("message", error.what()).send(events);
    }
  }
  std::cout.flush();
  std::_Exit(EXIT_SUCCESS);  // Idle threads need no orderly end.
}

}  // namespace stanserve
