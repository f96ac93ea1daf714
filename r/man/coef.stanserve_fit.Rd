\name{coef.stanserve_fit}
\alias{coef.stanserve_fit}
\alias{fixef.stanserve_fit}
\alias{ranef.stanserve_fit}
\alias{vcov.stanserve_fit}
\alias{confint.stanserve_fit}
\alias{update.stanserve_fit}
\alias{fixef}
\alias{ranef}
\title{A formula's coefficients, and fitting it again}
\description{Estimates are posterior means, under the fit's labels. \code{nobs()}, \code{formula()} and
\code{model.frame()} work too, as do the packages marginaleffects and emmeans.}
\usage{
\method{coef}{stanserve_fit}(object, ...)

\method{fixef}{stanserve_fit}(object, ...)

\method{ranef}{stanserve_fit}(object, ...)

\method{vcov}{stanserve_fit}(object, correlation = FALSE, ...)

\method{confint}{stanserve_fit}(object, parm, level = 0.95, ...)

\method{update}{stanserve_fit}(object, formula., ..., evaluate = TRUE)
}
\arguments{
\item{object}{A \code{stanserve_fit}.}
\item{correlation}{Whether to give correlations.}
\item{parm}{Any labels, or places among the coefficients.}
\item{level}{The share of the draws between the two quantiles.}
\item{formula.}{A change, such as \code{. ~ . + x}. One for \code{sigma} or the like changes that formula, and a list
  may add one, as in \code{list(. ~ ., sigma ~ x)}.}
\item{evaluate}{Whether to run the changed call, or return it.}
\item{...}{For \code{update}: arguments of \code{\link{stanserve_fit}}, with \code{newdata} for \code{data}.}
}
\value{\code{fixef} gives a named vector, and \code{ranef} a data frame for each grouping. \code{coef} gives their
sums for each grouping or, without groups, the vector.}
