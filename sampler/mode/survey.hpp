// Looks for a mode that a fit's draws have missed, by climbing from starts far away from them.
//
// A peak only suggests where to look, since the density of a funnel is highest where it has no mass. What decides is
// the mass of the region around the peak, against the share of the draws that lie in it. That mass is estimated from
// below, so a poor approximation can hide a mode but does not invent one.
#pragma once
#include <optional>
#include <random>

#include "steps.hpp"

namespace stanserve {

// A density that may be asked about any point, however absurd.
struct terrain {
  static constexpr int whole = -1;
  mutable double spent = 0;  // In gradients near the draws. One far away may count as many.
  // Returns the log density or one of its hidden terms, and minus infinity wherever there is none to be had.
  virtual point visit(const VectorXd& at, int term = whole) const = 0;
  // Numbers a few terms that the density computes at this point and then all but ignores, as a mixture does a far
  // component. Such a term leaves no trace in the density outside its own basin, but its slope points there.
  virtual std::vector<int> hidden_terms(const VectorXd& at) const { return {}; }
  // Whether the density's own arithmetic keeps each coordinate of the point to within its tolerance. Where a scale is
  // 1e-15, effects round to their mean and escape their prior.
  virtual bool resolves(const VectorXd& at, const VectorXd& tolerances) const { return true; }
};

struct missed_mode {
  point peak;
  double share;  // Of the posterior: about the least that it holds.
};

class survey {
 public:
  // Up to so many parameters, a whole covariance and a whole Hessian cost little beside the fit.
  static constexpr int most_dense = 100;

  // `draws` has one in each column.
  survey(const terrain& density, const MatrixXd& draws, const VectorXd& log_densities,
         const std::vector<variable>& variables, uint32_t seed)
      : density_(density), draws_(draws), heights_(log_densities), variables_(variables), random_(seed) {
    sds_ = (draws.colwise() - centre_).rowwise().norm() / std::sqrt(count_ - 1.0);
    if (size_ > most_dense || count_ < 4 * size_)
      return;
    MatrixXd scaled = sds_.cwiseInverse().asDiagonal() * (draws.colwise() - centre_);
    Eigen::LLT<MatrixXd> factored(scaled * scaled.transpose() / (count_ - 1.0));
    if (factored.info() == Eigen::Success)
      root_ = factored.matrixL();
  }

  // Begins no climb once so many gradients are spent.
  std::optional<missed_mode> find(double gradients) {
    if (!(sds_.minCoeff() > 0 && sds_.allFinite()))
      return {};
    allowed_ = gradients, longest_climb_ = std::clamp(gradients / 8, 50.0, 300.0);
    for (int term : density_.hidden_terms(draws_.col(0)))
      if (auto found = density_.spent < term_share * gradients ? try_term(term) : std::nullopt)
        return found;
    // The two kinds of start share the gradients, so that long climbs of one do not crowd out the other.
    double axis_lead = 0;
    for (int starts = 0, axes = 0; density_.spent < gradients;) {
      const bool has_starts = starts < most_starts, has_axes = axes < most_starts * size_;
      if (!has_starts && !has_axes)
        break;
      const bool is_axis = has_axes && (axis_lead <= 0 || !has_starts);
      const auto [move, axis] = is_axis ? axis_move(axes++) : std::pair{wide_move(starts++), -1};
      const double before = density_.spent;
      // Each start has an opposite, so that one of the two is on the side of any other mode.
      for (double sign : {1, -1})
        if (auto found = is_axis ? try_axis(axis, sign * move) : try_point(start_at(centre_, sign * move)))
          return found;
      axis_lead += (is_axis ? 1 : -1) * (density_.spent - before);
    }
    return {};
  }

 private:
  static constexpr int most_starts = 60;       // Pairs, for each axis. Their distances are then about 5% apart.
  static constexpr double term_share = 0.25;   // Of the gradients. A mixture of data hides a term for each row.
  static constexpr double nearest = 3;         // In standard deviations of the draws, which cover what is closer.
  static constexpr double near_reach = 60;     // Most starts are within this, since a narrow mode has a small basin.
  static constexpr double far_reach = 1e4;     // A mode as wide as the draws' own is found from anywhere on its side.
  static constexpr double settled = 0.01;      // The rise that is left when a climb ends.
  static constexpr size_t remembered = 8;      // Steps, by L-BFGS.
  static constexpr int trials = 32;            // Points from which a mass is estimated.
  static constexpr double least_mass = 0.02;   // Against the draws' own. A mode with less is let be.
  static constexpr double shortfall = 5;       // How many times too few the draws in a region must be.
  static constexpr double least_curve = 1e-8;  // Against the draws'. What is flatter is a plateau, and has no volume.
  static constexpr double grain = 1e-3;        // Rounding, in standard deviations, that cannot distort a mass.
  static constexpr double short_step = 0.02;   // Of a mode's width. A kink within it changes the density by little.
  static constexpr size_t checked = 8;         // Points of a mode at which the program's arithmetic is tested.
  const terrain& density_;
  const MatrixXd& draws_;
  const VectorXd& heights_;
  const std::vector<variable>& variables_;
  std::mt19937_64 random_;
  const int size_ = draws_.rows(), count_ = draws_.cols();
  const VectorXd centre_ = draws_.rowwise().mean();
  VectorXd sds_;
  MatrixXd root_;  // The Cholesky factor of the draws' correlations, or empty if they are not estimated.
  double allowed_ = 0, longest_climb_ = 0;  // In gradients.
  std::vector<VectorXd> weighed_;  // Peaks that were found wanting.
  std::optional<VectorXd> home_;   // The draws' own peak, once it has been needed.

