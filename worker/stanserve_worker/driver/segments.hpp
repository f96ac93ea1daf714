// Advances chains a segment at a time: load a checkpoint, iterate, add the draws to a file, save a checkpoint.
//
// Each line of standard input is one segment, as JSON (stanserve_worker.chains.segments). Events go out as lines of
// JSON on a descriptor of their own (stanserve_worker.chains.events), apart from whatever the program prints.
#pragma once
#include <rapidjson/document.h>
#include <rapidjson/writer.h>

#include <chrono>

#include "chain.hpp"
#include "threads.hpp"

namespace stanserve {

using json = rapidjson::Value;

class event {
 public:
  explicit event(const char* kind) {
    writer_.StartObject();
    text("event", kind);
  }

  event& number(const char* name, double value) {
    writer_.Key(name);
    writer_.Double(value);
    return *this;
  }

  event& text(const char* name, const std::string& value) {
    writer_.Key(name);
    writer_.String(value.data(), std::min<size_t>(value.size(), 2000));
    return *this;
  }

  void window(const window_report& report) {
    writer_.Key("window");
    writer_.StartObject();
    number("log_density", report.log_density).number("rise", report.rise).number("spread", report.spread);
    number("log_volume", report.log_volume).number("gain", report.gain).number("ess", report.ess);
    number("draws", report.draws).number("rank", report.rank);
    writer_.EndObject();
  }

  // The console is flushed first, so that the worker can tell which chain its lines belong to.
  void send(std::FILE* channel) {
    writer_.EndObject();
    std::cout.flush();
    std::fprintf(channel, "%s\n", line_.GetString());
    std::fflush(channel);
  }

 private:
  rapidjson::StringBuffer line_;
  rapidjson::Writer<rapidjson::StringBuffer, rapidjson::UTF8<>, rapidjson::UTF8<>, rapidjson::CrtAllocator,
                    rapidjson::kWriteNanAndInfFlag>
      writer_{line_};
};

template <typename Number>
std::vector<Number> numbers(const json& list) {
  std::vector<Number> found;
  for (const json& each : list.GetArray())
    found.push_back(each.GetDouble());
  return found;
}

inline chain_settings read_chain_settings(const json& given) {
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
           numbers<int64_t>(sampler["windows"])}};
}

inline void start_chain(chain& started, const json& start) {
  given_metric metric{numbers<double>(start["inv_metric"]), numbers<double>(start["scales"]),
                      numbers<double>(start["directions"]), numbers<double>(start["stretches"])};
  double radius = start["radius"].GetDouble();
  started.seed();
  if (!start["opposite"].IsNull() && started.start_opposite(start["opposite"].GetUint(), radius, metric))
    return;
  if (start["inits_file"].IsNull())
    started.start(stan::io::empty_var_context(), radius, metric);
  else
    started.start(read_values(start["inits_file"].GetString()), radius, metric);
}

inline void resume_chain(chain& resumed, const char* path) {
  std::ostringstream saved;
  saved << std::ifstream(path, std::ios::binary).rdbuf();
  checkpoint state(saved.str());
  resumed.keep(state);
}

inline event& describe_progress(event& report, const chain& run) {
  const tally& counts = run.counts;
  report.number("iteration", run.iteration).number("gradients", gradients_evaluated);
  report.number("divergences", counts.divergences).number("treedepth_hits", counts.treedepth_hits);
  report.number("rough", counts.rough).number("ebfmi", counts.energy_jumps / counts.energy_squares);
  report.number("irreversible_steps", counts.irreversible_steps);
  report.number("step_size", run.step_size).number("failed_draws", counts.failed_draws);
  report.number("warmup_seconds", run.warmup_seconds).number("sampling_seconds", run.sampling_seconds);
  report.text("last_rejection", run.last_rejection).text("first_failure", run.first_failure);
  if (const window_report* window = run.last_window())
    report.window(*window);
  return report;
}

// The clock decides only where a segment ends, which changes no draw.
inline void run_segment(const model_base& model, const std::vector<std::string>& outputs, const json& segment,
                        std::FILE* events) {
  auto now = [] { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); };
  const double began = now();
  threads::use(segment["threads"].GetUint());
  const chain_settings settings = read_chain_settings(segment["chain"]);
  chain run(model, settings);
  std::vector<std::string> columns = run.statistic_names();
  const size_t width = columns.size() + outputs.size();
  if (segment["describes"].GetBool()) {
    columns.insert(columns.end(), outputs.begin(), outputs.end());
    write_sizes(model);
    write_header(columns);
    event("described").send(events);
  }

  // A large checkpoint lengthens the segment, so that loading and saving take under a hundredth of its time.
  double seconds = segment["seconds"].GetDouble();
  if (segment["start"].IsNull()) {
    resume_chain(run, segment["load"].GetString());
    seconds = std::max(seconds, 200 * (now() - began));
  } else {
    start_chain(run, segment["start"]);
  }
  slab_writer output(segment["draws"].GetString(), width);
  double last = now();
  const int64_t until = segment["until"].GetInt64();
  const uint64_t most_gradients = segment["most_gradients"].GetUint64();
  while (run.iteration < until && gradients_evaluated < most_gradients) {
    double& spent = run.is_warming_up() ? run.warmup_seconds : run.sampling_seconds;
    run.advance(output, width);
    double before = std::exchange(last, now());
    spent += last - before;
    if (last > began + seconds)
      break;
  }
  output.flush();
  checkpoint state;
  run.keep(state);
  write_file(segment["save"].GetString(), state.content);
  event report("advanced");
  describe_progress(report, run).send(events);
}

inline int serve_segments(const arguments& given) {
  std::FILE* events = fdopen(given.number("events"), "w");
  threads::parts = given.number("parts");
  const model_base& model = load_model(given.at("file"), given.number("seed"));
  std::vector<std::string> outputs;
  model.constrained_param_names(outputs, true, true);
  char* line = nullptr;
  for (size_t room = 0; getline(&line, &room, stdin) > 0;) {
    rapidjson::Document segment;
    segment.Parse<rapidjson::kParseFullPrecisionFlag>(line);
    try {
      run_segment(model, outputs, segment, events);
    } catch (const failure& error) {
      event("failed").text("cause", error.cause).text("message", error.what()).send(events);
    }
  }
  std::cout.flush();
  std::_Exit(EXIT_SUCCESS);  // Idle threads need no orderly end.
}

}  // namespace stanserve
