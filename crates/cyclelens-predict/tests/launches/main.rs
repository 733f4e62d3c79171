//! Predicts small real kernels, and checks what does not depend on the cost of any op.

mod damage;
mod memory;
mod pipelines;
mod steering;
mod support;
