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

// The coordinates of one of the program's parameters.
struct variable {
  int first, size;

  bool holds(int index) const { return index >= first && index < first + size; }
};

struct target {
  virtual size_t num_params_r() const = 0;  // Stan's samplers ask for the size by this name.
  // Throws std::domain_error where the model rejects the point.
  virtual void evaluate(const VectorXd& at, double& value, VectorXd& gradient) const = 0;

  // For a point far afield, where a model may fail in any way. The log density is then minus infinity.
  point visit(const VectorXd& at) const {
    point found{at};
    try {
      evaluate(at, found.log_density, found.gradient);
      if (std::isfinite(found.log_density) && found.gradient.allFinite() && at.allFinite())
        return found;
    } catch (const std::exception&) {
    }
    return {at, VectorXd::Zero(at.size()), -INFINITY};
  }
};

}  // namespace stanserve
