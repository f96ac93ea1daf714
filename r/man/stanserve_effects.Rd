\name{stanserve_effects}
\alias{stanserve_effects}
\title{Effects on the outcome's scale}
\description{Average differences, ratios, slopes and means, which the service works out from a formula's fit.}
\usage{
stanserve_effects(fit, of = NULL, kind = "difference", by = NULL, newdata = NULL,
  weights = NULL, at = NULL, groups = "known", ...)
}
\arguments{
\item{fit}{The \code{stanserve_fit} of a formula, or a \code{\link{stanserve_batch}}.}
\item{of}{The columns to change; all predictors by default. With \code{character()} and the kind \code{"mean"}, none.}
\item{kind}{\code{"difference"}, \code{"ratio"} or \code{"mean"}.}
\item{by}{Columns to split the rows by.}
\item{newdata}{The rows to average over, if not the fit's own.}
\item{weights}{The column that says how much each row counts.}
\item{at}{A named list of the values to set columns to.}
\item{groups}{\code{"none"} leaves out the terms with a bar.}
\item{...}{\code{seed} or \code{drop_missing}.}
}
\value{A \code{stanserve_fit}, with \code{summary()}, \code{as_draws()} and \code{plot()}. For a batch, a data frame.}
