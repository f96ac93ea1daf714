// Finds joint effects: the variables' sizes suggest them, and a few gradients show whether the program has them.
//
// If it does, then neither the prior's locations nor the data's gradient by r change when A changes and r does not.
#pragma once
#include <optional>

#include "joint.hpp"
#include "transform/proposal.hpp"

namespace stanserve {

// Returns the ways to read a variable as joint effects whose shape includes one of the possible scales.
inline std::vector<joint_effects> possible_joints(const variable& owner, const std::vector<variable>& variables,
                                                  const std::vector<int>& possible_scales) {
  constexpr int fewest_groups = 4;
  std::vector<joint_effects> found;
  auto add = [&](joint_effects effects) {
    const std::vector<int> shape = effects.shape();
    if (std::find_first_of(shape.begin(), shape.end(), possible_scales.begin(), possible_scales.end()) != shape.end())
      for (bool is_centred : {false, true})
        effects.is_centred = is_centred, found.push_back(effects);
  };
  for (const variable& scales : variables) {
    const int size = scales.size, groups = owner.size / size;
    if (size > joint_effects::largest || owner.size % size || groups < fewest_groups)
      continue;
    for (const variable& other : variables) {
      if (size == 1 && other.size == groups && other.first != owner.first)
        add({owner.first, 1, groups, true, false, scales.first, other.first});
      if (other.size != size * (size - 1) / 2 || other.first == scales.first || other.first == owner.first)
        continue;
      std::vector<int> by_row, by_column;  // The orders of a cholesky_factor_corr, and of a corr_matrix.
      for (int i = 1; i < size; ++i)
        for (int j = 0; j < i; ++j) {
          by_row.push_back(other.first + by_row.size());
          by_column.push_back(other.first + j * (2 * size - j - 3) / 2 + i - 1);
        }
      for (bool is_by_group : {true, false}) {
        add({owner.first, size, groups, is_by_group, false, scales.first, -1, by_row});
        if (by_column != by_row)
          add({owner.first, size, groups, is_by_group, false, scales.first, -1, by_column});
      }
    }
  }
  return found;
}

class joint_fit {
 public:
  joint_fit(const target& model, const history& seen, const joint_effects& guess)
      : model_(model), seen_(seen), effects_(guess) {}

  bool is_in_program() const {
    VectorXd moved = middle_;
    double change = 0.2;
    for (int index : effects_.shape())
      moved[index] += change *= -1.05;
    for (int g = 0; g < effects_.groups && effects_.locals >= 0; ++g)
      moved[effects_.locals + g] += 0.1 * (1 + g % 3);
    const reading there = read(with_effects(moved, effects_at(middle_)));
    const MatrixXd prior = data_slopes(middle_, VectorXd::Zero(middle_.size()), here_.locations);
    const double steepness = here_.slopes.norm() + effects_.is_centred * prior.norm();  // There may be no data.
    const double distance = (effects_at(middle_) - here_.locations).norm();
    return (there.slopes - here_.slopes).norm() < exact_error * steepness
           && (there.locations - here_.locations).norm() < exact_error * distance;
  }

  // Any of the `shared` coordinates may be a parent.
  std::optional<joint_effects> complete(const std::vector<int>& shared) {
    measure_precisions();
    const MatrixXd r = effects_at(middle_);
    const std::vector<int> shape = effects_.shape();
    std::vector<reading> terms;
    for (int parent : shared) {
      auto is_among = [&](int first) { return first >= 0 && parent >= first && parent < first + r.size(); };
      if (std::count(shape.begin(), shape.end(), parent) || is_among(effects_.first) || is_among(effects_.locals))
        continue;
      const double sd = spread(seen_.positions.col(parent));
      const reading moved = read(middle_ + nudge * sd * VectorXd::Unit(middle_.size(), parent));
      reading term{(moved.locations - here_.locations) / nudge, (moved.slopes - here_.slopes) / nudge};
      if (term.locations.norm() < 1e-6 * spreads_.norm())
        term.locations.setZero();
      term.slopes -= weighted(term.locations);
      if (term.locations.any() || term.slopes.cwiseProduct(spreads_).norm() > least_pull * std::sqrt(r.size())) {
        effects_.parents.push_back(parent);
        terms.push_back({term.locations / sd, term.slopes / sd});
      }
    }

    MatrixXd &locations = effects_.locations, &pulls = effects_.pulls;
    locations.resize(r.size(), 1 + terms.size()), pulls.resize(r.size(), 1 + terms.size());
    locations.col(0) = here_.locations.reshaped(), pulls.col(0).setZero();
    for (size_t place = 0; place < terms.size(); ++place) {
      locations.col(1 + place) = terms[place].locations.reshaped();
      pulls.col(1 + place) = terms[place].slopes.reshaped();
      locations.col(0) -= middle_[effects_.parents[place]] * locations.col(1 + place);
    }
    add_mean_pull();
    return (locations + pulls).allFinite() && effects_.roots.allFinite() ? std::optional(effects_) : std::nullopt;
  }

 private:
  static constexpr double exact_error = 1e-5;  // As a share.
  static constexpr double least_pull = 0.03;   // In sds of the effects, for one of a parent.
  static constexpr int most_colours = 64;      // Of effects with local scales. Any more are nudged together.

  // With a column for each group: m, and the data's gradient by r.
  struct reading {
    MatrixXd locations, slopes;
  };

