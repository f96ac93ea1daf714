\name{pp_check.stanserve_fit}
\alias{pp_check.stanserve_fit}
\alias{plot.stanserve_fit}
\alias{loo.stanserve_fit}
\alias{pp_check}
\alias{loo}
\alias{loo_compare}
\title{Plot, check and cross-validate a fit}
\description{These hand a fit's draws to the packages bayesplot and loo.}
\usage{
\method{pp_check}{stanserve_fit}(object, type = NULL, ndraws = NULL, group = NULL, x = NULL, ...)

\method{plot}{stanserve_fit}(x, type = "intervals", variables = NULL, ...)

\method{loo}{stanserve_fit}(x, ...)
}
\arguments{
\item{object}{The \code{stanserve_fit} of a formula.}
\item{x}{A \code{stanserve_fit}. For \code{pp_check}: as \code{group}.}
\item{type}{One of bayesplot's plots, without \code{ppc_} or \code{mcmc_}. A check has bars by default if the outcome
  has few values, and otherwise densities.}
\item{ndraws}{How many replicates to use.}
\item{group}{For the types that need it: the name of one of the formula's columns, or a value for each row.}
\item{variables}{Variables, elements or labels; by default the parameters, without a formula's group effects.}
\item{...}{For bayesplot's function, or \code{save_psis} and \code{cores} for loo's.}
}
\value{A ggplot, or a \code{psis_loo}. For a formula of more than 5,000 rows the service works that out, without Monte
Carlo errors or effective sizes, unless \code{save_psis} is set.}
