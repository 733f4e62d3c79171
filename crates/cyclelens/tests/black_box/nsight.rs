//! Nsight Compute's throughput, and the advice that follows from it.
