// What a chain needs of a sampler, whether that is one of Stan's or our own.
#pragma once
#include <boost/random/mixmax.hpp>
#include <memory>
#include <optional>
#include <vector>

#include "checkpoint.hpp"

namespace stanserve {

using generator = boost::random::mixmax;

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
};

// A metric that the request gives. Stan's are `inv_metric` alone, and a low-rank one is the other three.
struct given_metric {
  std::vector<double> inv_metric, scales, directions, stretches;
};

// The log density on the unconstrained scale.
struct target {
  virtual size_t num_params_r() const = 0;
  // Throws std::domain_error where the model rejects the point.
  virtual void evaluate(const VectorXd& at, double& value, VectorXd& gradient) const = 0;
};

// What one iteration did.
struct transition {
  double log_density = 0, acceptance = 0, step_size = 0, energy = 0;
  int depth = 0, steps = 0;
  bool diverged = false;
  bool is_rough = false;  // Whether the integrator could barely follow the density, as before a divergence.
  bool is_irreversible = false;  // Whether the trajectory ended at a step that could not be retraced.
};

// What a window of warmup showed, by the names of stanserve_worker.chains.events.Window.
struct window_report {
  double log_density, rise, spread, log_volume, gain, ess, draws, rank;
};

struct sampler {
  virtual ~sampler() = default;
  virtual void start(const VectorXd& position, const given_metric&) = 0;
  // Runs the iteration with this number, from 0, and adapts if it is one of warmup.
  virtual transition step(int64_t iteration) = 0;
  virtual const VectorXd& position() const = 0;
  virtual void keep(checkpoint&) = 0;
  virtual const window_report* last_window() const { return nullptr; }
};

// In own_sampler.cpp.
std::unique_ptr<sampler> make_own_sampler(const target&, generator&, const sampler_settings&);

}  // namespace stanserve