  // In whitened coordinates the draws are about standard normal.
  VectorXd whiten(const VectorXd& move) const {
    VectorXd scaled = move.cwiseQuotient(sds_);
    return root_.size() ? VectorXd(root_.triangularView<Eigen::Lower>().solve(scaled)) : scaled;
  }
  VectorXd unwhiten(const VectorXd& move) const { return sds_.cwiseProduct(root_.size() ? root_ * move : move); }
  VectorXd whiten_gradient(const VectorXd& gradient) const {
    VectorXd scaled = sds_.cwiseProduct(gradient);
    return root_.size() ? VectorXd(root_.transpose() * scaled) : scaled;
  }

  VectorXd noise() {
    std::normal_distribution<double> normal;
    return VectorXd::NullaryExpr(size_, [&] { return normal(random_); });
  }

  // Multiples of the golden ratio spread evenly over a range of distances, however few of them are taken.
  static double distance(int number, double least, double most) {
    return least * std::pow(most / least, std::fmod(0.5 + number * 0.6180339887498949, 1));
  }

  // The variables take turns, so that a scalar is not lost among a thousand effects.
  std::pair<VectorXd, int> axis_move(int turn) const {
    const variable& own = variables_[turn % variables_.size()];
    const int lap = turn / variables_.size(), axis = own.first + lap % own.size;
    return {VectorXd::Unit(size_, axis) * sds_[axis] * distance(lap / own.size, nearest, near_reach), axis};
  }

  VectorXd any_direction() { return noise().normalized() * std::sqrt(size_); }

  // Most near starts only lead back, which one gradient shows. So this looks for a slope that the draws do not explain.
  // Their covariance is only an estimate, but any normal's slopes at opposite points add up to twice the central one.
  VectorXd surprising_move(int round) {
    const int looks = std::min(3 * size_, 32);  // Pairs. In more dimensions, a basin fills fewer of the directions.
    constexpr double surprise = 0.35;  // Of the slope. The error of an estimated covariance accounts for about 0.2.
    constexpr double lopsided = 0.05;
    auto slope = [&](const VectorXd& at) { return whiten_gradient(density_.visit(centre_ + unwhiten(at)).gradient); };
    const VectorXd central = slope(VectorXd::Zero(size_));
    for (int look = 1;; ++look) {
      const VectorXd white = any_direction() * distance(round * looks + look, nearest, near_reach);
      const VectorXd there = slope(white), opposite = slope(-white);
      if (look == looks || density_.spent >= allowed_ || (there + white).norm() > surprise * white.norm()
          || (there + opposite - 2 * central).norm() > lopsided * white.norm())
        return unwhiten(white);
    }
  }

  VectorXd wide_move(int turn) {
    const int round = turn / 4;
    if (turn % 4 == 3) {  // Values often move together, which no random direction in many dimensions comes near.
      VectorXd together = VectorXd::Constant(size_, round % 2);
      const variable& own = variables_[round / 2 % variables_.size()];
      together.segment(own.first, own.size).setOnes();
      return together.cwiseProduct(sds_) * distance(round, nearest, near_reach);
    }
    if (turn % 4 == 0)
      return surprising_move(round);
    const VectorXd direction = any_direction();
    if (turn % 4 == 1)
      return unwhiten(direction) * distance(round, near_reach, far_reach);
    if (round == 0)  // The draws' mirror image.
      return -2 * centre_;
    // By the size of the values, since precise data make the draws narrow but bring no other mode closer.
    return direction.cwiseProduct(centre_.cwiseAbs().cwiseMax(1)) * distance(round, 0.5, 8);
  }

  // Comes closer for as long as the density is not defined.
  point start_at(const VectorXd& from, VectorXd move) const {
    point here = density_.visit(from + move);
    for (int tries = 0; tries < 3 && !std::isfinite(here.log_density); ++tries)
      here = density_.visit(from + (move /= 4));
    return here;
  }

