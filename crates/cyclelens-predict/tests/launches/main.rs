//! Predicts small real kernels.

mod damage;
mod instructions;
mod memory;
mod pipelines;
mod steering;
mod support;
