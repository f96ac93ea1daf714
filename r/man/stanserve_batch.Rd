\name{stanserve_batch}
\alias{stanserve_batch}
\alias{predict.stanserve_batch}
\alias{summary.stanserve_batch}
\alias{print.stanserve_batch}
\alias{loo.stanserve_batch}
\title{One fit for each part of a data frame}
\description{Fits a formula to each group of rows, and predicts each new row from the fit of its own group.}
\usage{
stanserve_batch(model, data, by, ..., family = NULL, link = NULL, priors = NULL,
  coords = NULL, labels = NULL, wait = TRUE, progress = interactive(),
  client = stanserve_client())
\method{predict}{stanserve_batch}(object, newdata, level = 0.95, groups = "known", ...)
\method{summary}{stanserve_batch}(object, variables = NULL, quantiles = NULL, above = NULL, ...)
\method{loo}{stanserve_batch}(x, ...)
}
\arguments{
\item{model}{A formula.}
\item{data, newdata}{A data frame.}
\item{by}{The names of the columns whose values make the parts.}
\item{...}{Options, and fields such as \code{seed} and \code{retention}.}
\item{family, link, priors, coords, labels, wait, progress, client}{As for \code{\link{stanserve_fit}}.}
\item{object, x}{A \code{stanserve_batch}.}
\item{level}{The probability in each central interval.}
\item{groups}{\code{"none"} leaves out the terms with a bar.}
\item{variables, quantiles, above}{As for the summary of a fit.}
}
\value{
\code{stanserve_batch()} gives a \code{stanserve_batch}, and warns of parts that failed or did not converge.

\code{predict()} gives \code{newdata} with the expected outcome (\code{mean}, \code{mean_lower}, \code{mean_upper}), an
interval for a new observation (\code{lower}, \code{upper}), \code{new_groups}, \code{converged}, and \code{error}, which
says why a row has no prediction.

\code{summary()}, \code{loo()} and \code{\link{stanserve_effects}()} give one data frame for all the parts.
}