  bool is_known(const VectorXd& at) const {
    VectorXd white = whiten(at - centre_);
    if (white.cwiseAbs().maxCoeff() < nearest && white.squaredNorm() < size_ + 2 * std::sqrt(2.0 * size_))
      return true;
    auto is_close = [&](const VectorXd& peak) { return whiten(at - peak).squaredNorm() < 1; };
    return std::any_of(weighed_.begin(), weighed_.end(), is_close);
  }

  // L-BFGS, along one axis or all. Returns nothing if it comes to where `is_over`, or finds no top, as in a spike.
  template <typename Test>
  std::optional<point> climb(point here, int axis, Test is_over, int term = terrain::whole) const {
    auto slope_at = [&](const point& at) {
      return axis < 0 ? whiten_gradient(at.gradient) : VectorXd::Constant(1, sds_[axis] * at.gradient[axis]).eval();
    };
    auto moved = [&](const VectorXd& step) -> VectorXd {
      return here.position + (axis < 0 ? unwhiten(step) : (VectorXd::Unit(size_, axis) * sds_[axis] * step[0]).eval());
    };
    step_memory history{axis < 0 ? remembered : 1};
    const double limit = density_.spent + (axis < 0 ? longest_climb_ : longest_climb_ / 4);
    double boldness = 1, width = 1, last_rise = INFINITY;
    while (std::isfinite(here.log_density) && density_.spent < limit && !is_over(here.position)) {
      const VectorXd slope = slope_at(here);
      VectorXd step = boldness * history.propose(slope, [&](const VectorXd& left) { return width * left; });
      if (slope.dot(step) < settled && (last_rise < settled || slope.squaredNorm() < least_curve))
        return here;
      // A slope far out may be astronomical. No step need be much longer than the way back to the draws.
      step *= std::min(1.0, (nearest + 1.5 * whiten(here.position - centre_).norm()) / step.stableNorm());
      point next = density_.visit(moved(step), term);
      while (!(next.log_density >= here.log_density + 1e-4 * slope.dot(step)) && density_.spent < limit) {
        double promised = slope.dot(step), parabola = promised / (promised + here.log_density - next.log_density) / 2;
        if (promised < settled / 100)  // A kink, or the edge of what the program allows.
          return here;
        step *= parabola > 0.1 ? std::min(parabola, 0.5) : 0.1;
        next = density_.visit(moved(step), term);
      }
      VectorXd fall = slope - slope_at(next);
      const bool is_concave = step.dot(fall) > 1e-10 * step.norm() * fall.norm();
      boldness = is_concave ? 1 : 4 * boldness;
      if (is_concave)
        history.add(step, fall), width = step.dot(fall) / fall.squaredNorm();
      last_rise = next.log_density - here.log_density;
      here = std::move(next);
    }
    return {};
  }

  std::optional<missed_mode> try_point(const point& start) {
    auto peak = climb(start, -1, [&](const VectorXd& at) { return is_known(at); });
    if (!peak)
      return {};
    weighed_.push_back(peak->position);
    // A mode could be so low and still count only if it were 20 times as wide in every direction.
    if (peak->log_density < heights_.mean() + std::log(least_mass) - 3 * size_ - 5)
      return {};
    if (auto found = weigh_as_normal(*peak))
      return found;
    if (!home_) {
      auto own = climb(density_.visit(centre_), -1, [](const VectorXd&) { return false; });
      home_ = own ? own->position : centre_;
    }
    return weigh_as_copy(*peak, peak->position - *home_);
  }

  // The other parameters stay at a draw, so this works even where the whole density has no peak, as in a hierarchy.
  std::optional<missed_mode> try_axis(int axis, const VectorXd& move) {
    const int draw = random_() % count_;
    VectorXd from = draws_.col(draw);
    from[axis] = centre_[axis];
    auto is_back = [&](const VectorXd& at) { return std::abs(at[axis] - centre_[axis]) < nearest * sds_[axis]; };
    auto peak = climb(start_at(from, move), axis, is_back);
    return peak ? try_shift(*peak, from, heights_[draw]) : std::nullopt;
  }

  std::optional<missed_mode> try_term(int term) {
    auto peak = climb(density_.visit(centre_, term), -1, [](const VectorXd&) { return false; }, term);
    if (!peak || is_known(peak->position))
      return {};
    return try_shift(density_.visit(peak->position), centre_, heights_.mean());
  }

  // For a point that is a peak in only some respects, and was reached from one of that height among the draws.
  std::optional<missed_mode> try_shift(const point& peak, const VectorXd& from, double height) {
    if (peak.log_density > height + 2 * std::log(least_mass))
      if (auto found = weigh_as_copy(peak, peak.position - from))
        return found;
    return try_point(peak);
  }

