\name{stanserve_brm}
\alias{stanserve_brm}
\title{Fit a brms model on the service}
\description{Use it in place of \code{brms::brm()}. The service compiles and samples, so this computer needs no compiler.}
\usage{
stanserve_brm(formula, data, ..., chains = 4, iter = NULL, warmup = NULL,
  thin = NULL, seed = NULL, init = NULL, inits = NULL, init_r = NULL,
  save_warmup = NULL, adapt_delta = NULL, max_treedepth = NULL, control = list(),
  progress = interactive(), client = stanserve_client())
}
\arguments{
\item{formula, data, ...}{As for \code{brms::brm()}, such as \code{family} and \code{prior}. Those that only
  steer a local run, such as \code{cores}, are accepted. One that the service cannot obey is refused by name.}
\item{chains, iter, warmup, thin, seed, init}{As for \code{brms::brm()}. By default the service ends warmup when it
  has settled, and keeps 1,000 draws a chain.}
\item{inits}{Another name for \code{init}.}
\item{init_r, save_warmup, adapt_delta, max_treedepth}{As for brms's samplers. By default warmup is not kept.}
\item{control}{The service's options, such as \code{adapt_delta} or \code{target_ess}.}
\item{progress}{Whether to show a progress bar.}
\item{client}{From \code{\link{stanserve_client}}.}
}
\value{
A \code{brmsfit} that holds its draws. What fits again, such as \code{update()}, \code{kfold()} and moment matching,
would compile on this computer.
}
\examples{
\dontrun{
stanserve_brm(count ~ Trt + (1 | patient), brms::epilepsy, family = poisson())
}
}
