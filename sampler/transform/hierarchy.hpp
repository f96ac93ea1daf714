// The change of variables from those that the sampler moves in to the model's unconstrained ones.
//
// It is triangular: a member depends only on coordinates that come before it, or that are no members. So it is exact
// whatever its coefficients are, and they only decide how well the sampler mixes.
// Any layers then take it the rest of the way.
#pragma once
#include <memory>

#include "block.hpp"
#include "layer/layer.hpp"

namespace stanserve {

class hierarchy {
 public:
  std::vector<block> blocks;
  std::vector<std::shared_ptr<const layer>> layers;  // The last is next to the model.

  size_t parts() const { return blocks.size() + layers.size(); }

  // Returns the model's position, and adds the log of the Jacobian's determinant to `log_density`.
  const VectorXd& to_model(const VectorXd& position, double& log_density) const {
    if (parts() == 0)
      return position;
    x_ = position;
    weights_.clear(), conditionals_.clear();
    double volume = 1;  // A logarithm for each member would double the cost.
    for (const block& each : blocks) {
      const weights& by = weights_.emplace_back(each.law.given(x_));
      for (const member& one : each.members) {
        const conditional& at = conditionals_.emplace_back(one.given(by, x_));
        x_[one.index] = at.mean + at.sd * position[one.index];
        volume *= at.sd;
        if (volume > largest_volume || volume < 1 / largest_volume)
          log_density += std::log(std::exchange(volume, 1));
      }
    }
    log_density += std::log(volume);
    if (layers.empty())
      return x_;
    layered_ = x_;
    for (const auto& each : layers)
      each->to_model(layered_, log_density);
    return layered_;
  }

  // Turns the model's gradient, where `to_model` last led, into the sampler's, with that of the log Jacobian added.
  void pull_back(VectorXd& gradient) const {
    for (size_t place = layers.size(); place-- > 0;)
      layers[place]->pull_back(gradient);
    auto at = conditionals_.rbegin();
    for (size_t place = blocks.size(); place-- > 0;) {
      const block& each = blocks[place];
      for (auto one = each.members.rbegin(); one != each.members.rend(); ++one, ++at) {
        one->pass_on(each.law, weights_[place], *at, x_[one->index], gradient[one->index], 1, gradient);
        gradient[one->index] *= at->sd;
      }
    }
  }

  VectorXd from_model(VectorXd x) const {
    for (size_t place = layers.size(); place-- > 0;)
      layers[place]->from_model(x);
    VectorXd position = x;
    for (const block& each : blocks) {
      const weights by = each.law.given(x);
      for (const member& one : each.members) {
        conditional at = one.given(by, x);
        position[one.index] = (x[one.index] - at.mean) / at.sd;
      }
    }
    return position;
  }

  // These two carry a point across with its density and gradient, without asking the model.
  point from_model(point at) const {
    at.position = from_model(at.position);
    to_model(at.position, at.log_density);
    pull_back(at.gradient);
    return at;
  }

  point to_model(point at) const {
    double log_jacobian = 0;
    at.position = to_model(at.position, log_jacobian);
    at.log_density -= log_jacobian;
    auto known = conditionals_.begin();
    for (size_t place = 0; place < blocks.size(); ++place)
      for (const member& one : blocks[place].members) {
        double slope = at.gradient[one.index] /= known->sd;
        one.pass_on(blocks[place].law, weights_[place], *known++, x_[one.index], slope, -1, at.gradient);
      }
    for (const auto& each : layers)
      each->push_on(at.gradient);
    return at;
  }

  // The scales, and the parents in the priors' locations.
  std::vector<dependence> dependences() const {
    std::vector<dependence> found;
    for (const block& each : blocks)
      for (const member& one : each.members) {
        found.push_back({one.index, each.law.scale, true});
        if (each.law.is_tied())
          found.push_back({one.index, each.law.correlation, true});
        for (const term& link : one.terms)
          if (link.prior != 0)
            found.push_back({one.index, link.parent, false});
      }
    for (const auto& each : layers)
      for (const dependence& link : each->dependences())
        found.push_back(link);
    return found;
  }

 private:
  static constexpr double largest_volume = 1e100;  // Leaves room for one more factor before overflow.
  // As `to_model` last found them.
  mutable VectorXd x_, layered_;
  mutable std::vector<weights> weights_;
  mutable std::vector<conditional> conditionals_;
};

// A model's density in the sampler's variables.
struct transformed final : target {
  const target& model;
  hierarchy change;

  explicit transformed(const target& model) : model(model) {}
  size_t num_params_r() const override { return model.num_params_r(); }

  void evaluate(const VectorXd& at, double& value, VectorXd& gradient) const override {
    double log_jacobian = 0;
    model.evaluate(change.to_model(at, log_jacobian), value, gradient);
    value += log_jacobian;
    change.pull_back(gradient);
  }
};

}  // namespace stanserve
