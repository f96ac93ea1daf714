// A change of variables, from those that the sampler moves in to the model's unconstrained ones.
#pragma once
#include <memory>

#include "io/checkpoint.hpp"

namespace stanserve {

// This one is the identity, which copies nothing. Others derive from it, and keep their results in members.
struct transform {
  virtual ~transform() = default;
  virtual VectorXd from_model(const VectorXd& position) const { return position; }
  // Returns the model's position, and adds the log of the Jacobian's determinant to `log_density`.
  virtual const VectorXd& to_model(const VectorXd& position, double& log_density) { return position; }
  // Turns the model's gradient, where `to_model` last led, into the sampler's, with that of the log Jacobian added.
  virtual void pull_back(const VectorXd& position, VectorXd& gradient) {}
  virtual void fields(checkpoint&) {}
};

// A model's density in the sampler's variables.
struct transformed final : target {
  const target& model;
  std::unique_ptr<transform> change;

  transformed(const target& model, std::unique_ptr<transform> change) : model(model), change(std::move(change)) {}
  size_t num_params_r() const override { return model.num_params_r(); }

  void evaluate(const VectorXd& at, double& value, VectorXd& gradient) const override {
    double log_jacobian = 0;
    model.evaluate(change->to_model(at, log_jacobian), value, gradient);
    value += log_jacobian;
    change->pull_back(at, gradient);
  }
};

}  // namespace stanserve
