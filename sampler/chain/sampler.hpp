// What a chain needs of a sampler, whether that is one of Stan's or our own.
#pragma once
#include <memory>

#include "io/settings.hpp"
#include "transition/nuts.hpp"

namespace stanserve {

// Positions and log densities are the model's, on its unconstrained scale.
struct sampler {
  virtual ~sampler() = default;
  virtual void start(const VectorXd& position, const given_metric&) = 0;
  // Runs the iteration with this number, from 0, and adapts if it is one of warmup.
  virtual transition step(int64_t iteration) = 0;
  virtual const VectorXd& position() const = 0;  // After a step.
  virtual void fields(checkpoint&) = 0;
  virtual const window_report* last_window() const { return nullptr; }
  virtual std::vector<dependence> dependences() const { return {}; }
};

// In own_sampler.cpp.
std::unique_ptr<sampler> make_own_sampler(const target&, generator&, const sampler_settings&);

}  // namespace stanserve
