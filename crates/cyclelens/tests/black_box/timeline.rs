//! A trace's span, idle time, steps, compiles, collectives and memory.
