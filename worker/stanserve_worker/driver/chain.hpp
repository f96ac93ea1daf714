// One chain: its sampler, its generator, its counts, and the rows that it writes.
#pragma once
#include <stan/io/empty_var_context.hpp>
#include <stan/services/util/create_rng.hpp>
#include <stan/services/util/initialize.hpp>

#include "program.hpp"
#include "stan_samplers.hpp"

namespace stanserve {

// The fields of stanserve_worker.chains.segments.ChainSettings.
struct chain_settings {
  uint32_t seed, stream;
  int64_t thin;
  bool saves_warmup;
  sampler_settings sampler;
};

// Counts over every transition after warmup, whether or not its draw is kept.
struct tally {
  double transitions, divergences, treedepth_hits, rough, irreversible_steps, failed_draws;
  double last_energy, mean_energy, energy_squares, energy_jumps;

  void add(const transition& done, int max_treedepth) {
    divergences += done.diverged;
    treedepth_hits += max_treedepth > 0 && done.depth >= max_treedepth;
    rough += done.is_rough;
    irreversible_steps += done.is_irreversible;
    if (++transitions > 1)
      energy_jumps += (done.energy - last_energy) * (done.energy - last_energy);
    double deviation = done.energy - mean_energy;
    mean_energy += deviation / transitions;
    energy_squares += deviation * (done.energy - mean_energy);
    last_energy = done.energy;
  }
};

class chain final : target {
 public:
  int64_t iteration = 0;
  double step_size = 0, warmup_seconds = 0, sampling_seconds = 0;
  tally counts{};
  // What the model said after warmup, since this object was made.
  mutable std::string last_rejection;
  std::string first_failure;

  chain(const model_base& model, const chain_settings& settings)
      : model_(model),
        settings_(settings),
        is_ours_(settings.sampler.metric == "auto" || settings.sampler.metric == "low_rank"),
        variables_(model.num_params_r()),
        sampler_((is_ours_ ? make_own_sampler : make_stan_sampler)(*this, random_, settings.sampler)) {}

  void seed() {
    gradients_evaluated = 0;
    random_ = stan::services::util::create_rng(settings_.seed, settings_.stream);
  }

  void start(const stan::io::var_context& inits, double radius, const given_metric& metric) {
    std::ostringstream said;
    stan::callbacks::stream_logger console(said, said, said, said, said);
    stan::callbacks::writer unused;
    std::vector<double> position;
    try {
      position = stan::services::util::initialize(model_, inits, random_, radius, false, console, unused);
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      std::string reasons = said.str() + error.what();
      std::cout << said.str();
      throw failure("initialization", reasons.substr(reasons.size() - std::min<size_t>(reasons.size(), 2000)));
    }
    std::cout << said.str();
    sampler_->start(Eigen::Map<VectorXd>(position.data(), position.size()), metric);
  }

  // Starts opposite the point that another stream draws first, and returns false if the model does not allow that.
  bool start_opposite(uint32_t stream, double radius, const given_metric& metric) {
    generator other = stan::services::util::create_rng(settings_.seed, stream);
    VectorXd position(num_params_r()), gradient;
    for (double& each : position)
      each = -boost::random::uniform_real_distribution<double>(-radius, radius)(other);
    double log_density;
    try {
      evaluate(position, log_density, gradient);
    } catch (const std::exception&) {  // The ordinary start explains whatever is wrong.
      return false;
    }
    if (!std::isfinite(log_density) || !gradient.allFinite())
      return false;
    sampler_->start(position, metric);
    return true;
  }

  void keep(checkpoint& state) {
    state.keep("iteration", iteration);
    state.keep("gradients", gradients_evaluated);
    state.keep("last_step_size", step_size);
    state.keep("warmup_seconds", warmup_seconds);
    state.keep("sampling_seconds", sampling_seconds);
    state.keep_bytes("counts", counts);
    state.keep_bytes("generator", random_);
    checkpoint::require(random_.S.counter > 0);
    sampler_->keep(state);
  }

