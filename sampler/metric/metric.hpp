// A diagonal metric with a few directions stretched or shrunk, whose cost and memory are linear in the parameters.
//
// The sampler moves in whitened coordinates y, in which the posterior should be close to a standard normal:
//   x = scales * (y + directions (stretches - 1) directions' y)
#pragma once
#include "io/checkpoint.hpp"

namespace stanserve {

struct metric {
  VectorXd scales;
  MatrixXd directions;  // Orthonormal columns.
  VectorXd stretches;

  explicit metric(const VectorXd& scales) : scales(scales), directions(scales.size(), 0) {}

  Eigen::Index rank() const { return stretches.size(); }
  double log_volume() const { return scales.array().log().sum() + stretches.array().log().sum(); }

  // Adds to the position a whitened velocity, held for some time.
  void move(VectorXd& position, const VectorXd& velocity, double time) const {
    if (rank() == 0) {
      position += time * scales.cwiseProduct(velocity);
      return;
    }
    stretched_ = velocity;
    stretch(stretched_);
    position += time * scales.cwiseProduct(stretched_);
  }

  void whiten_gradient(const VectorXd& gradient, VectorXd& whitened) const {
    whitened = scales.cwiseProduct(gradient);
    if (rank() > 0)
      stretch(whitened);
  }

  // These two take a draw in each column.
  MatrixXd whitened_positions(const MatrixXd& positions) const {
    return stretched(scales.cwiseInverse().asDiagonal() * positions, stretches.cwiseInverse());
  }
  MatrixXd whitened_gradients(const MatrixXd& gradients) const {
    return stretched(scales.asDiagonal() * gradients, stretches);
  }

  void fields(checkpoint& state) {
    state.field("scales", scales);
    state.columns("directions", directions);
    stretches.resize(directions.cols());
    state.field("stretches", stretches);
  }

 private:
  mutable VectorXd stretched_, along_;  // Reused, so that a step allocates nothing.

  void stretch(VectorXd& vector) const {
    along_.noalias() = directions.transpose() * vector;
    along_.array() *= stretches.array() - 1;
    vector.noalias() += directions * along_;
  }

  MatrixXd stretched(MatrixXd columns, const VectorXd& by) const {
    if (rank() > 0)
      columns += directions * ((by.array() - 1).matrix().asDiagonal() * (directions.transpose() * columns));
    return columns;
  }
};

}  // namespace stanserve
