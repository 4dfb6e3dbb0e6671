"""Join predictions to a suite's queries, or report every problem."""