  const target& model_;
  const history& seen_;
  joint_effects effects_;
  const int size_ = effects_.size, groups_ = effects_.groups;
  const VectorXd middle_ = seen_.middle();
  const reading here_ = read(middle_);
  MatrixXd spreads_;  // Of r, among the draws.

  MatrixXd gathered(const VectorXd& x) const {
    return MatrixXd::NullaryExpr(size_, groups_, [&](int effect, int g) { return x[effects_.index(g, effect)]; });
  }

  // Returns each group's column times A, A', or with a negative power, the inverse of one of them.
  MatrixXd scaled(const VectorXd& x, MatrixXd columns, int power, bool is_transposed = false) const {
    MatrixXd A = effects_.factor(x);
    if (power < 0)
      A = A.inverse().eval();
    for (int g = 0; g < groups_; ++g)
      columns.col(g) *= std::pow(effects_.local(x, g), power);
    return (is_transposed ? MatrixXd(A.transpose()) : A) * columns;
  }

  MatrixXd effects_at(const VectorXd& x) const { return effects_.is_centred ? gathered(x) : scaled(x, gathered(x), 1); }

  VectorXd with_effects(VectorXd x, const MatrixXd& r) const {
    const MatrixXd own = effects_.is_centred ? r : scaled(x, r, -1);
    for (int g = 0; g < groups_; ++g)
      for (int effect = 0; effect < size_; ++effect)
        x[effects_.index(g, effect)] = own(effect, g);
    return x;
  }

  // Returns the data's gradient by r, from the whole gradient.
  MatrixXd data_slopes(const VectorXd& x, const VectorXd& gradient, const MatrixXd& locations) const {
    if (effects_.is_centred)
      return gathered(gradient) + scaled(x, scaled(x, gathered(x) - locations, -1), -1, true);
    return scaled(x, gathered(gradient) + gathered(x), -1, true);
  }

  // A centred prior's gradient is what changes with its scales, and it points to the locations.
  reading read(const VectorXd& x) const {
    const VectorXd gradient = probe(model_, x);
    MatrixXd locations = MatrixXd::Zero(size_, groups_);
    if (effects_.is_centred) {
      VectorXd wider = x;
      wider.segment(effects_.scales, size_).array() += 1;
      const MatrixXd prior = gathered(gradient - probe(model_, wider)) / (1 - std::exp(-2));
      locations = gathered(x) + scaled(x, scaled(x, prior, 1, true), 1);
    }
    return {locations, data_slopes(x, gradient, locations)};
  }

  // Groups share no data, so all can be nudged at once. A regression's coefficients do.
  void measure_precisions() {
    const MatrixXd r = effects_at(middle_);
    spreads_.setZero(size_, groups_);
    for (const auto& draw : seen_.positions.rowwise())
      spreads_ += (effects_at(draw.transpose()) - r).cwiseAbs2() / seen_.positions.rows();
    spreads_ = spreads_.cwiseSqrt();
    MatrixXd& found = effects_.roots = MatrixXd(size_, size_ * groups_);
    const int colours = effects_.locals < 0 ? 1 : std::min(groups_, most_colours);
    for (int effect = 0; effect < size_; ++effect)
      for (int colour = 0; colour < colours; ++colour) {
        const double step = nudge * spreads_.row(effect).mean();
        MatrixXd moved = r;
        for (int g = colour; g < groups_; g += colours)
          moved(effect, g) += step;
        const VectorXd at = with_effects(middle_, moved);
        const MatrixXd fall = here_.slopes - data_slopes(at, probe(model_, at), here_.locations);
        for (int g = colour; g < groups_; g += colours)
          found.col(g * size_ + effect) = fall.col(g) / step;
      }
    for (int g = 0; g < groups_; ++g) {
      auto own = found.middleCols(g * size_, size_);
      const Eigen::SelfAdjointEigenSolver<MatrixXd> axes((own + own.transpose()) / 2);
      own = axes.eigenvectors() * axes.eigenvalues().cwiseAbs().cwiseSqrt().asDiagonal();
    }
  }

  // Returns each group's column times its W.
  MatrixXd weighted(MatrixXd columns) const {
    for (int g = 0; g < groups_; ++g) {
      const auto root = effects_.roots.middleCols(g * size_, size_);
      columns.col(g) = root.lazyProduct(root.transpose().lazyProduct(columns.col(g)).eval());
    }
    return columns;
  }

  // Sets the constant of h from the draws, which averages over whatever the data's term leaves out.
  void add_mean_pull() {
    VectorXd given = VectorXd::Ones(effects_.pulls.cols()), missing = VectorXd::Zero(size_ * groups_);
    for (Eigen::Index i = 0; i < seen_.positions.rows(); ++i) {
      const VectorXd x = seen_.positions.row(i), gradient = seen_.gradients.row(i);
      given.tail(effects_.parents.size()) = x(effects_.parents);
      const VectorXd flat = effects_.locations * given;
      const MatrixXd m = MatrixXd::Map(flat.data(), size_, groups_);
      const MatrixXd h = data_slopes(x, gradient, m) + weighted(effects_at(x) - m);
      missing += VectorXd::Map(h.data(), h.size()) - effects_.pulls * given;
    }
    effects_.pulls.col(0) += missing / seen_.positions.rows();
  }
};

}  // namespace stanserve
