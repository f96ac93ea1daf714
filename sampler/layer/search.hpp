// Learns the whole change of variables: layers where the program needs them, and then blocks in their variables.
#pragma once
#include "joint_search.hpp"
#include "rotation.hpp"
#include "transform/search.hpp"

namespace stanserve {

class layered_search {
 public:
  // The variables come largest first.
  layered_search(const target& model, const std::vector<variable>& variables, history seen,
                 const std::vector<int>& scales, const hierarchy& present)
      : variables_(variables), scales_(scales), present_(present), found_(model), seen_(std::move(seen)) {}

  hierarchy run() {
    std::vector<variable> others;
    for (const variable& owner : variables_)
      if (!add_joint(owner) && owner.size >= fewest_to_rotate && owner.size <= rotation::largest)
        others.push_back(owner);
    blocks_ = search_blocks(found_, seen_);
    for (const variable& owner : others)
      for (int scale : scales_)
        if (!owner.holds(scale) && add_rotation(owner, scale))
          break;
    found_.change.blocks = std::move(blocks_.found);
    return found_.change;
  }

 private:
  static constexpr int fewest_to_rotate = 5;
  // As a logarithm. A window seldom reaches the neck, where a block in the right basis is exact and others are not.
  static constexpr double tolerated_loss = 0.3;
  static constexpr int most_guesses = 32;    // Of joint effects, at two or four gradients each.
  static constexpr int most_rotations = 4;   // At two gradients for each element.
  static constexpr size_t most_shared = 32;  // Coordinates of the smallest variables, which may be parents.

  struct judged_blocks {
    std::vector<block> found;
    double gain;
  };

  const std::vector<variable>& variables_;
  const std::vector<int>& scales_;
  const hierarchy& present_;
  transformed found_;
  history seen_;  // In the variables of what has been found.
  judged_blocks blocks_;
  int guesses_ = 0, rotations_ = 0;

  static history with_layer(const std::shared_ptr<layer>& added, history seen) {
    hierarchy alone;
    alone.layers = {added};
    for (Eigen::Index i = 0; i < seen.positions.rows(); ++i) {
      const point moved = alone.from_model(point{seen.positions.row(i), seen.gradients.row(i)});
      seen.positions.row(i) = moved.position, seen.gradients.row(i) = moved.gradient;
    }
    return seen;
  }

  judged_blocks search_blocks(const target& density, const history& seen) const {
    hierarchy_search search(density, variables_, seen);
    std::vector<block> blocks = search.run(scales_, present_).blocks;
    return {std::move(blocks), search.total_gain};
  }

  // Like a block, a layer must make the coordinates of its shape easier to sample.
  bool add_joint(const variable& owner) {
    for (const joint_effects& guess : possible_joints(owner, variables_, scales_)) {
      if (++guesses_ > most_guesses)
        return false;
      joint_fit fit(found_, seen_, guess);
      if (!fit.is_in_program())
        continue;
      const auto effects = fit.complete(smallest_coordinates(variables_, most_shared));
      if (!effects)
        return false;
      const std::shared_ptr<layer> added = layer_of(*effects);
      history seen = with_layer(added, seen_);
      auto calming = [&](int index) {
        return std::log(spread(seen_.gradients.col(index)) / spread(seen.gradients.col(index)));
      };
      double gain = 0;
      for (int index : effects->shape())
        gain += calming(index);
      if (!(gain > (is_present(owner) ? gain_to_stay : gain_to_enter) && seen.gradients.allFinite()))
        return false;
      found_.change.layers.insert(found_.change.layers.begin(), added), seen_ = std::move(seen);
      return true;
    }
    return false;
  }

  // A rotation is kept for the sake of a block in its basis.
  bool add_rotation(const variable& owner, int scale) {
    if (rotations_ == most_rotations)
      return false;
    const rotation_search search(found_, seen_, owner, scale);
    if (!search.is_promising())
      return false;
    ++rotations_;
    const auto turn = search.find(!non_centred_prior(found_, seen_, owner, {scale, 1}, scale));
    if (!turn)
      return false;
    transformed turned = found_;
    turned.change.layers.insert(turned.change.layers.begin(), turn);
    history seen = with_layer(turn, seen_);
    judged_blocks blocks = search_blocks(turned, seen);
    auto is_own = [&](const block& it) { return it.law.scale == scale && owner.holds(it.members[0].index); };
    const bool has_own = std::any_of(blocks.found.begin(), blocks.found.end(), is_own);
    if (!(has_own && blocks.gain > blocks_.gain - tolerated_loss))
      return false;
    found_.change = std::move(turned.change), seen_ = std::move(seen), blocks_ = std::move(blocks);
    return true;
  }

  bool is_present(const variable& owner) const {
    for (const auto& each : present_.layers)
      for (const dependence& link : each->dependences())
        if (link.member == owner.first)
          return true;
    return false;
  }
};

}  // namespace stanserve
