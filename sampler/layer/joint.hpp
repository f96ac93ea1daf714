// Effects whose scale is a matrix: a group's correlated effects, or one effect with a local scale, as in a horseshoe.
//
// A group's effects are r = m + A z, for standard normal z. A is diag(scales) times the Cholesky factor of the
// correlations, times any local scale. The program's parameters are r if it is written centred, and otherwise z.
// The data's log density is taken to be h'(r - m) - (r - m)' W (r - m) / 2, with m and h linear in the parents. So z
// has the precision I + A'WA = R R', and the sampler moves in e = R'z - R^-1 A'h, which is then standard normal.
#pragma once
#include <memory>

#include "layer.hpp"

namespace stanserve {

struct joint_effects {
  static constexpr int tag = -2, largest = 8;
  int first, size, groups;  // The first coordinate of the effects, and how many each group has.
  bool is_by_group, is_centred;
  int scales, locals;             // The first coordinates of their logarithms; -1 if there are no local ones.
  std::vector<int> correlations;  // The inverse tanh of the partial ones, below the diagonal and row by row.
  std::vector<int> parents;
  MatrixXd locations, pulls;  // For m and h: a row for each effect, by group; a column for 1 and then for each parent.
  MatrixXd roots;             // Of each group's W, side by side.

  int index(int group, int k) const { return first + (is_by_group ? group * size + k : k * groups + group); }
  double local(const VectorXd& x, int group) const { return locals < 0 ? 1 : std::exp(x[locals + group]); }

  // The coordinates that A depends on, but for the local ones.
  std::vector<int> shape() const {
    std::vector<int> found = correlations;
    for (int effect = 0; effect < size; ++effect)
      found.push_back(scales + effect);
    return found;
  }

  // Returns A without the local scale.
  template <typename Matrix = MatrixXd>
  Matrix factor(const VectorXd& x) const {
    Matrix found = Matrix::Zero(size, size);
    for (int i = 0, place = 0; i < size; ++i) {
      double left = std::exp(x[scales + i]);
      for (int j = 0; j < i; ++j) {
        const double angle = x[correlations[place++]];
        found(i, j) = left * std::tanh(angle), left /= std::cosh(angle);
      }
      found(i, i) = left;
    }
    return found;
  }
};

// With a size that is known to the compiler, a group takes a fraction of the time.
template <int Size>
class joint_layer final : public layer, joint_effects {
  static constexpr int room = Size == Eigen::Dynamic ? largest : Size;
  using square = Eigen::Matrix<double, Size, Size, Eigen::DontAlign, room, room>;
  using column = Eigen::Matrix<double, Size, 1, Eigen::DontAlign, room, 1>;

 public:
  explicit joint_layer(const joint_effects& effects) : joint_effects(effects), groups_(groups) {
    for (int g = 0; g < groups; ++g)
      groups_[g].W = roots.middleCols(g * size, size) * roots.middleCols(g * size, size).transpose();
  }

  void to_model(VectorXd& x, double& log_density) const override {
    prepare(x);
    for (int g = 0; g < groups; ++g) {
      group& at = groups_[g];
      at.u = at.v + gather(x, g);
      at.z = at.T.transpose().lazyProduct(at.u);
      scatter(is_centred ? column(part(m_, g) + at.local * A_.lazyProduct(at.z)) : at.z, x, g);
      log_density += std::log(at.T.diagonal().prod() * (is_centred ? (at.local * A_.diagonal()).prod() : 1));
    }
  }

  void from_model(VectorXd& x) const override {
    prepare(x);
    const square undo = inverted(A_);
    for (int g = 0; g < groups; ++g) {
      const group& at = groups_[g];
      const column own = gather(x, g), z = is_centred ? column(undo.lazyProduct(own - part(m_, g)) / at.local) : own;
      scatter(inverted(at.T).transpose().lazyProduct(z) - at.v, x, g);
    }
  }

  void pull_back(VectorXd& gradient) const override { carry(gradient, 1); }
  void push_on(VectorXd& gradient) const override { carry(gradient, -1); }

  void list(std::vector<double>& numbers) const override {
    numbers.insert(numbers.end(), {tag, 1.0 * first, 1.0 * size, 1.0 * groups, 1.0 * is_by_group, 1.0 * is_centred,
                                   1.0 * scales, locals + 1.0});
    numbers.insert(numbers.end(), correlations.begin(), correlations.end());
    numbers.push_back(parents.size());
    numbers.insert(numbers.end(), parents.begin(), parents.end());
    append(numbers, locations), append(numbers, pulls), append(numbers, roots);
  }

  std::vector<dependence> dependences() const override {
    std::vector<dependence> found;
    for (int each : shape())
      found.push_back({first, each, true});
    if (locals >= 0)
      found.push_back({first, locals, true});
    for (size_t place = 0; place < parents.size(); ++place)
      if (!locations.col(place + 1).isZero(0))
        found.push_back({first, parents[place], false});
    return found;
  }

 private:
  // All but W are as `to_model` last found them.
  struct group {
    square W, WA, T;  // T is the inverse of R.
    column v, u, z;   // v = T A'h, and u = v + e.
    double local;
  };
  mutable std::vector<group> groups_;
  mutable square A_;
  mutable VectorXd given_, angles_, m_, h_, by_m_, by_h_;

