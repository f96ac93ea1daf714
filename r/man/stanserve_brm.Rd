\name{stanserve_brm}
\alias{stanserve_brm}
\alias{update.stanserve_brmsfit}
\title{Fit a brms model on the service}
\description{Use it in place of \code{brms::brm()}. The service compiles and samples, so this computer needs no compiler.}
\usage{
stanserve_brm(formula, data, ..., chains = 4, iter = getOption("brms.iter"),
  warmup = NULL, thin = NULL, seed = NULL, init = NULL, inits = NULL, init_r = NULL,
  save_warmup = NULL, adapt_delta = NULL, max_treedepth = NULL, control = list(),
  fit = NA, file = NULL, file_compress = TRUE,
  file_refit = getOption("brms.file_refit", "never"), backend = "rstan",
  algorithm = "sampling", progress = interactive(), client = stanserve_client())

\method{update}{stanserve_brmsfit}(object, formula., newdata = NULL, recompile = NULL,
  ..., seed = NULL, file = NULL, file_compress = TRUE,
  file_refit = getOption("brms.file_refit", "never"), backend = "rstan",
  algorithm = "sampling", progress = FALSE, client = object$stanserve$client)
}
\arguments{
\item{formula, data, ...}{As for \code{brms::brm()}, such as \code{family} and \code{prior}. Those that only
  steer a local run, such as \code{cores}, are accepted. One that the service cannot obey is refused by name.}
\item{chains, iter, warmup, thin, seed, init}{As for \code{brms::brm()}. By default the service ends warmup when it
  has settled, and keeps 1,000 draws a chain.}
\item{inits}{Another name for \code{init}.}
\item{init_r, save_warmup, adapt_delta, max_treedepth}{As for brms's samplers. By default warmup is not kept.}
\item{control}{The service's options, such as \code{adapt_delta} or \code{target_ess}.}
\item{fit, file, file_compress, file_refit}{As for \code{brms::brm()}.}
\item{backend, algorithm}{Either real backend comes to the same. The only algorithm is \code{"sampling"}.}
\item{object, formula., newdata}{As for brms's \code{update()}. What is not given stays as it was, but for the seed.}
\item{recompile}{It has no effect, since the service builds a program only if it is new.}
\item{progress}{Whether to show a progress bar.}
\item{client}{From \code{\link{stanserve_client}}.}
}
\value{
A \code{brmsfit} that holds its draws. \code{update()}, \code{kfold()} and \code{reloo()} fit again on the service.
Moment matching and bridge sampling compile on this computer.
}
\examples{
\dontrun{
stanserve_brm(count ~ Trt + (1 | patient), brms::epilepsy, family = poisson())
}
}
