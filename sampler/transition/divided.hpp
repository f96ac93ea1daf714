// Takes a step that changes the energy too much again in halves, quarters and so on, after the idea of WALNUTS
// (Bou-Rabee, Carpenter, Kleppe and Liu). That costs nothing where the posterior is smooth.
#pragma once
#include "hamiltonian.hpp"

namespace stanserve {

// What one iteration did.
struct transition {
  double log_density = 0, acceptance = 0, step_size = 0, energy = 0;
  int depth = 0, steps = 0;
  bool diverged = false;
  bool is_rough = false;  // Whether the integrator could barely follow the density, as before a divergence.
  bool is_irreversible = false;  // Whether the trajectory ended at a step that could not be retraced.
  bool is_swing = false, is_wild = false;  // See swing.hpp.
};

class divided_steps {
 public:
  explicit divided_steps(int most_parts) : most_parts_(most_parts) {}

  // Takes one step, in the fewest parts that keep the energy. Returns false if it diverges, or if the way back would
  // take fewer parts: a trajectory that cannot be retraced would bias the draws. `leapfrog` takes one part.
  template <typename Leapfrog>
  bool move(particle& moving, double time, transition& done, Leapfrog leapfrog) {
    auto keeps_energy = [&](particle& own, double whole, int parts) {
      double before = own.energy;
      for (int part = 0; part < parts && own.energy < INFINITY; ++part, ++done.steps)
        leapfrog(own, whole / parts);
      return std::abs(own.energy - before) <= tolerance;
    };
    origin_ = moving;
    int parts = 1;
    for (; !keeps_energy(moving, time, parts); parts *= 2) {
      if (parts == most_parts_) {
        done.is_rough = true;
        done.diverged = std::abs(moving.energy - origin_.energy) > divergent_error;
        if (done.diverged)
          return false;
        break;
      }
      moving = origin_;
    }
    for (int fewer = 1; fewer < parts; fewer *= 2) {
      returning_ = moving;
      if (keeps_energy(returning_, -time, fewer)) {
        done.is_irreversible = true;
        return false;
      }
    }
    return true;
  }

 private:
  // Changes of energy: the most for a step that is not divided further, and the least that makes a divergence of one
  // that cannot be.
  static constexpr double tolerance = 2, divergent_error = 10;
  const int most_parts_;
  particle origin_, returning_;
};

}  // namespace stanserve
