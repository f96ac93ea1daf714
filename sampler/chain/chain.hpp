// One chain: its sampler, its generator, its counts, and the rows that it writes.
#pragma once
#include <stan/services/util/create_rng.hpp>
#include <stan/services/util/initialize.hpp>

#include "io/events.hpp"
#include "model/program.hpp"
#include "stan_samplers.hpp"

namespace stanserve {

// The fields of stanserve_worker.chains.segments.ChainSettings.
struct chain_settings {
  uint32_t seed, stream;
  int64_t thin;
  bool saves_warmup;
  sampler_settings sampler;
};

// The fields of stanserve_worker.chains.segments.Start.
struct chain_start {
  double radius;
  std::unique_ptr<stan::io::var_context> inits;
  std::optional<uint32_t> opposite;
  given_metric metric;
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

  void fields(checkpoint& state) {
    if (!state.is_loading || state.next_count() * sizeof(double) == sizeof *this)
      return state.bytes("counts", *this);
    std::array<double, 9> old;  // The first checkpoints do not count irreversible steps.
    state.bytes("counts", old);
    *this = {old[0], old[1], old[2], old[3], 0, old[4], old[5], old[6], old[7], old[8]};
  }
};

// The same for swings. Only a chain that may take them keeps these in its checkpoint.
struct swing_tally {
  double taken, wild;
};

class chain {
 public:
  int64_t iteration = 0;
  uint64_t gradients = 0;
  double step_size = 0, warmup_seconds = 0, sampling_seconds = 0;
  tally counts{};
  swing_tally swings{};
  // The last rejection and the first failure are those after warmup, since this object was made.
  program_density density;
  std::string first_failure;

  chain(const model_base& model, const chain_settings& settings, const chain_start& start)
      : chain(model, settings, stan::services::util::create_rng(settings.seed, settings.stream)) {
    count_gradients([&] {
      std::optional<VectorXd> opposite = opposite_position(start);
      sampler_->start(opposite ? *opposite : initial_position(start), start.metric);
    });
  }

  // Seeding a stream is slow, and the checkpoint has the generator's whole state.
  chain(const model_base& model, const chain_settings& settings, std::string saved)
      : chain(model, settings, generator()) {
    checkpoint::load(*this, std::move(saved));
  }

  void fields(checkpoint& state) {
    state.field("iteration", iteration);
    state.field("gradients", gradients);
    state.field("last_step_size", step_size);
    state.field("warmup_seconds", warmup_seconds);
    state.field("sampling_seconds", sampling_seconds);
    counts.fields(state);
    state.bytes("generator", random_);
    checkpoint::require(random_.S.counter > 0);
    sampler_->fields(state);
    if (settings_.sampler.may_swing)
      state.bytes("swings", swings);
  }

  bool is_warming_up() const { return settings_.sampler.is_warmup(iteration); }
  const window_report* last_window() const { return sampler_->last_window(); }
  std::vector<dependence> dependences() const { return sampler_->dependences(); }

  static std::vector<std::string> statistic_names(const std::string& algorithm) {
    if (algorithm == "nuts")
      return {"lp__", "accept_stat__", "stepsize__", "treedepth__", "n_leapfrog__", "divergent__", "energy__"};
    if (algorithm == "hmc")
      return {"lp__", "accept_stat__", "stepsize__", "int_time__", "energy__", "divergent__"};
    return {"lp__", "accept_stat__"};
  }

  void advance(slab_writer& output, size_t width) {
    transition done;
    count_gradients([&] { done = sampler_->step(iteration); });
    int64_t within_phase = iteration;
    if (!is_warming_up()) {
      within_phase -= *settings_.sampler.warmup;
      counts.add(done, settings_.sampler.max_treedepth);
      swings.taken += done.is_swing, swings.wild += done.is_wild;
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
  const bool is_ours_ = settings_.sampler.metric == "auto" || settings_.sampler.metric == "low_rank";
  generator random_, draw_random_;
  std::vector<double> row_, position_, outputs_;
  const std::unique_ptr<sampler> sampler_ =
      (is_ours_ ? make_own_sampler : make_stan_sampler)(density, random_, settings_.sampler);

  chain(const model_base& model, const chain_settings& settings, const generator& random)
      : density(model), model_(model), settings_(settings), random_(random) {}

  template <typename Action>
  void count_gradients(Action action) {
    uint64_t before = gradients_evaluated;
    action();
    gradients += gradients_evaluated - before;
    if (is_warming_up())
      density.last_rejection.clear();
  }

  VectorXd initial_position(const chain_start& start) {
    std::ostringstream said;
    stan::callbacks::stream_logger console(said, said, said, said, said);
    stan::callbacks::writer none;
    try {
      auto found = stan::services::util::initialize(model_, *start.inits, random_, start.radius, false, console, none);
      std::cout << said.str();
      return VectorXd::Map(found.data(), found.size());
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      std::string reasons = said.str() + error.what();
      std::cout << said.str();
      throw failure("initialization", reasons.substr(reasons.size() - std::min(reasons.size(), longest_text)));
    }
  }

  // Opposite the point that another stream draws first, if that is asked for and the model allows it.
  std::optional<VectorXd> opposite_position(const chain_start& start) {
    if (!start.opposite)
      return {};
    generator other = stan::services::util::create_rng(settings_.seed, *start.opposite);
    VectorXd at(density.num_params_r());
    for (double& each : at)
      each = -boost::random::uniform_real_distribution<double>(-start.radius, start.radius)(other);
    // If it does not, the ordinary start explains whatever is wrong.
    return std::isfinite(density.visit(at).log_density) ? std::optional(at) : std::nullopt;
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
