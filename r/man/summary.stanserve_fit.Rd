\name{summary.stanserve_fit}
\alias{summary.stanserve_fit}
\alias{predict.stanserve_fit}
\alias{as_draws.stanserve_fit}
\alias{as_draws}
\title{A fit's summary, draws and predictions}
\description{Each waits for the job if need be.}
\usage{
\method{summary}{stanserve_fit}(object, variables = NULL, quantiles = NULL, above = NULL,
  derive = NULL, ...)

\method{as_draws}{stanserve_fit}(x, variables = NULL, ...)

\method{predict}{stanserve_fit}(object, newdata = NULL, type = c("response", "mean"),
  summary = TRUE, variables = NULL, ...)
}
\arguments{
\item{object, x}{A \code{stanserve_fit}.}
\item{variables}{Variables, elements or labels; all by default.}
\item{quantiles}{More quantiles, such as \code{c(0.05, 0.95)}.}
\item{above}{Adds the probability of exceeding this.}
\item{derive}{Expressions of the outputs to summarise, such as \code{"exp(wt)"}.}
\item{newdata}{For a formula, a data frame, which needs no outcome. Otherwise a list of the inputs that change.}
\item{type}{For a formula: a new observation, or its expected value.}
\item{summary}{Whether to return a summary, or the draws.}
\item{...}{For \code{predict}: \code{seed} or \code{drop_missing}, under which a row with a missing value
  keeps its place and is \code{NA}. The other methods take nothing more.}
}
\value{A data frame with a row a variable, or a \code{posterior::draws_df}. A prediction's summary has the row
names of \code{newdata}.}
