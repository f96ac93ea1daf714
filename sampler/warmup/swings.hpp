// Decides whether a chain takes swings in place of most NUTS transitions, and with how many steps.
#pragma once
#include "metric/fit.hpp"
#include "transition/swing.hpp"

namespace stanserve {

class swing_tuner {
 public:
  int steps = 0;  // None if the chain takes no swings.

  // Some iterations are still NUTS: in warmup to tune its steps, and later so that its checks see any trouble.
  bool is_due(int64_t iteration, bool is_warmup) const {
    return steps > 0 && iteration % (is_warmup ? period_in_warmup : period) != 0;
  }

  // Starts afresh under a new metric. Both sets of draws are whitened by it and centred, and the later are fairer.
  void follow(const draws& recent, const draws& later, double nuts_step_size) {
    // For a standard normal this is 0. In a swing, the energy's error is about its root times `error_factor`.
    const double misfit = (later.positions + later.gradients).squaredNorm() / (later.count() - 1);
    roughness_ = rejections_for_an_error * std::sqrt(misfit), weight_ = first_weight;
    const bool is_each_near = (recent.correlations().array() < -least_correlation).all();
    if (recent.count() < fewest_draws || (recent.count() >= fewest_to_judge_each && !is_each_near))
      roughness_ = INFINITY;
    choose(nuts_step_size);
  }

  void learn(const transition& done, double nuts_step_size) {
    const double loss = std::max(1 - done.acceptance, 1 - double(steps) / done.steps);  // A divided step is one too.
    const double seen = done.is_wild ? INFINITY : loss / swing::error_factor(steps);
    roughness_ += (seen - roughness_) / ++weight_;
    choose(nuts_step_size);
  }

  void fields(checkpoint& state) {
    state.field("swing_steps", steps);
    state.field("swing_roughness", roughness_);
    state.field("swing_weight", weight_);
  }

 private:
  static constexpr int period_in_warmup = 3, period = 17;  // A prime, so that thinning keeps some of each kind.
  static constexpr int fewest_draws = 12, fewest_to_judge_each = 30;
  // Between a coordinate and its gradient. With less, it has a long tail or a direction too wide for a swing.
  static constexpr double least_correlation = 0.5;
  static constexpr double rejections_for_an_error = 0.4;  // The rate, for each unit of a small normal error's sd.
  static constexpr double first_weight = 4;               // As how many swings the draws' misfit counts.
  static constexpr double most_rejections = 0.2;          // That still leaves most draws effective.
  static constexpr double most_of_nuts = 0.7;             // Of its steps. A smaller gain is not worth its checks.
  static constexpr int most_steps = 16;
  double roughness_ = 0, weight_ = 0;  // The rate of rejections over the `error_factor`, and its count of swings.

  void choose(double nuts_step_size) {
    const double most = most_of_nuts * M_PI / nuts_step_size;
    for (steps = 1; steps <= most && steps <= most_steps; ++steps)
      if (roughness_ * swing::error_factor(steps) <= most_rejections)
        return;
    steps = 0;
  }
};

}  // namespace stanserve
