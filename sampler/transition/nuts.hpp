// The no-U-turn sampler, with Stan's multinomial choice of the draw and Stan's tests for a turn.
//
// It works in whitened coordinates, starts from the gradient that it already has, and allocates nothing within a
// trajectory. After warmup, its steps are divided where the posterior is narrow.
#pragma once
#include <boost/random/uniform_01.hpp>

#include "divided.hpp"

namespace stanserve {

class nuts {
 public:
  nuts(const hamiltonian& system, generator& random) : system_(system), random_(random) {}

  // Replaces the current point with the next draw. Unless that must be exact, as it need not be in warmup, no step is
  // divided, and a chain that is still far from the posterior takes the highest point that it passes.
  transition step(point& current, double step_size, int max_depth, bool is_exact) {
    is_exact_ = is_exact;
    system_.launch(ends_[0], current, random_);
    initial_energy_ = ends_[0].energy;
    ends_[1] = ends_[0];
    whole_.first = whole_.last = whole_.sum = ends_[0].momentum;
    halves_.resize(std::max<size_t>(halves_.size(), max_depth));
    done_ = {current.log_density, 0, step_size, initial_energy_};
    points_ = 0;
    const double far_above = current.log_density + 0.5 * current.position.size() + rare_climb;
    highest_.log_density = far_above;
    double weight = 1;
    for (bool last_was_forward = true; done_.depth < max_depth;) {
      bool is_forward = uniform() > 0.5;
      if (is_forward != std::exchange(last_was_forward, is_forward))
        whole_.first.swap(whole_.last);
      added_weight_ = 0;
      if (!grow(ends_[is_forward], is_forward ? step_size : -step_size, done_.depth, added_))
        break;
      ++done_.depth;
      // Favouring the new half moves the chain further.
      if (added_weight_ > weight || uniform() * weight < added_weight_) {
        std::swap(current, candidate_);
        done_.energy = candidate_energy_;
      }
      weight += added_weight_;
      if (!join(whole_, added_, done_.depth == 1))
        break;
    }
    if (highest_.log_density > far_above)
      std::swap(current, highest_);
    done_.log_density = current.log_density;
    done_.acceptance /= points_;
    return done_;
  }

 private:
  static constexpr double divergent_error = 1000;  // The change of energy over a whole trajectory.
  // Within the posterior, a trajectory hardly ever climbs by this much more than half the number of parameters.
  static constexpr double rare_climb = 10;
  static constexpr double largest_log_weight = 600;  // Short of overflow. Only a chain far from the posterior nears it.

  // The momenta of a stretch of the trajectory, in the order that it was built.
  struct span {
    VectorXd first, last, sum;
  };

  const hamiltonian& system_;
  generator& random_;
  divided_steps divided_{4};
  particle ends_[2];
  span whole_, added_;
  std::vector<span> halves_;
  point highest_;    // Set only if it is far above the start.
  point candidate_;  // The draw from the half that is being added.
  double initial_energy_ = 0, candidate_energy_ = 0, added_weight_ = 0;
  transition done_;
  int points_ = 0;
  bool is_exact_ = false;

  double uniform() { return boost::random::uniform_01<double>()(random_); }

  // Returns false if the trajectory must end.
  bool move(particle& moving, double time) {
    auto leapfrog = [&](particle& own, double part) { system_.leapfrog(own, part); };
    if (is_exact_)
      return divided_.move(moving, time, done_, leapfrog);
    leapfrog(moving, time);
    ++done_.steps;
    return true;
  }

  // Takes 2^depth steps from one end. Returns false if they diverge or turn back on themselves.
  bool grow(particle& end, double time, int depth, span& built) {
    if (depth > 0) {
      span& second = halves_[depth];
      return grow(end, time, depth - 1, built) && grow(end, time, depth - 1, second) && join(built, second, depth == 1);
    }
    ++points_;
    if (!move(end, time))
      return false;
    double error = end.energy - initial_energy_;
    if (error > divergent_error) {
      done_.diverged = true;
      return false;
    }
    double weight = std::exp(std::min(-error, largest_log_weight));
    done_.acceptance += std::min(weight, 1.0);
    added_weight_ += weight;
    if (!is_exact_ && end.log_density > highest_.log_density)
      highest_ = end;
    if (weight == added_weight_ || uniform() * added_weight_ < weight) {
      candidate_ = end;
      candidate_energy_ = end.energy;
    }
    built.first = built.last = built.sum = end.momentum;
    return true;
  }

  // Extends `before` by `after`. Returns false if the whole turns back, or either with one step of the other does.
  static bool join(span& before, span& after, bool are_single_steps) {
    auto goes_on = [](const VectorXd& first, const VectorXd& last, const auto& sum) {
      return first.dot(sum) > 0 && last.dot(sum) > 0;
    };
    if (!are_single_steps && !(goes_on(before.first, after.first, before.sum + after.first)
                               && goes_on(before.last, after.last, after.sum + before.last)))
      return false;
    before.sum += after.sum;
    before.last.swap(after.last);
    return goes_on(before.first, before.last, before.sum);
  }
};

}  // namespace stanserve
