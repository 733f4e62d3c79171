//! Reads one `graph.json` from each line of its input, and prints the counts of its instructions on
//! the chip that its argument names. `tests/oracle` runs it.

use std::error::Error;

use cyclelens_machine::Machine;
use cyclelens_predict::{Graph, count_instructions};

fn main() -> Result<(), Box<dyn Error>> {
    let chip = std::env::args().nth(1).ok_or("name a chip, such as v5e")?;
    let machine = Machine::named(&chip).ok_or("there is no such chip")?;
    for line in std::io::stdin().lines() {
        let graph = Graph::read(line?.as_bytes())?;
        println!("{}", serde_json::to_string(&count_instructions(&graph, machine))?);
    }
    Ok(())
}
