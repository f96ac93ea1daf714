// What the worker tells a sampler, and what it hears back.
#pragma once
#include <optional>
#include <stdexcept>
#include <vector>

#include "model/target.hpp"

namespace stanserve {

// A failure that the worker explains to the user. The causes are listed in stanserve_worker.chains.events.
struct failure : std::runtime_error {
  const char* cause;
  failure(const char* cause, const std::string& message) : std::runtime_error(message), cause(cause) {}
};

// The fields of stanserve_worker.chains.segments.SamplerSettings.
struct sampler_settings {
  std::string algorithm, metric;
  bool adapts;
  double adapt_delta, step_size, integration_time;
  int max_treedepth;
  std::optional<int64_t> warmup;  // Unknown until the worker has seen the warmup settle.
  std::vector<int64_t> refits, windows;
  bool may_lengthen_step;
  std::vector<variable> variables;  // From the program, in order.
  bool may_swing = false;

  bool is_warmup(int64_t iteration) const { return !warmup || iteration < *warmup; }
};

// A metric that the request gives. Stan's are `inv_metric` alone, and a low-rank one is the others.
struct given_metric {
  std::vector<double> inv_metric, scales, directions, stretches, hierarchy;
};

// That a coordinate is sampled relative to another, which is its scale or part of its location.
struct dependence {
  int member, parent;
  bool is_scale;
};

// What a window of warmup showed, by the names of stanserve_worker.chains.events.Window.
struct window_report {
  double log_density, rise, spread, log_volume, gain, ess, draws, rank;
};

}  // namespace stanserve
