// A fixed basis in which the elements of a variable are independent, whatever the value of their scale.
//
// Given the rest, a smooth, a spline or a latent process has the precision t^-2 Q + W, or I + t^2 W if it is written
// non-centred. One basis makes both terms diagonal, so in it a block (transform/block.hpp) is exact.
#pragma once
#include <memory>

#include "layer.hpp"
#include "transform/proposal.hpp"

namespace stanserve {

class rotation final : public layer {
 public:
  static constexpr int tag = -1;
  static constexpr int largest = 200;  // Each gradient takes four operations for each cell of the basis.

  rotation(int first, const MatrixXd& basis) : first_(first), basis_(basis) {}
  bool is_invertible() const { return std::isfinite(log_volume_) && inverse_.allFinite(); }

  void to_model(VectorXd& x, double& log_density) const override { turn(basis_, x), log_density += log_volume_; }
  void from_model(VectorXd& x) const override { turn(inverse_, x); }
  void pull_back(VectorXd& gradient) const override { turn(basis_.transpose(), gradient); }
  void push_on(VectorXd& gradient) const override { turn(inverse_.transpose(), gradient); }

  void list(std::vector<double>& numbers) const override {
    numbers.insert(numbers.end(), {tag, 1.0 * first_, 1.0 * basis_.rows()});
    append(numbers, basis_);
  }

 private:
  const int first_;
  const MatrixXd basis_;
  const Eigen::PartialPivLU<MatrixXd> factored_{basis_};
  const MatrixXd inverse_ = factored_.inverse();
  const double log_volume_ = factored_.matrixLU().diagonal().array().abs().log().sum();
  mutable VectorXd turned_;

  template <typename Matrix>
  void turn(const Matrix& by, VectorXd& values) const {
    turned_.noalias() = by * values.segment(first_, by.cols());
    values.segment(first_, by.cols()) = turned_;
  }
};

// Measures a variable's precision matrix at two values of a scale, by finite differences.
class rotation_search {
 public:
  rotation_search(const target& model, const history& seen, const variable& owner, int scale)
      : model_(model), owner_(owner), sds_(owner.size), places_{seen.middle()} {
    for (int j = 0; j < owner.size; ++j)
      sds_[j] = spread(seen.positions.col(owner.first + j));
    places_[1] = places_[0] + VectorXd::Unit(places_[0].size(), scale);
    for (int side : {0, 1})
      slopes_[side] = probe(model, places_[side]);
  }

  // Whether one element's precision follows the scale, and couples it to others.
  bool is_promising() const {
    constexpr double least_coupling = 0.3, least_change = 0.01;  // As shares of the element's own precision.
    const int j = owner_.size / 2;
    const VectorXd usual = precisions(0, j), change = precisions(1, j) - usual;
    auto couples = [&](const VectorXd& it) { return it.norm() > std::hypot(1, least_coupling) * std::abs(it[j]); };
    return std::abs(change[j]) > least_change * usual[j] && (couples(usual) || couples(change));
  }

  // A non-centred variable needs an orthonormal basis, which leaves its prior standard. Returns null if there is none.
  std::shared_ptr<rotation> find(bool is_centred) const {
    const MatrixXd usual = precisions(0);
    const Eigen::LLT<MatrixXd> root(is_centred ? usual : MatrixXd(sds_.cwiseAbs2().asDiagonal()));
    const MatrixXd whitening = root.matrixU().solve(MatrixXd::Identity(owner_.size, owner_.size));
    const MatrixXd other = whitening.transpose() * (is_centred ? precisions(1) : usual) * whitening;
    if (root.info() != Eigen::Success || !other.allFinite())
      return {};
    const MatrixXd axes = Eigen::SelfAdjointEigenSolver<MatrixXd>(other).eigenvectors();
    auto found = std::make_shared<rotation>(owner_.first, sds_.asDiagonal() * whitening * axes);
    return found->is_invertible() ? found : nullptr;
  }

 private:
  const target& model_;
  const variable owner_;
  VectorXd sds_, places_[2], slopes_[2];

  // These are in units of the sds.
  VectorXd precisions(int side, int j) const {
    VectorXd moved = places_[side];
    moved[owner_.first + j] += nudge * sds_[j];
    return (slopes_[side] - probe(model_, moved)).segment(owner_.first, owner_.size).cwiseProduct(sds_) / nudge;
  }

  MatrixXd precisions(int side) const {
    MatrixXd found(owner_.size, owner_.size);
    for (int j = 0; j < owner_.size; ++j)
      found.col(j) = precisions(side, j);
    return (found + found.transpose()) / 2;
  }
};

}  // namespace stanserve
