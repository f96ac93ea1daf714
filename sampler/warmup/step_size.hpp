// Tunes the step size by stochastic approximation of its logarithm.
#pragma once
#include "io/settings.hpp"
#include "transition/hamiltonian.hpp"

namespace stanserve {

// Beyond this, squares overflow. Only a density that never falls away takes a chain so far.
constexpr double widest_scale = 1e100;

class step_size_tuner {
 public:
  double step_size;

  step_size_tuner(double step_size, double wanted_acceptance) : step_size(step_size), wanted_(wanted_acceptance) {}

  // Doubles or halves the step size until one step is about as likely to be accepted as not.
  void search(const hamiltonian& system, const point& from, generator& random) {
    auto is_short = [&, moving = particle()]() mutable {
      system.launch(moving, from, random);
      double before = moving.energy;
      system.leapfrog(moving, step_size);
      return moving.energy - before < even_error;
    };
    bool was_short = is_short();
    do {
      step_size *= was_short ? 2 : 0.5;
      if (step_size > widest_scale)
        throw failure("improper", "The density is flat.");
      if (step_size == 0)
        throw failure("step_size", "No step is small enough.");
    } while (is_short() == was_short);
    step_size /= was_short ? 2 : 1;
  }

  void learn(double acceptance) {
    // The rejection rate goes as the square of the step size, which makes this Newton's step for its logarithm.
    double change = (acceptance - wanted_) / (2 * (1 - wanted_));
    // The steps shrink only while the corrections alternate (Kesten's rule), so a poor start is soon left behind.
    bool is_rising = change > 0;
    weight_ += is_rising != std::exchange(was_rising_, is_rising) ? weight_a_turn : 0;
    step_size *= std::exp(std::max(change / weight_, -1.0));
    if (!(step_size > smallest_step))
      throw failure("step_size", "The step size has shrunk to nothing.");
  }

  // Follows a new metric, which makes the posterior `stiffening` times as stiff and improves the fit `gain` times.
  void follow(double stiffening, double gain) {
    step_size /= stiffening;
    double doubt = std::abs(std::log(gain));
    weight_ = std::max(1.0, 1 / (1 / weight_ + doubt * doubt + least_doubt));
  }

  void fields(checkpoint& state) {
    state.field("step_size", step_size);
    state.field("step_weight", weight_);
    state.field("step_was_rising", was_rising_);
  }

 private:
  static constexpr double even_error = 0.5;        // A rise in energy that is accepted 6 times in 10.
  static constexpr double smallest_step = 1e-300;  // Just above underflow.
  static constexpr double weight_a_turn = 1.5;     // Near the best step, corrections turn about every other iteration.
  static constexpr double least_doubt = 0.03;      // After any new metric, the step counts as 33 iterations at most.
  const double wanted_;
  double weight_ = 1;  // As how many iterations the present step size counts.
  bool was_rising_ = false;
};

}  // namespace stanserve
