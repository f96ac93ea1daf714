// What warmup does differently for a model with very many parameters.
//
// The energy's error adds up over the parameters, so steps shrink as size^(-1/4) however good the metric is. And the
// worst of thousands of noisy measurements says more about the noise than about the chain.
#pragma once
#include <numeric>

#include "model/target.hpp"

namespace stanserve {

// From here, even a standard normal needs trees of 15 steps, which warmup would otherwise cut short for 50 iterations.
constexpr Eigen::Index fewest_wide = 256;

// Returns how many more times a trajectory must double than in a small model, to go as far.
inline double extra_depth(Eigen::Index size) {
  constexpr double small = 16;  // About the size for which the limits on depth were chosen.
  return size < fewest_wide ? 0 : 0.25 * std::log2(size / small);
}

// In a wide model, replaces each row by its ranks, by which the verdict also measures mixing. In any window a few of
// the coordinates make one trip far into a tail, and by their values they would look like the slowest.
inline void rank_if_wide(MatrixXd& positions) {
  if (positions.rows() < fewest_wide)
    return;
  std::vector<int> order(positions.cols());
  VectorXd values;
  for (auto row : positions.rowwise()) {
    values = row;
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](int one, int other) { return values[one] < values[other]; });
    for (size_t place = 0; place < order.size(); ++place) {
      bool is_tied = place > 0 && values[order[place]] == values[order[place - 1]];
      row[order[place]] = is_tied ? row[order[place - 1]] : place;
    }
  }
}

// Returns the step size, lengthened by up to two fifths if trajectories would end just after they turn.
//
// A wide posterior that is nearly a standard normal turns every trajectory at the same time, pi. If a tree ends just
// past that, its draws are only a quarter of a period apart. Ending later takes as many gradients, and gives 1.3 to 1.7
// times the least effective sample size, although acceptance falls from 0.8 to as little as 0.6.
inline double clear_of_the_turn(double step_size, Eigen::Index size) {
  constexpr double earliest_turn = 3.0, good_end = 4.15;  // Measured on 3,000 to 5,000 logistic and Student values.
  // Times size^(-1/4). A normal's step is 1.8, and a skewed density's 1.5. A shorter one is held back by correlations
  // or by a few stiff directions, so the turn comes at another time, and a longer step might diverge.
  constexpr double least_free_step = 1.3;
  if (size < fewest_wide || step_size * std::pow(size, 0.25) < least_free_step)
    return step_size;
  double steps = 1;
  while (steps * step_size < earliest_turn)
    steps = 2 * steps + 1;
  return std::max(step_size, good_end / steps);
}

}  // namespace stanserve
