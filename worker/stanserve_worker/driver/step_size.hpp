// Tunes the step size by stochastic approximation of its logarithm.
#pragma once
#include "sampler.hpp"

namespace stanserve {

class step_size_tuner {
 public:
  double step_size;

  step_size_tuner(double step_size, double wanted_acceptance) : step_size(step_size), wanted_(wanted_acceptance) {}

  void learn(const transition& done) {
    // The rejection rate goes as the square of the step size, which makes this Newton's step for its logarithm.
    double change = (done.acceptance - wanted_) / (2 * (1 - wanted_));
    // The steps shrink only while the corrections alternate (Kesten's rule), so a poor start is soon left behind.
    bool is_rising = change > 0;
    weight_ += is_rising != std::exchange(was_rising_, is_rising) ? 1.5 : 0;
    step_size *= std::exp(std::max(change / weight_, -1.0));
  }

  // Follows a new metric, which makes the posterior `stiffening` times as stiff and improves the fit `gain` times.
  void follow(double stiffening, double gain) {
    step_size /= stiffening;
    double doubt = std::abs(std::log(gain));
    weight_ = std::max(1.0, 1 / (1 / weight_ + doubt * doubt + 0.03));
  }

  void keep(checkpoint& state) {
    state.keep("step_size", step_size);
    state.keep("step_weight", weight_);
    state.keep("step_was_rising", was_rising_);
  }

 private:
  const double wanted_;
  double weight_ = 1;  // As how many iterations the present step size counts.
  bool was_rising_ = false;
};

}  // namespace stanserve
