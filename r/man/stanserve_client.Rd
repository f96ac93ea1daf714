\name{stanserve_client}
\alias{stanserve_client}
\title{Connect to a service}
\description{
Says where the service is. Calls are repeated through an outage or a restart, and never run a job twice.
}
\usage{
stanserve_client(url = Sys.getenv("STANSERVE_URL", "http://127.0.0.1:8000"),
  api_key = Sys.getenv("STANSERVE_API_KEY"), patience = 120)
}
\arguments{
\item{url}{The service's address.}
\item{api_key}{A key, if the service needs one. It is not saved with a fit: in a later session, set \code{STANSERVE_API_KEY}.}
\item{patience}{For how many seconds an outage is waited out.}
}
\value{A client, to pass to the other functions.}
\section{Conditions}{
A problem is an error of class \code{stanserve_error}, and of a class named after its code, such as
\code{stanserve_invalid_data}. Its field \code{problem} holds the service's whole reply. Every warning has class
\code{stanserve_warning}, and one that casts doubt on the result also \code{stanserve_convergence_warning}.
}
\examples{
stanserve_client("http://127.0.0.1:8000")
}
