//! Tells how much VMEM a block's spills take.

use cyclelens_machine::{Bytes, Machine};

use super::tasks::Tasks;
use crate::code::{Code, Kind, Node};

/// Eight sublanes of 128 words.
const VREG: Bytes = Bytes(8 * 128 * 4);

/// Counts the most values that are alive at once and do not fit in the registers. What the kernel
/// loads itself can be loaded again, and needs no room.
pub(super) fn needed(code: &Code, tasks: &Tasks, order: &[u32], machine: &Machine) -> Bytes {
    let kind = |task: usize| code.kind(Node(tasks.all[task].instruction));
    let needs_room = |task: usize| tasks.all[task].has_vreg && kind(task) != Kind::Load;
    let mut uses_left = Vec::from_iter((0..tasks.len()).map(|task| tasks.users(task).len()));
    let mut alive = (0..tasks.len()).filter(|&task| kind(task) == Kind::Incoming).count();
    let mut most = alive;
    for task in order.iter().map(|&task| task as usize) {
        // What a later block needs stays alive.
        for input in tasks.all[task].inputs().filter(|_| kind(task) != Kind::Outgoing) {
            uses_left[input] -= 1;
            alive -= usize::from(uses_left[input] == 0 && needs_room(input));
        }
        let is_new = needs_room(task) && kind(task) != Kind::Incoming && uses_left[task] > 0;
        alive += usize::from(is_new);
        most = most.max(alive);
    }
    VREG.times(most.saturating_sub(machine.core.vregs.value as usize) as u64)
}
