// A transition for a posterior that is nearly normal: a quarter of a pendulum's swing, and then a Metropolis test.
//
// For a standard normal, a quarter of a period turns the momentum into the position, which is an independent draw.
// These leapfrog steps kick for tan(h/2) and drift for sin(h), in place of h/2 and h, so they follow a standard normal
// exactly, however long they are and wherever its centre is. Only what is not normal changes the energy, and one step
// or a few can do where NUTS takes 3 to 30. Like any leapfrog steps they can be retraced and keep volume, so the draws
// are exact for every density.
#pragma once
#include <boost/random/uniform_01.hpp>

#include "divided.hpp"

namespace stanserve {

class swing {
 public:
  swing(const hamiltonian& system, generator& random) : system_(system), random_(random) {}

  // The energy's error is in proportion to this.
  static double error_factor(int steps) { return std::pow(std::tan(angle / steps / 2), 2); }

  // Replaces the current point with the next draw.
  transition step(point& current, int steps) {
    system_.launch(moving_, current, random_);
    const double before = moving_.energy;
    auto leapfrog = [&](particle& own, double part) { system_.leapfrog(own, std::tan(part / 2), std::sin(part)); };
    transition trip;
    bool has_arrived = true;
    for (int count = 0; count < steps && has_arrived; ++count)
      has_arrived = divided_.move(moving_, angle / steps, trip, leapfrog);
    // Its steps are far longer than NUTS's, so their trouble says that swings do not suit, and no more.
    transition done;
    done.steps = trip.steps, done.is_swing = true, done.is_wild = trip.is_rough;
    done.acceptance = has_arrived ? std::exp(std::min(before - moving_.energy, 0.0)) : 0;
    const bool is_accepted = boost::random::uniform_01<double>()(random_) < done.acceptance;
    if (is_accepted)
      std::swap<point>(current, moving_);
    done.energy = is_accepted ? moving_.energy : before, done.log_density = current.log_density;
    return done;
  }

 private:
  // A little over a quarter. Draws then fall on alternate sides, and their squares are still all but independent.
  static constexpr double angle = 1.8;
  const hamiltonian& system_;
  generator& random_;
  divided_steps divided_{8};
  particle moving_;
};

}  // namespace stanserve
