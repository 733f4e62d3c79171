//! Checks the builder against a count of every instant.
