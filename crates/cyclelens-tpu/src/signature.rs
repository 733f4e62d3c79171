//! What HLO says of a Pallas call. That shows whether two calls are of the same kernel.

use cyclelens_model::Shape;

use crate::body::Body;
use crate::hlo;

#[derive(Clone, Debug, Default)]
pub struct Signature {
    /// Its inputs, then its outputs.
    pub operands: Vec<Shape>,
    /// The indices of the operands that XLA keeps in VMEM.
    pub in_vmem: Vec<usize>,
    /// A trace has this only where it embeds the program, which `trace.json` never does.
    pub body: Option<Body>,
}

impl Signature {
    /// Reads the Pallas call in a compiled module, or a trace's text of one op.
    pub fn of(hlo: &str) -> Option<Signature> {
        let types = hlo::call_types(hlo)?;
        Some(Signature {
            in_vmem: (0..types.len()).filter(|&index| types[index].is_in_vmem).collect(),
            operands: types.into_iter().map(|operand| operand.shape).collect(),
            body: Body::of(hlo),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HLO: &str = include_str!("../../../fixtures/captures/steered-v4/kernels/0/hlo.txt");

    fn types(signature: &Signature) -> Vec<String> {
        signature.operands.iter().map(Shape::to_string).collect()
    }

    #[test]
    fn a_module_tells_its_types_and_its_kernel() {
        let signature = Signature::of(HLO).unwrap();
        assert_eq!(types(&signature), ["i32[4]", "f32[32,128]", "f32[32,128]"]);
        assert!(signature.body.is_some());
    }

    #[test]
    fn types_are_spelt_as_a_variant_spells_them() {
        let op = "%k.1 = (pred[8]{0}, f8e4m3fn[8]{0:T(8)S(1)}) custom-call(s4[2,8]{1,0:E(4)} %a, \
                  f4e2m1fn[] %b), custom_call_target=\"tpu_custom_call\", constraints={s4[2,8]}";
        let signature = Signature::of(op).unwrap();
        assert_eq!(types(&signature), ["i4[2,8]", "f4_e2m1fn[]", "bool[8]", "f8_e4m3fn[8]"]);
        assert_eq!((signature.in_vmem, signature.body), (vec![3], None));
    }
}
