// A change of variables that moves many coordinates at once. Layers lie between a hierarchy's blocks and the model.
#pragma once
#include "io/settings.hpp"

namespace stanserve {

struct layer {
  virtual ~layer() = default;
  // Also adds the log of the Jacobian's determinant to `log_density`.
  virtual void to_model(VectorXd& x, double& log_density) const = 0;
  virtual void from_model(VectorXd& x) const = 0;
  // Where `to_model` last led, turns the model's gradient into the sampler's, with that of the log Jacobian added.
  virtual void pull_back(VectorXd& gradient) const = 0;
  // Undoes `pull_back`.
  virtual void push_on(VectorXd& gradient) const = 0;
  // Adds itself to a hierarchy's list of numbers (transform/listing.hpp).
  virtual void list(std::vector<double>& numbers) const = 0;
  virtual std::vector<dependence> dependences() const { return {}; }
};

inline void append(std::vector<double>& numbers, const MatrixXd& values) {
  numbers.insert(numbers.end(), values.data(), values.data() + values.size());
}

}  // namespace stanserve
