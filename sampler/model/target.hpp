// A log density and its gradient: all that the other parts know of a model.
#pragma once
#include <stan/math/prim/fun/Eigen.hpp>

namespace stanserve {

using Eigen::MatrixXd;
using Eigen::VectorXd;

struct point {
  VectorXd position, gradient;
  double log_density = 0;
};

struct target {
  virtual size_t num_params_r() const = 0;  // Stan's samplers ask for the size by this name.
  // Throws std::domain_error where the model rejects the point.
  virtual void evaluate(const VectorXd& at, double& value, VectorXd& gradient) const = 0;
};

}  // namespace stanserve
