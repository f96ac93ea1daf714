\name{posterior_predict.stanserve_fit}
\alias{posterior_predict.stanserve_fit}
\alias{posterior_epred.stanserve_fit}
\alias{log_lik.stanserve_fit}
\alias{fitted.stanserve_fit}
\alias{residuals.stanserve_fit}
\alias{posterior_predict}
\alias{posterior_epred}
\alias{log_lik}
\title{A formula's expected and simulated outcomes}
\description{A row that the fit dropped keeps its place and is \code{NA}, except in \code{log_lik}.}
\usage{
\method{posterior_epred}{stanserve_fit}(object, newdata = NULL, re_formula = re.form,
  ndraws = NULL, allow_new_levels = NULL, re.form = NULL, ...)

\method{posterior_predict}{stanserve_fit}(object, newdata = NULL, re_formula = re.form,
  ndraws = NULL, allow_new_levels = NULL, re.form = NULL, seed = NULL, ...)

\method{log_lik}{stanserve_fit}(object, newdata = NULL, ndraws = NULL, ...)

\method{fitted}{stanserve_fit}(object, newdata = NULL, re_formula = NULL, ...)

\method{residuals}{stanserve_fit}(object, type = "response", ...)
}
\arguments{
\item{object}{The \code{stanserve_fit} of a formula.}
\item{newdata}{A data frame; by default, the fit's own rows.}
\item{re_formula, re.form}{\code{NULL} for all group terms, or \code{NA} for none.}
\item{ndraws}{How many draws to return, spread evenly; all by default.}
\item{allow_new_levels}{A new group is drawn from the population: by default with a warning, and with \code{TRUE}
  without one. \code{FALSE} refuses it.}
\item{seed}{By default it comes from R's generator.}
\item{type}{Only \code{"response"}.}
\item{...}{Nothing more is taken.}
}
\value{A matrix of draws by rows, or for \code{fitted} and \code{residuals} a vector. The chances of categories have a
further axis. A simulated category is its own number if all are numbers, and otherwise its place from 1.}
