// What the search for a hierarchy works on, and what its two ways of looking return.
#pragma once
#include "block.hpp"

namespace stanserve {

using Eigen::ArrayXd;

constexpr double nudge = 0.01;  // In sds: the step of a finite difference.

inline ArrayXd deviations(const ArrayXd& values) { return values - values.mean(); }
inline double spread(const ArrayXd& values) { return std::sqrt(deviations(values).square().mean()); }

// Draws and their gradients in the model's variables, one in each row.
struct history {
  MatrixXd positions, gradients;

  VectorXd middle() const { return positions.colwise().mean(); }
  VectorXd sds() const {
    return VectorXd::NullaryExpr(positions.cols(), [&](Eigen::Index index) { return spread(positions.col(index)); });
  }
};

// Members of one variable with their priors alone. In place of its share, each has its prior's precision.
struct proposal : block {
  variable owner;
  bool is_rough = false;  // Whether the prior followed its law only far from the draws, as a normal one would not.
};

// Returns the gradient at a point where the chain may never come, so whatever goes wrong only means that it is unknown.
inline VectorXd probe(const target& model, const VectorXd& at) {
  point found;
  try {
    model.evaluate(at, found.log_density, found.gradient);
    return found.gradient;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception&) {
    return VectorXd::Constant(at.size(), NAN);
  }
}

}  // namespace stanserve
