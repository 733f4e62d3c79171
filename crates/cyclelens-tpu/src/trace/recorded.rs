//! When an XSpace was recorded, which is known without reading its events.

use std::io;
use std::ops::Range;
use std::path::Path;

use super::plane::{Plane, Stat, TASK};
use super::wire::{Reader, Value};

/// Returns when the profiler started and stopped, in nanoseconds since 1970, if the file says so.
pub(super) fn during(path: &Path) -> io::Result<Option<Range<i64>>> {
    let mut reader = Reader::open(path)?;
    let mut rest = 0..reader.length()?;
    while let Some(field) = reader.next(&mut rest)? {
        if let (1, Value::Message(place)) = field
            && Plane::name_at(&mut reader, place.clone())? == TASK
        {
            let task = Plane::read(&mut reader, place)?;
            let time = |name| task.find(&task.stats, name).and_then(Stat::integer);
            let times = time("profile_start_time").zip(time("profile_stop_time"));
            return Ok(times.map(|(start, stop)| start..stop));
        }
    }
    Ok(None)
}
