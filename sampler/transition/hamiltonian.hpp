// Hamilton's equations for a density and a metric, in whitened coordinates.
#pragma once
#include <boost/random/mixmax.hpp>
#include <boost/random/normal_distribution.hpp>

#include "metric/metric.hpp"

namespace stanserve {

using generator = boost::random::mixmax;

struct particle : point {
  VectorXd momentum, force;  // Both whitened.
  double energy;             // Infinite where the density or its gradient is not finite.
};

struct hamiltonian {
  const target& density;
  const metric& shape;

  void evaluate(point& at) const {
    try {
      density.evaluate(at.position, at.log_density, at.gradient);
    } catch (const std::domain_error&) {
      at.log_density = -INFINITY;
    }
  }

  // Puts the particle at a point, with a fresh momentum.
  void launch(particle& moving, const point& from, generator& random) const {
    static_cast<point&>(moving) = from;
    moving.momentum.resize(from.position.size());
    for (double& each : moving.momentum)
      each = boost::random::normal_distribution<double>()(random);
    shape.whiten_gradient(from.gradient, moving.force);
    moving.energy = 0.5 * moving.momentum.squaredNorm() - from.log_density;
  }

  void leapfrog(particle& moving, double time) const { leapfrog(moving, 0.5 * time, time); }

  // The force acts for the time `kick` both before and after the particle moves for the time `drift`.
  void leapfrog(particle& moving, double kick, double drift) const {
    moving.momentum += kick * moving.force;
    shape.move(moving.position, moving.momentum, drift);
    evaluate(moving);
    shape.whiten_gradient(moving.gradient, moving.force);
    moving.momentum += kick * moving.force;
    double energy = 0.5 * moving.momentum.squaredNorm() - moving.log_density;
    moving.energy = std::isfinite(energy) ? energy : INFINITY;
  }
};

}  // namespace stanserve
