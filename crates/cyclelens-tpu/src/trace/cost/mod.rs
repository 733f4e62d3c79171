//! What an op costs in FLOPs and bytes.