  bool is_warming_up() const { return !settings_.sampler.warmup || iteration < *settings_.sampler.warmup; }
  const window_report* last_window() const { return sampler_->last_window(); }

  std::vector<std::string> statistic_names() const {
    const std::string& algorithm = settings_.sampler.algorithm;
    if (algorithm == "nuts")
      return {"lp__", "accept_stat__", "stepsize__", "treedepth__", "n_leapfrog__", "divergent__", "energy__"};
    if (algorithm == "hmc")
      return {"lp__", "accept_stat__", "stepsize__", "int_time__", "energy__", "divergent__"};
    return {"lp__", "accept_stat__"};
  }

  void advance(slab_writer& output, size_t width) {
    transition done = sampler_->step(iteration);
    int64_t within_phase = iteration;
    if (!is_warming_up()) {
      within_phase -= *settings_.sampler.warmup;
      counts.add(done, settings_.sampler.max_treedepth);
      step_size = done.step_size;
    }
    if ((settings_.saves_warmup || !is_warming_up()) && within_phase % settings_.thin == 0) {
      fill_row(done, width);
      output.add(row_.data(), row_.size());
    }
    ++iteration;
  }

 private:
  const model_base& model_;
  const chain_settings& settings_;
  const bool is_ours_;
  generator random_, draw_random_;
  mutable column<var> variables_;
  std::vector<double> row_, position_, outputs_;
  const std::unique_ptr<sampler> sampler_;

  size_t num_params_r() const override { return model_.num_params_r(); }

  void evaluate(const VectorXd& at, double& value, VectorXd& gradient) const override {
    try {
      stan::math::nested_rev_autodiff tape;
      for (Eigen::Index i = 0; i < at.size(); ++i)
        variables_[i] = at[i];
      var total = model_.log_prob_propto_jacobian(variables_, &std::cout);
      value = total.val();
      stan::math::grad(total.vi_);
      gradient = variables_.adj();
    } catch (const std::domain_error& error) {
      std::cout << "A proposal was rejected. " << error.what() << '\n';
      if (!is_warming_up())
        last_rejection = error.what();
      throw;
    }
  }

  void fill_row(const transition& done, size_t width) {
    const sampler_settings& given = settings_.sampler;
    row_ = {done.log_density, done.acceptance};
    if (given.algorithm == "nuts")
      row_.insert(row_.end(), {done.step_size, 1.0 * done.depth, 1.0 * done.steps, 1.0 * done.diverged, done.energy});
    else if (given.algorithm == "hmc")
      row_.insert(row_.end(), {done.step_size, given.integration_time, done.energy, 1.0 * done.diverged});

    const VectorXd& position = sampler_->position();
    position_.assign(position.data(), position.data() + position.size());
    outputs_.clear();
    try {
      outputs(model_, is_ours_ ? generator_of_this_draw() : random_, position_, outputs_, true, true, &std::cout);
    } catch (const std::domain_error& error) {
      std::cout << error.what() << '\n';
      counts.failed_draws += !is_warming_up();
      if (!is_warming_up() && first_failure.empty())
        first_failure = error.what();
    }
    row_.insert(row_.end(), outputs_.begin(), outputs_.end());
    row_.resize(width, NAN);
  }

  // Each draw's generated quantities have a stream of their own, so thinning changes none of the draws that remain.
  // Seeding the generator properly would take longer than an iteration, so SplitMix64 fills its state.
  generator& generator_of_this_draw() {
    auto mix = [](uint64_t bits) {
      bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
      bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
      return bits ^ bits >> 31;
    };
    uint64_t key = mix(mix(uint64_t(settings_.seed) << 32 | settings_.stream) + iteration);
    auto& state = draw_random_.S;
    state.sumtot = 0;
    for (uint64_t& word : state.V)
      state.sumtot = (state.sumtot + (word = mix(key += 0x9e3779b97f4a7c15) >> 3)) % generator::max();
    state.counter = 1;
    return draw_random_;
  }
};

}  // namespace stanserve