  // Whether the density changes as its gradient says, over a short step. Rounding errors, which far out may dwarf the
  // density itself, do not.
  bool is_smooth(const VectorXd& at, const VectorXd& step) const {
    const point from = density_.visit(at), to = density_.visit(at + step);
    const double rise = to.log_density - from.log_density, expected = step.dot(from.gradient + to.gradient) / 2;
    return std::isinf(to.log_density) || std::abs(rise - expected) < 0.1 + 0.01 * std::abs(rise);
  }

  // Whether the program can be believed at a point of a mode, and on both sides of its peak.
  bool is_sound(const VectorXd& at, const VectorXd& peak) const {
    const VectorXd step = short_step * (peak - at);
    return density_.resolves(at, grain * sds_) && is_smooth(at, step) && is_smooth(peak, step)
           && is_smooth(peak, -step);
  }

  // Weighs the region as a shifted copy of the draws, which suits a mode of their shape, however odd or vast that is.
  std::optional<missed_mode> weigh_as_copy(const point& peak, const VectorXd& shift) {
    const VectorXd across = whiten(shift);
    auto is_inside = [&](const VectorXd& at) { return across.dot(whiten(at - centre_)) > across.squaredNorm() / 2; };
    return weigh(peak, is_inside, [&](int trial) {
      const int draw = trial * count_ / trials;
      const VectorXd at = draws_.col(draw) + shift;
      return std::pair(at, -heights_[draw]);
    });
  }

  // Weighs the region as a normal with the peak's curvature, which suits a mode of another width or orientation.
  std::optional<missed_mode> weigh_as_normal(const point& peak) {
    if (!root_.size())
      return {};
    constexpr double nudge = 1e-4;  // Small beside a mode a hundred times narrower than the draws, and above rounding.
    MatrixXd curvature(size_, size_);
    for (int i = 0; i < size_; ++i) {
      point beside = density_.visit(peak.position + unwhiten(nudge * VectorXd::Unit(size_, i)));
      if (!std::isfinite(beside.log_density))
        return {};
      curvature.col(i) = whiten_gradient(peak.gradient - beside.gradient) / nudge;
    }
    const Eigen::LLT<MatrixXd> factored((curvature + curvature.transpose()) / 2);
    const MatrixXd sharpness = factored.matrixU();
    if (factored.info() != Eigen::Success || !(sharpness.diagonal().cwiseAbs2().minCoeff() > least_curve))
      return {};
    const double log_volume = -sharpness.diagonal().array().log().sum();
    // The region is where this normal is denser than the draws' own.
    auto is_inside = [&](const VectorXd& at) {
      double own = whiten(at - centre_).squaredNorm();
      return (sharpness * whiten(at - peak.position)).squaredNorm() + 2 * log_volume < own;
    };
    // No distribution has more entropy than a normal of its covariance, so this bounds the draws' mass from above.
    // The last term is twice what the determinant of an estimated covariance lacks.
    const double own_mass = heights_.mean() + size_ / 2.0 + size_ * (size_ + 1.0) / (2 * count_);
    return weigh(peak, is_inside, [&](int) {
      const VectorXd at = peak.position + unwhiten(sharpness.triangularView<Eigen::Upper>().solve(noise()));
      const VectorXd standard = sharpness * whiten(at - peak.position);  // The step as it was rounded.
      return std::pair(at, standard.squaredNorm() / 2 + log_volume - own_mass);
    });
  }

  // `propose` gives a point, and what to add to the log density there for an importance weight. The mean of those is
  // the region's mass, over the mass that the draws cover.
  template <typename Region, typename Proposal>
  std::optional<missed_mode> weigh(const point& peak, Region is_inside, Proposal propose) const {
    double inside = 0;
    for (int draw = 0; draw < count_; ++draw)
      inside += is_inside(draws_.col(draw));
    const double needed = std::max(least_mass, shortfall * (inside + 2) / count_);
    if (needed > 1)
      return {};
    std::vector<double> weights;
    std::vector<VectorXd> witnesses;
    for (int trial = 0; trial < trials; ++trial) {
      const auto [at, against] = propose(trial);
      weights.push_back(is_inside(at) ? density_.visit(at).log_density + against : -INFINITY);
      if (weights.back() > std::log(needed) && witnesses.size() < checked)
        witnesses.push_back(at);
    }
    // The largest quarter are cut down to the next, so that no lucky point decides.
    std::sort(weights.begin(), weights.end());
    double mass = 0;
    for (double each : weights)
      mass += std::exp(std::min(each, weights[trials * 3 / 4 - 1])) / trials;
    if (!(mass > needed))
      return {};
    auto is_doubtful = [&](const VectorXd& at) { return !is_sound(at, peak.position); };
    if (std::count_if(witnesses.begin(), witnesses.end(), is_doubtful) > witnesses.size() / 4)
      return {};
    return missed_mode{peak, 1 / (1 + 1 / mass)};
  }
};

}  // namespace stanserve
