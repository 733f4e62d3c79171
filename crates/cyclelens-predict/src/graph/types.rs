//! The types of a module's values.

use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(crate) enum Type {
    Scalar {
        element: Element,
    },
    Vector {
        shape: Shape,
        element: Element,
    },
    Memref {
        /// None stands for a size that is only known when the kernel runs.
        shape: Vec<Option<u64>>,
        element: Element,
        /// Such as `vmem`, `smem`, `hbm`, `any` or `semaphore_mem`.
        space: String,
    },
}

pub(crate) type Shape = Vec<usize>;

/// An element's type, as MLIR prints it: `bf16`, `i1`, `index`, `f8E4M3FN`, `!tpu.dma_semaphore`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub(crate) struct Element(pub(crate) String);

impl Type {
    pub(crate) fn element(&self) -> &Element {
        let (Type::Scalar { element }
        | Type::Vector { element, .. }
        | Type::Memref { element, .. }) = self;
        element
    }

    pub(crate) fn vector_shape(&self) -> Option<&[usize]> {
        if let Type::Vector { shape, .. } = self { Some(shape) } else { None }
    }
}

impl Element {
    /// An index and a semaphore have 32 bits.
    pub(crate) fn bits(&self) -> usize {
        let mut numbers = self.0.split(|c: char| !c.is_ascii_digit());
        numbers.find_map(|digits| digits.parse().ok()).unwrap_or(32)
    }

    pub(crate) fn is_float(&self) -> bool {
        self.0.starts_with('f') || self.0 == "bf16"
    }

    pub(crate) fn is_mask(&self) -> bool {
        self.0 == "i1"
    }
}