  column part(const VectorXd& all, int g) const { return column::Map(all.data() + g * size, size); }
  column gather(const VectorXd& x, int g) const {
    return column::NullaryExpr(size, [&](Eigen::Index effect) { return x[index(g, effect)]; });
  }
  void scatter(const column& values, VectorXd& x, int g) const {
    for (int effect = 0; effect < values.size(); ++effect)
      x[index(g, effect)] = values[effect];
  }

  static square inverted(const square& lower) {
    square found = square::Zero(lower.rows(), lower.rows());
    for (int i = 0; i < lower.rows(); ++i) {
      found(i, i) = 1 / lower(i, i);
      for (int j = 0; j < i; ++j)
        for (int k = j; k < i; ++k)
          found(i, j) -= found(i, i) * lower(i, k) * found(k, j);
    }
    return found;
  }

  // Returns the Cholesky factor of the identity plus a matrix, below the diagonal. No pivot of that is less than 1.
  static square factored(square R) {
    for (int i = 0; i < R.rows(); ++i)
      for (int j = 0; j <= i; ++j) {
        for (int k = 0; k < j; ++k)
          R(i, j) -= R(i, k) * R(j, k);
        R(i, j) = i == j ? std::sqrt(1 + std::max(R(i, i), 0.0)) : R(i, j) / R(j, j);
      }
    return R;
  }

  // Finds all that does not depend on the effects themselves.
  void prepare(const VectorXd& x) const {
    A_ = factor<square>(x);
    given_.setOnes(1 + parents.size()), angles_.resize(correlations.size());
    for (size_t place = 0; place < parents.size(); ++place)
      given_[1 + place] = x[parents[place]];
    for (size_t place = 0; place < correlations.size(); ++place)
      angles_[place] = x[correlations[place]];
    h_.noalias() = pulls * given_;
    if (is_centred)
      m_.noalias() = locations * given_;
    for (int g = 0; g < groups; ++g) {
      group& at = groups_[g];
      const square A = (at.local = local(x, g)) * A_;
      at.WA = at.W.lazyProduct(A);
      at.T = inverted(factored(A.transpose().lazyProduct(at.WA)));
      at.v = at.T.lazyProduct(column(A.transpose().lazyProduct(part(h_, g))));
    }
  }

  // With a sign of -1, the effects' gradients are the sampler's already, and what they passed on is taken back.
  void carry(VectorXd& gradient, double sign) const {
    by_m_.resize(size * groups), by_h_.resize(size * groups);
    square by_factor = square::Zero(size, size);
    for (int g = 0; g < groups; ++g) {
      const group& at = groups_[g];
      const square A = at.local * A_;
      column by_x = gather(gradient, g), by_e = by_x;
      if (sign > 0) {
        by_e = at.T.lazyProduct(is_centred ? column(A.transpose().lazyProduct(by_x)) : by_x);
      } else {
        by_x = inverted(at.T).lazyProduct(by_e);
        by_x = is_centred ? column(inverted(A).transpose().lazyProduct(by_x)) : by_x;
      }
      scatter(sign > 0 ? by_e : by_x, gradient, g);

      // Back through the Cholesky factor: the derivative by the precision is -T'ST / 2.
      square S(size, size);
      for (int i = 0; i < S.rows(); ++i)
        for (int j = 0; j <= i; ++j)
          S(i, j) = S(j, i) = at.u[i] * by_e[j] + by_e[i] * at.v[j] + (i == j);
      const column by_b = at.T.transpose().lazyProduct(by_e);
      const square by_precision = at.T.transpose().lazyProduct(square(S.lazyProduct(at.T)));
      square by_A = part(h_, g).lazyProduct(by_b.transpose()) - at.WA.lazyProduct(by_precision);
      if (is_centred)
        by_A += by_x.lazyProduct(at.z.transpose()), by_A.diagonal() += A.diagonal().cwiseInverse();
      by_factor += at.local * by_A;
      if (locals >= 0)
        gradient[locals + g] += sign * by_A.cwiseProduct(A).sum();
      column::Map(by_m_.data() + g * size, size) = by_x;
      column::Map(by_h_.data() + g * size, size) = A.lazyProduct(by_b);
    }
    for (size_t place = 1; place <= parents.size(); ++place) {
      const double through_m = is_centred ? locations.col(place).dot(by_m_) : 0;
      gradient[parents[place - 1]] += sign * (pulls.col(place).dot(by_h_) + through_m);
    }
    pass_to_shape(sign * by_factor, gradient);
  }

  // Back through `factor`, from the end of each row.
  void pass_to_shape(const square& by_A, VectorXd& gradient) const {
    for (int i = 0; i < size; ++i) {
      double later = by_A(i, i) * A_(i, i), left = A_(i, i);
      for (int j = i - 1, place = i * (i - 1) / 2 + j; j >= 0; --j, --place) {
        const double stretch = std::cosh(angles_[place]);
        gradient[correlations[place]] += by_A(i, j) * left / stretch - std::tanh(angles_[place]) * later;
        later += by_A(i, j) * A_(i, j), left *= stretch;
      }
      gradient[scales + i] += later;
    }
  }
};

inline std::shared_ptr<layer> layer_of(const joint_effects& effects) {
  switch (effects.size) {
    case 1:
      return std::make_shared<joint_layer<1>>(effects);
    case 2:
      return std::make_shared<joint_layer<2>>(effects);
    case 3:
      return std::make_shared<joint_layer<3>>(effects);
    case 4:
      return std::make_shared<joint_layer<4>>(effects);
    default:
      return std::make_shared<joint_layer<Eigen::Dynamic>>(effects);
  }
}

}  // namespace stanserve
